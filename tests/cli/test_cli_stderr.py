import os
import subprocess
import sys

import pytest

from convtwin.cli.quiet import without_noise
from convtwin.progress import announce, track

NOTICE = "I0000 00:00:17.42    3882 port.cc:153] oneDNN custom operations are on.\n"
FAULT = "E0000 00:00:17.43    3882 cuda_platform.cc:57] failed call to cuInit: OUT_OF_MEMORY\n"


def test_notices_are_dropped_and_faults_are_not(capfd):
    with without_noise():
        os.write(2, (NOTICE + FAULT).encode())
    assert capfd.readouterr().err == FAULT


def test_stderr_is_restored_after_an_exception(capfd):
    with pytest.raises(ImportError), without_noise():
        raise ImportError
    os.write(2, NOTICE.encode())
    assert capfd.readouterr().err == NOTICE


def test_the_last_words_of_a_dying_process_are_shown():
    code = f"""
import os
from convtwin.cli.quiet import without_noise
with without_noise():
    os.write(2, {FAULT.encode()!r})
    os._exit(9)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (9, FAULT)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(terminal, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    announce("Loading")
    assert list(track(iter("abc"), "Training", 3)) == ["a", "b", "c"]
    out, err = capsys.readouterr()
    assert out == ""
    assert ("Loading" in err, "Training" in err, bool(err)) == (terminal,) * 3
