"""How a command ends when it does not end well."""

import os
import shlex
import sys
import traceback
from typing import Any

import typer
from typer.core import TyperGroup

from convtwin.cli.screen import in_flags, say

DIFFERENT, BAD_INPUT, OUR_FAULT = 1, 2, 3
_CLOSED_PIPE = 141


class Commands(TyperGroup):
    """An error that the user can act on prints without a traceback."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            _drop_stdout()
            raise typer.Exit(_CLOSED_PIPE) from None
        except Exception as error:
            if type(error).__module__.startswith("typer."):  # bad usage, or an exit
                raise
            raise typer.Exit(_report(error)) from None


def _report(error: Exception) -> int:
    from convtwin import AmbiguousPairingError, ConvtwinError, MismatchError

    if isinstance(error, AmbiguousPairingError):
        flags = " ".join(f"--pair {shlex.quote(f'{a}={b}')}" for a, b in error.pairs.items())
        message = str(error).replace(f"pairs={error.pairs!r}", flags)
    elif isinstance(error, ConvtwinError):
        message = in_flags(str(error))
    elif isinstance(error, MemoryError):
        message = f"Out of memory. {error}"
    elif isinstance(error, OSError):
        message = str(error)
    else:
        traceback.print_exception(error)
        return OUR_FAULT
    say(f"Error: {message}", err=True)
    return DIFFERENT if isinstance(error, MismatchError) else BAD_INPUT


def _drop_stdout() -> None:
    """Or Python would complain at exit of what it could not flush."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
