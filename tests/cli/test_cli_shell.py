import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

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


@pytest.mark.parametrize("command", [[], ["convert"]])
def test_help_loads_nothing_slow(command):
    result = run(sys.executable, "-X", "importtime", "-m", "convtwin", *command, "--help")
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "Example: convtwin" in result.stdout
    assert "typer" in loaded
    assert loaded.isdisjoint({"torch", "keras", "tensorflow", "numpy", "scipy", "sklearn"})


@pytest.mark.parametrize("name", typer.main.get_command(cli.app).commands)
def test_each_help_has_an_example(name):
    assert f"Example: convtwin {name}" in CliRunner().invoke(cli.app, [name, "--help"]).stdout


@pytest.mark.parametrize(("arguments", "culprit"), [("oops", "oops"), ("demo --seed -1", "seed")])
def test_bad_usage_exits_2(arguments, culprit):
    result = run(*MODULE, *arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert culprit in result.stderr


@pytest.fixture
def run_failing_command(monkeypatch):
    def run_failing_command(error):
        monkeypatch.setattr(cli.app, "registered_commands", [])

        @cli.app.command()
        def fail():
            raise error

        result = CliRunner().invoke(cli.app, ["fail"])
        assert result.stdout == ""
        return result.exit_code, result.stderr

    return run_failing_command


def test_our_errors_print_briefly_and_exit_2(run_failing_command):
    error = ConvtwinError("shape [batch, 3] does not fit \x1b[2J")
    assert run_failing_command(error) == (2, "Error: shape [batch, 3] does not fit \\x1b[2J\n")


def test_other_errors_keep_their_traceback_and_do_not_pass_for_a_difference(run_failing_command):
    code, message = run_failing_command(ZeroDivisionError())
    assert code == 3
    assert "Traceback" in message
