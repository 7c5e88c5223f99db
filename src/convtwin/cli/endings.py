"""How a command ends when it does not end well."""

import os
import shlex
import signal
import sys
import traceback
from typing import Any

import typer
from typer.core import TyperGroup

from convtwin.cli.screen import in_flags, say

DIFFERENT, BAD_INPUT, OUR_FAULT = 1, 2, 3
_SIGNALLED = 128  # plus the signal's number, as a shell reports it
_CLOSED_PIPE = 141
_STDERR = 2
_SHOW_CURSOR = b"\x1b[?25h\n"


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


def end_cleanly_on_signals() -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _stop)


def _stop(number: int, frame: object) -> None:
    """Without an exception: the frameworks swallow one, or abort on it while they are imported."""
    try:
        if files := sys.modules.get("convtwin.files"):
            files.discard_drafts()
        if os.isatty(_STDERR):
            os.write(_STDERR, _SHOW_CURSOR)
    finally:
        os._exit(_SIGNALLED + number)
