"""`assert_matches_reference`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convtwin.backends.protocols import Source
from convtwin.capture import probes, rounding
from convtwin.capture.frameworks import ONE_AT_A_TIME, is_keras, source_of
from convtwin.layouts.errors import ConvtwinError, printable
from convtwin.layouts.graph import trees
from convtwin.layouts.graph.core import inverse
from convtwin.layouts.graph.trace import Trace
from convtwin.testing.subjects import as_model, name_of
from convtwin.twins.recompute import NotComputable, compute
from convtwin.twins.side import Side

__tracebackhide__ = True  # pytest then points at the user's line


def assert_matches_reference(
    subject: Any,
    example: Any,
    *,
    reference: Callable[..., Any] | None = None,
    channels_last: bool | None = None,
    tolerance: float | None = None,
) -> None:
    """Fail unless a layer or function gives what the float64 reference does.

    It runs on `example`, which is in its own layout, and on random values of that shape and range.
    Without `reference`, its own operations are recomputed. `reference` takes and returns arrays
    with channels first; `channels_last` says whether the subject's are otherwise, where its
    framework's habit does not. `tolerance` is relative to the largest expected value.
    """
    name = printable(name_of(subject))
    with ONE_AT_A_TIME:
        model = as_model(subject, example)
        source = source_of(model, example)
        probe = probes.like(source.example, [x.shape for x in source.example])
        for inputs, which in ((source.example, "the example"), (probe, "a random input")):
            trace = source.trace(inputs)
            if reference is None:
                expected = _recomputed(name, source, trace)
            else:
                expected = _from_reference(reference, trace, _moved_ranks(model, channels_last))
            if mismatch := _mismatch(trace, expected, tolerance):
                raise AssertionError(f"{name} differs from the reference on {which}.\n{mismatch}")


def _recomputed(name: str, source: Source, trace: Trace) -> list[np.ndarray]:
    def refusal(reason: str) -> ConvtwinError:
        return ConvtwinError(
            f"The reference cannot recompute {name}: {printable(reason)}. "
            "Pass reference=, a function of NumPy arrays that gives the expected result."
        )

    # Values that leave the graph come back as constants, which would pass unchecked.
    if problems := trace.graph.problems:
        raise refusal(f"{problems[0].what} {problems[0].why}")
    side = Side(source, trace)
    ports = zip(side.graph.inputs, trace.inputs, strict=True)
    given = {port.value: array.transpose(port.order) for port, array in ports}
    try:
        return [
            compute(side.graph, port.value, given.get).transpose(inverse(port.order))
            for port in side.graph.outputs
        ]
    except NotComputable as error:
        raise refusal("it lacks one of the steps") from error


def _moved_ranks(model: Any, channels_last: bool | None) -> tuple[int, ...]:
    """The ranks that have channels last. Three axes are a sequence unless something says so."""
    if channels_last is None and is_keras(model):
        if not hasattr(model, "data_format"):
            return 4, 5
        channels_last = model.data_format == "channels_last"
    return (3, 4, 5) if channels_last else ()


def _from_reference(
    reference: Callable[..., Any], trace: Trace, moved: tuple[int, ...]
) -> list[np.ndarray]:
    inputs = [x.astype(np.float64 if "float" in x.dtype.name else x.dtype) for x in trace.inputs]
    inputs = [np.moveaxis(x, -1, 1) if x.ndim in moved else x for x in inputs]
    given = trees.map_leaves(inputs.__getitem__, trace.graph.input_tree)
    result = reference(**given) if isinstance(given, dict) else reference(*trees.leaves(given))
    outputs = map(np.asarray, trees.leaves(result))
    return [np.moveaxis(y, 1, -1) if y.ndim in moved else y for y in outputs]


def _mismatch(trace: Trace, expected: list[np.ndarray], tolerance: float | None) -> str | None:
    if len(expected) != len(trace.outputs):
        return f"  Number of outputs: {len(trace.outputs)}, expected {len(expected)}"
    if tolerance is None:
        growth = max((rounding.growth(n) for n in trace.graph.nodes if n.inputs), default=1)
        tolerance = growth * rounding.tolerance(x.dtype.name for x in trace.inputs + trace.outputs)
    for port, actual, wanted in zip(trace.graph.outputs, trace.outputs, expected, strict=True):
        where = f"  In {printable(port.name)}\n" if len(expected) > 1 else ""
        if actual.shape != wanted.shape:
            return f"{where}  Shape: {actual.shape}, expected {wanted.shape}"
        error = rounding.relative_error(actual, wanted)
        if error > tolerance:
            index = _worst_index(actual, wanted)
            return (
                f"{where}  Worst at index {index} of {actual.shape}: "
                f"{float(actual[index]):.9g}, expected {float(wanted[index]):.9g}\n"
                f"  Error: {error:.1e} of the largest expected value; "
                f"tolerance for {actual.dtype}: {tolerance:.1e}"
            )
    return None


def _worst_index(actual: np.ndarray, expected: np.ndarray) -> tuple[int, ...]:
    a, b = actual.astype(np.float64), expected.astype(np.float64)
    alike = (a == b) | (np.isnan(a) & np.isnan(b))
    with np.errstate(invalid="ignore"):
        gaps = np.where(alike, 0, np.abs(a - b))
    return tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))  # NaN counts as largest
