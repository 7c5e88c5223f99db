import re
from pathlib import Path

import numpy as np
import pytest

from support.command_line import run

MANUAL = (Path(__file__).parents[2] / "docs/command-line.md").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
def test_the_examples_run_in_order(net):
    images = np.zeros((2, 8, 12, 3), np.uint8)
    np.save("images.npy", images)
    np.savez("data.npz", images=images, labels=np.arange(2))
    lines = re.findall(r"^convtwin ([^#\n]+)$", MANUAL, re.MULTILINE)
    commands = {line.split()[0] for line in lines}
    assert commands == {"convert", "transfer", "compare", "inspect", "layout"}
    for line in lines:
        assert run(line).stdout
