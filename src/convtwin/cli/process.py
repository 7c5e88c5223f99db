"""What a command may change in a process of its own, and a library may not."""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALLED = 128  # plus the signal's number, as a shell reports it
_STDERR = 2
_SHOW_CURSOR = b"\x1b[?25h\n"
_KERAS_EXTRAS = ("matplotlib", "matplotlib.pyplot", "scipy.signal", "sklearn")


@contextmanager
def as_a_command() -> Iterator[None]:
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be in any script
    sys.meta_path.insert(0, _WithoutKerasExtras())
    # The frameworks hold a million objects, none of them garbage. The cycle collector would spend
    # seconds on them while they are imported, and again at exit.
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        if "triton" not in sys.modules:  # it reports its own objects as leaks unless collected
            gc.freeze()


def _stop(number: int, frame: object) -> None:
    """Without an exception: the frameworks swallow one, or abort on it while they are imported."""
    try:
        if files := sys.modules.get("convtwin.files"):
            files.discard_drafts()
        if os.isatty(_STDERR):
            os.write(_STDERR, _SHOW_CURSOR)
    finally:
        os._exit(_SIGNALLED + number)


class _WithoutKerasExtras:
    """Keras starts as if these optional packages were absent. They take a third of its time.

    It wants them for plots, audio files and scikit-learn. Any other code imports them as usual.
    """

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        keras = sys.modules.get("keras")
        is_starting = keras is not None and not hasattr(keras, "__version__")
        if is_starting and name in _KERAS_EXTRAS:
            raise ModuleNotFoundError(name, name=name)
