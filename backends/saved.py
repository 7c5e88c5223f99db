"""What the readers of both frameworks' files share: their errors and their limits."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from textwrap import shorten

from convtwin.layouts.errors import ConvtwinError, printable
from convtwin.layouts.graph.core import Unsupported

MAX_NESTING = 128
MAX_CALLS = 10_000
MAX_CONFIG_BYTES = 2**27
MAX_WEIGHT_VALUES = 2**30
MAX_MODEL_VALUES = 2**32
MAX_ACTIVATION_VALUES = 2**33
# Weights hardly compress, but a small model's may be mostly zeros.
MAX_EXPANSION, FREE_BYTES = 100, 2**27

type Shape = tuple[int, ...]

INTO = "Build the model in code and take only the weights with convtwin.load(path, into=model)"


class LoadError(ConvtwinError):
    """A file that cannot be opened. Each argument is a line of the message."""

    path: str | None = None

    def __str__(self) -> str:
        first, *rest = self.args
        lines = [f"Cannot load {self.path}: {first}" if self.path else first, *rest]
        return "\n".join(printable(line[:600]) for line in lines)


class UntrustedError(LoadError):
    """A file that opens only by running code that it holds or names."""


def untrusted(cause: str, way_out: str) -> UntrustedError:
    return UntrustedError(
        f"{cause}, and opening that would run its code.",
        f"{way_out}, or, if you trust the file, pass trust=True.",
    )


@contextmanager
def explained(what: str, *advice: str) -> Iterator[None]:
    """Libraries fail on damaged files with errors of every type. Each becomes a `LoadError`."""
    try:
        yield
    except LoadError:
        raise
    except Unsupported as why:
        raise LoadError(f"it {why}.", f"{INTO}.") from why
    except RecursionError as error:
        raise LoadError("it is nested too deeply.") from error
    except MemoryError as error:
        raise LoadError("it needs more memory than there is.") from error
    except Exception as error:
        # Keras wraps the cause in copies of the whole configuration.
        text = str(error).rpartition("Exception encountered: ")[2].partition("Full object")[0]
        cause = f"{type(error).__name__}: {shorten(text[:2000], 240)}"
        raise LoadError(f"{what} ({cause}).", *advice) from error


def check_size(what: str, shape: Iterable[int | None], limit: int = MAX_WEIGHT_VALUES) -> None:
    if (size := math.prod(n or 1 for n in shape)) > limit:
        raise LoadError(f"it declares {size:,} values for {what}, over the limit of {limit:,}.")


def check_expansion(declared: int, stored: int) -> None:
    if declared > FREE_BYTES + MAX_EXPANSION * stored:
        raise LoadError(
            f"it declares {declared:,} bytes of data but stores {stored:,}, over the limit of "
            f"{MAX_EXPANSION} to 1."
        )


def is_skipped(name: str, skip: Sequence[str]) -> bool:
    """
    >>> [is_skipped(name, ["fc"]) for name in ("fc", "fc.bias", "fc/inner", "fc2.bias")]
    [True, True, True, False]
    """
    return any(name == part or name.startswith((f"{part}.", f"{part}/")) for part in skip)


def check_skip(skip: Sequence[str], names: Sequence[str]) -> None:
    """`names` are of the layers or weights of both the model and the file."""
    for part in skip:
        if not any(is_skipped(name, [part]) for name in names):
            raise LoadError(f"skip names {part!r}, but no such layer has weights.")


def check_fit(
    wanted: Mapping[str, Shape], given: Mapping[str, Shape], hints: Sequence[str] = ()
) -> None:
    """Refuse with every weight that is missing, extra or misshapen."""
    lines = [f"- missing: {name} {wanted[name]}" for name in wanted if name not in given]
    lines += [f"- extra: {name} {given[name]}" for name in given if name not in wanted]
    lines += [
        f"- misshapen: {name} is {given[name]} in the file, {shape} in the model"
        for name, shape in wanted.items()
        if given.get(name, shape) != shape
    ]
    if lines:
        fix = hints or [
            "Build the model as it was when these weights were saved. "
            "For a new head, name the layers to leave as they are: skip=['fc'].",
        ]
        raise LoadError("its weights do not fit the model, which is unchanged:", *lines, *fix)
