"""Full disks, signals and closed pipes leave nothing behind, and show no traceback."""

import errno
import os
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from support.command_line import refused

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

LAYOUT = "layout in.npy new/out.npy --from NHWC --to NCHW"
BIG = "'net.py:Net(4000)'"


@pytest.fixture
def array(here):
    np.save("in.npy", np.zeros((8, 200, 200, 3), np.float32))


@pytest.mark.parametrize(
    "line",
    [
        LAYOUT,
        f"convert {BIG} --untrained -i 3x8x12 -o new/out.keras",
        f"transfer {BIG} {BIG} --untrained -i 3x8x12 -o new/out.pt",
        f"transfer {BIG} {BIG} --untrained -i 3x8x12 -o net.pt --force",
        f"transfer {BIG} {BIG} --untrained -i 3x8x12 -o new/out.safetensors",
    ],
)
def test_a_full_disk(net, array, here, line):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        message = refused(line, here)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert message.startswith("Error: Cannot write ne")
    assert message.endswith(f": {os.strerror(errno.EFBIG)}.\n")


def test_an_unwritable_folder(array, here, monkeypatch):
    def deny(*args, **kwargs):
        raise PermissionError(errno.EACCES, "denied")

    monkeypatch.setattr(tempfile, "mkdtemp", deny)  # permissions do not hold for root
    assert refused(LAYOUT, here) == "Error: Cannot write new/out.npy: Permission denied.\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_the_middle_of_writing(array, here, number):
    code = f"""
import signal
from convtwin import cli
from convtwin.files import arrays
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
arrays.transposed_copy = lambda *args: signal.raise_signal({int(number)})
cli.main()
"""
    result = subprocess.run([sys.executable, "-c", code, *LAYOUT.split()], capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (128 + number, b"", b"")
    assert os.listdir() == ["in.npy"]


def test_an_interrupt_during_the_first_imports():
    code = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(
    lambda event, args: event == "import" and args[0] == "click" and signal.raise_signal(2)
)
from convtwin.cli import main
main()
"""
    result = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (130, b"", b"")


@pytest.mark.parametrize("line", [LAYOUT, "--help"])
def test_a_closed_pipe(array, line):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "convtwin", *line.split()]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")
    assert line != LAYOUT or np.load("new/out.npy").shape == (8, 3, 200, 200)
