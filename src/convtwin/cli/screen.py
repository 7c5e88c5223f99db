"""What reaches the terminal: names as plain text, and Python's keywords as flags."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import click

_FLAGS = {
    r"\b(dynamic|partial|trust)=True": r"--\1",
    r"\bkey=(?=['\"])": "--key ",
    r"`pairs` names": "--pair names",
    r"Leave out key": "Leave out --key",
    r"Build the model in (\w+), and pass it: convtwin\.load\(path, into=model\)": (
        r"Name the \1 model, and give this file as its weights: net.py:Net --weights FILE"
    ),
    r"in code and take only the weights with convtwin\.load\(path, into=model\)": (
        "in code and take only the weights with net.py:build --weights FILE"
    ),
    r"Pass the model, convtwin\.load\(path, into=model\), or load its JSON with weights=path": (
        "Name the model or its JSON, and give this file as its weights: model.json --weights FILE"
    ),
    r"(Define it, and load) (inside keras\.saving\.custom_object_scope\(.*?\))": (
        r"\1 the file in a function, \2; then name that function: net.py:load"
    ),
    r"Import the classes that it names first": "Run this in the folder that holds its modules",
    r"For a new head, name the layers to leave as they are: .*": (
        "For a new head, give the file to the old model, and use convtwin transfer --partial."
    ),
    r"report\.show\(everything=True\)": "--all",
    r"convtwin\.transfer(\(source, target, example\))?(?![\w(])": "convtwin transfer",
}


def in_flags(text: str) -> str:
    for keyword, flag in _FLAGS.items():
        text = re.sub(keyword, flag, text)
    return text


def say(text: str, *, err: bool = False) -> None:
    from convtwin.layouts.errors import printable  # late: layouts loads NumPy

    click.echo("\n".join(map(printable, text.split("\n"))), err=err)


def show(renderable: Any) -> None:
    from rich.console import Console

    console = Console()
    with console.capture() as captured:
        console.print(renderable)
    lines = (line.rstrip(" ") for line in in_flags(captured.get()).split("\n"))
    click.echo("\n".join(lines), nl=False, color=True)


@contextmanager
def results_only() -> Iterator[None]:
    """Whatever a model or a library prints meanwhile goes to stderr."""
    with redirect_stdout(sys.stderr):
        yield
