"""An error in the user's own code, in a line or two."""

import linecache
import os
import sysconfig
import traceback

_LIBRARIES = ("<", *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def describe(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    message = error.msg if isinstance(error, SyntaxError) else first_line
    return f"{type(error).__name__}: {message}{users_line(error)}"


def users_line(error: BaseException | None) -> str:
    """The last line of the user's own code that led to the error, to put after a message."""
    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__ if error else None)
        if not frame.f_code.co_filename.startswith(_LIBRARIES)
        and not frame.f_globals.get("__name__", "").startswith("convtwin.")
    ]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places = [(error.filename, error.lineno)]
    if not places:
        return ""
    file, line = places[-1]
    code = linecache.getline(file, line).strip()
    return f"\n  {file.removeprefix(os.getcwd() + os.sep)}:{line}: {code}"
