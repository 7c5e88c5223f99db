"""Run the command line in this process, in a folder that holds a pair of twins."""

import shlex

from click.testing import CliRunner

from convtwin.cli.commands import app

NET = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, classes=10, channels=3):
        super().__init__()
        self.conv = nn.Conv2d(channels, 4, 3, stride=2, padding=1)
        self.fc = nn.Linear(4 * 4 * 6, classes)

    def forward(self, x):
        return self.fc(self.conv(x).relu().flatten(1))


def features():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())
"""
TWIN = """\
import keras
from keras import layers


def build(classes=10, same=False):
    pad = [] if same else [layers.ZeroPadding2D(1)]
    conv = layers.Conv2D(4, 3, 2, "same" if same else "valid", activation="relu", name="conv")
    head = [layers.Flatten(), layers.Dense(classes, name="fc")]
    return keras.Sequential([keras.Input((8, 12, 3)), *pad, conv, *head], name="twin")
"""
SHAPE = (1, 3, 8, 12)


def run(line, code=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def refused(line, folder):
    """The message of a command that must exit with 2, briefly, and change nothing in `folder`."""

    def contents():
        paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
        return {path: path.is_file() and path.read_bytes() for path in paths}

    before = contents()
    result = run(line, 2)
    assert result.stdout == ""
    assert "Traceback" not in result.stderr
    assert contents() == before
    return result.stderr
