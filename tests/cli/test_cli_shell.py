import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

import pytest

from convtwin import cli
from convtwin.layouts.errors import ConvtwinError

MODULE = [sys.executable, "-m", "convtwin"]
SCRIPT = [Path(sysconfig.get_path("scripts")) / "convtwin"]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("program", [MODULE, SCRIPT])
def test_version(program):
    result = run(*program, "--version")
    assert (result.returncode, result.stdout) == (0, f"convtwin {version('convtwin')}\n")


@pytest.mark.parametrize("command", [[], ["demo"]])
def test_help_has_an_example_and_loads_nothing_slow(command):
    result = run(sys.executable, "-X", "importtime", "-m", "convtwin", *command, "--help")
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "Example: convtwin demo" in result.stdout
    assert "typer" in loaded
    assert loaded.isdisjoint({"torch", "keras", "tensorflow", "numpy", "scipy", "sklearn"})


@pytest.mark.parametrize(("arguments", "culprit"), [("oops", "oops"), ("demo --seed -1", "seed")])
def test_bad_usage_exits_2(arguments, culprit):
    result = run(*MODULE, *arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert culprit in result.stderr


@pytest.fixture
def run_failing_command(monkeypatch):
    def run_failing_command(error):
        monkeypatch.setattr(cli.app, "registered_commands", [])
        monkeypatch.setattr(sys, "argv", ["convtwin", "fail"])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer replaces it

        @cli.app.command()
        def fail():
            raise error

        cli.main()

    return run_failing_command


def test_our_errors_print_briefly_and_exit_2(run_failing_command, capsys):
    with pytest.raises(SystemExit) as stop:
        run_failing_command(ConvtwinError("shape [batch, 3] does not fit"))
    assert stop.value.code == 2
    assert capsys.readouterr() == ("", "Error: shape [batch, 3] does not fit\n")


def test_other_errors_keep_their_traceback(run_failing_command):
    with pytest.raises(ZeroDivisionError):
        run_failing_command(ZeroDivisionError())
