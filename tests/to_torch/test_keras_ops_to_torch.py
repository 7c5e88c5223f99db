import pytest

from support.keras_cases import CASES
from support.keras_parity import assert_ports


@pytest.mark.parametrize("name", CASES)
def test_port_matches_keras(name):
    assert_ports(CASES[name])
