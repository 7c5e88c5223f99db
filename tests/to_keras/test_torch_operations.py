"""Each row of the table of PyTorch operations, ported to Keras and read into the reference."""

import pytest

from support.torch_cases import CASES
from support.torch_parity import assert_ports


@pytest.mark.parametrize("name", CASES)
def test_port_matches_its_module(name):
    assert_ports(CASES[name])
