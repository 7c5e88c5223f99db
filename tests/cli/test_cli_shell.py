import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

import pytest
from click.testing import CliRunner

from convtwin.cli.commands import app
from convtwin.layouts.errors import ConvtwinError

SCRIPT = [Path(sysconfig.get_path("scripts")) / "convtwin"]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


def test_version():
    result = run(*SCRIPT, "--version")
    assert (result.returncode, result.stdout) == (0, f"convtwin {version('convtwin')}\n")


@pytest.mark.parametrize("command", [[], ["convert"]])
def test_help_loads_nothing_slow(command):
    result = run(sys.executable, "-X", "importtime", "-m", "convtwin", *command, "--help")
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "Example: convtwin" in result.stdout
    assert "click" in loaded
    assert loaded.isdisjoint({"torch", "keras", "tensorflow", "numpy", "scipy", "sklearn", "rich"})


def test_keras_alone_goes_without_its_extras(tmp_path, monkeypatch):
    (tmp_path / "sklearn.py").touch()
    (tmp_path / "keras.py").write_text(
        "try:\n    import sklearn\nexcept ImportError:\n    sklearn = None\n__version__ = '3'\n"
    )
    monkeypatch.chdir(tmp_path)
    code = """
from convtwin.cli.process import as_a_command
with as_a_command():
    import keras, sklearn
    print(keras.sklearn, sklearn.__name__)
"""
    assert run(sys.executable, "-c", code).stdout == "None sklearn\n"


@pytest.mark.parametrize("name", app.commands)
def test_each_help_has_an_example(name):
    assert f"Example: convtwin {name}" in CliRunner().invoke(app, [name, "--help"]).stdout


@pytest.mark.parametrize(("arguments", "culprit"), [("oops", "oops"), ("demo --seed -1", "seed")])
def test_bad_usage_exits_2(arguments, culprit):
    result = CliRunner().invoke(app, arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert culprit in result.stderr


@pytest.fixture
def run_failing_command(monkeypatch):
    def run_failing_command(error):
        monkeypatch.setattr(app, "commands", {})

        @app.command()
        def fail():
            raise error

        result = CliRunner().invoke(app, ["fail"])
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
