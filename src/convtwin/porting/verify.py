"""Check a port against what its source computed.

On the first trace each layer of the port gets the source's own input to that layer, so its error
is its own: rounding does not pile up, and a later softmax or zero head hides nothing. On the other
traces the port is simply called; only if that differs is it taken apart in the same way.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convtwin.backends.protocols import Written
from convtwin.capture import rounding
from convtwin.capture.capture import Capture
from convtwin.layouts.errors import MismatchError, printable
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Graph, Site, Value
from convtwin.layouts.graph.trace import Trace
from convtwin.layouts.tiling import contiguous
from convtwin.reports.model import Cause, Finding, Report

# Where only a cell or two are sensitive, one draw may happen to leave them still.
_JITTERS = 4


class _Suspect(NamedTuple):
    error: float
    allowed: float
    actual: np.ndarray


class Verification:
    def __init__(self, captured: Capture, graph: Graph, port: Written) -> None:
        self.captured, self.graph, self.port = captured, graph, port
        first = captured.traces[0]
        self.tolerance = rounding.tolerance(
            {array.dtype.name for array in (*first.tensors.values(), *first.outputs)}
        )
        self.random = _random_values(graph)

    def run(self) -> None:
        first, *others = self.captured.traces
        self._check_layers(first)
        first.tensors.clear()
        worst = 0.0
        for trace in filter(_has_statistics, others):
            error = self._output_error(trace)
            if error > rounding.WHOLE_MODEL * self.tolerance:
                self._check_layers(self.captured.source.trace(trace.inputs, keep_tensors=True))
            worst = max(worst, error)
        if (single := self.captured.single) and not self.random:
            error = self._output_error(single, flat=True)
            if error > 10 * max(rounding.WHOLE_MODEL * self.tolerance, worst):
                self._fail(single, Site(), "the output for a single sample", error, self.tolerance)

    def _inputs(self, trace: Trace) -> list[np.ndarray]:
        return [x.transpose(p.order) for x, p in zip(trace.inputs, self.graph.inputs, strict=True)]

    def _output_error(self, trace: Trace, flat: bool = False) -> float:
        outputs = self.port.run(self._inputs(trace))
        if len(outputs) != len(trace.outputs):
            return math.inf
        errors = [0.0]
        for port, actual, expected in zip(self.graph.outputs, outputs, trace.outputs, strict=True):
            actual = actual.transpose(np.argsort(port.order))
            actual, expected = (x.ravel() if flat else x for x in (actual, expected))
            errors.append(rounding.relative_error(actual, expected))
        return max(errors)

    def _forced(
        self,
        trace: Trace,
        see: Callable[[Value, np.ndarray, np.ndarray], None],
        change: Callable[[np.ndarray], np.ndarray] = lambda array: array,
    ) -> list[np.ndarray]:
        """Run the port with each of its values replaced by the source's, once `see` has both."""

        def tap(value: Value, actual: np.ndarray) -> np.ndarray | None:
            if value.origin is None:
                return None
            expected = contiguous(trace.tensors[value.origin.key].transpose(value.origin.order))
            see(value, actual, expected)
            return change(expected)

        return self.port.run(list(map(change, self._inputs(trace))), tap)

    def _check_layers(self, trace: Trace) -> None:
        suspects: dict[Value, _Suspect] = {}

        def measure(value: Value, actual: np.ndarray, expected: np.ndarray) -> None:
            error = rounding.relative_error(actual, expected)
            if error <= self.tolerance or value in self.random:
                return
            allowed = self.tolerance * rounding.growth(self.graph.producer[value])
            if actual.shape != expected.shape:
                self._fail_at(trace, value, error, allowed)
            if error > allowed and not self._has_broken_input(trace, value):
                suspects[value] = _Suspect(error, allowed, actual.copy())

        def excuse(value: Value, moved: np.ndarray, expected: np.ndarray) -> None:
            """Where cancellation makes a layer sensitive, rounding its input moves it as much."""
            if suspect := suspects.get(value):
                noise = rounding.SENSITIVITY * rounding.relative_error(moved, suspect.actual)
                # Where all cells cancel to zero, the port's own result is the only scale.
                error = suspect.error if np.any(expected) else 1.0
                if math.isfinite(error) and error <= suspect.allowed + noise:
                    del suspects[value]

        outputs = self._forced(trace, measure)
        for seed in range(_JITTERS):
            if suspects:
                self._forced(trace, excuse, functools.partial(rounding.jittered, seed=seed))
        for value, suspect in suspects.items():
            self._fail_at(trace, value, suspect.error, suspect.allowed)
        for port, actual, expected in zip(self.graph.outputs, outputs, trace.outputs, strict=True):
            error = rounding.relative_error(actual, expected.transpose(port.order))
            if error > rounding.WHOLE_MODEL * self.tolerance and port.value not in self.random:
                self._fail(trace, Site(), f"the output {port.name!r}", error, self.tolerance)

    def _has_broken_input(self, trace: Trace, value: Value) -> bool:
        """The frameworks differ on NaN, which the probe itself may have caused."""
        origins = [operand.origin for operand in self.graph.producer[value].inputs]
        return any(np.isnan(trace.tensors[origin.key]).any() for origin in origins if origin)

    def _fail_at(self, trace: Trace, value: Value, error: float, limit: float) -> None:
        node = self.graph.producer[value]
        self._fail(trace, node.site, f"its {type(node.op).__name__}", error, limit)

    def _fail(self, trace: Trace, site: Site, what: str, error: float, limit: float) -> None:
        amount = (
            "in shape, or by NaN" if math.isinf(error) else f"by {error:.1e} of the largest value"
        )
        framework = self.captured.source.framework
        detail = (
            f"At {site}, {what} differs from {framework}'s {amount} (rounding explains "
            f"{limit:.0e}), for an input of {trace.inputs[0].shape}."
        )
        fix = "Fix: restate it with convtwin.register, or check the rewrite that is registered."
        finding = Finding(
            Cause.STRUCTURE,
            site.name,
            site.name,
            ("its own code", "the operations that were read from it"),
            detail,
            fix,
            (str(site), "its port"),
            error if math.isfinite(error) else None,
        )
        name, target = self.graph.name, "PyTorch" if framework == "Keras" else "Keras"
        report = Report((name, "its port"), (framework, target), findings=[finding])
        cause = "Cause: this step does something that its operations do not show."
        lines = [f"{name} was not ported. {detail}", cause, fix]
        raise MismatchError("\n".join(map(printable, lines)), report)


def _has_statistics(trace: Trace) -> bool:
    """PyTorch refuses to take batch statistics of one value, so its ports do too."""
    return not any(
        math.prod(node.output.shape) == node.output.shape[node.op.axis]
        for node in trace.graph.nodes
        if isinstance(node.op, ops.BatchNorm) and node.op.forced
    )


def _random_values(graph: Graph) -> set[Value]:
    """What forced dropout makes random, up to where the source's own values take over."""
    found: set[Value] = set()
    for node in graph.nodes:
        forced = isinstance(node.op, ops.Dropout) and node.op.forced
        if forced or any(value in found and value.origin is None for value in node.inputs):
            found.update(node.outputs)
    return found
