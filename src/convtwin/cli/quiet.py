"""Keep TensorFlow's start-up notices off the screen, and let everything else through.

They come from C++, some before TensorFlow reads its own log level, and one is logged as an
error. So stderr passes through a filter while it starts. The filter is this file, run as a
process of its own: if TensorFlow aborts, its last words still reach the screen.
"""

import importlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR = 2
_NOISE = re.compile(
    rb"""
      WARNING:\ All\ log\ messages\ before\ absl::InitializeLog
    | I\d{4}\ [\d:.]+\                      # any line at the level of information
    | To\ enable\ the\ following\ instructions
    | E\d{4}\ .*cuInit:\ (UNKNOWN\ ERROR\ \(303\)|CUDA_ERROR_NO_DEVICE)  # there is no GPU
    | ===\ Source\ Location\ Trace | \S+/cuda_status\.cc:\d+$ | $       # and its trailer
    """,
    re.VERBOSE,
)


def start_keras_quietly() -> None:
    """Import Keras and let it find its devices. Call this before anything else imports it."""
    with keras_kept_quiet():
        importlib.import_module("keras")


@contextmanager
def keras_kept_quiet() -> Iterator[None]:
    """Around code that may be the first to import Keras, and may not import it at all."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")  # later notices; warnings and errors stay
    with without_noise():
        yield
        if keras := sys.modules.get("keras"):
            keras.ops.zeros(())


@contextmanager
def without_noise() -> Iterator[None]:
    """Drop the known notices from whatever is written to stderr, by Python or not."""
    command = [sys.executable, "-I", "-S", __file__]
    # In its own session, Ctrl-C does not reach the filter, which ends when its input does.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as sieve:
        assert sieve.stdin is not None
        screen = os.dup(_STDERR)
        os.dup2(sieve.stdin.fileno(), _STDERR)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(screen, _STDERR)
            os.close(screen)


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        if not _NOISE.match(line):
            os.write(_STDERR, line)
