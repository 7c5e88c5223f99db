"""How a command ends when it does not end well."""

import os
import shlex
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import click

from convtwin.cli.screen import in_flags, say

DIFFERENT, BAD_INPUT, OUR_FAULT = 1, 2, 3
_CLOSED_PIPE = 141


@contextmanager
def with_exit_codes() -> Iterator[None]:
    """An error that the user can act on prints without a traceback."""
    try:
        yield
    except click.ClickException, click.exceptions.Exit:  # bad usage, or the help was shown
        raise
    except BrokenPipeError:
        _drop_stdout()
        sys.exit(_CLOSED_PIPE)
    except Exception as error:
        sys.exit(_report(error))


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
