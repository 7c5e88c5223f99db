"""Trace a model at several input sizes, and merge the traces into one graph."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from convtwin.backends.protocols import Source
from convtwin.capture import probes
from convtwin.layouts.errors import ExampleError, UnsupportedError
from convtwin.layouts.graph import boundary, ops
from convtwin.layouts.graph.batches import first_sample, mixes_samples
from convtwin.layouts.graph.core import Graph, Problem, Site
from convtwin.layouts.graph.generalise import first_difference, generalise
from convtwin.layouts.graph.simplify import simplify
from convtwin.layouts.graph.trace import Trace


@dataclass(frozen=True)
class Capture:
    source: Source
    graph: Graph
    traces: list[Trace]  # the first has its tensors
    single: Trace | None  # one sample, where that takes another path, as with `squeeze()`


def capture(
    source: Source,
    dynamic: bool = False,
    keep_tensors: bool = True,
    channel_axes: boundary.ChannelAxes | None = None,
) -> Capture:
    """The batch is free. So are the sizes that `dynamic` or the model itself leaves open."""
    example = source.example
    first = _first_trace(source, example, keep_tensors)
    if _leaves_the_domain(first):
        example = probes.upward(example)
        first = _first_trace(source, example, keep_tensors)
    if first.graph.escapes:
        return Capture(source, simplify(first.graph), [first], None)

    alone = None if source.may_see_sizes else first_sample(first)
    alone = alone or _first_that_runs(source, [probes.first_samples(example, 1)])
    batch = len(first.inputs[0])
    if alone and batch > 1 and first_difference(first.graph, alone.graph) is None:
        traces, alone = [first, alone], None
    else:
        sizes = (probes.at_batch(example, size) for size in (batch + 1, 2 * batch))
        other = _first_that_runs(source, (probes.like(example, shapes, 1) for shapes in sizes))
        if other is None and first.graph.problems:  # such as a stateful layer, which says why
            return Capture(source, simplify(first.graph), [first], None)
        if other is None:
            why = (
                f"runs only at a batch size of {batch}, and a port's is free. "
                "Look for a fixed size in a view or reshape"
            )
            raise UnsupportedError(first.graph.name, [Problem(Site(), "The model", why)])
        traces = [first, other]
    base = traces[-1]
    if mixes_samples(first.graph, base.graph):  # perhaps in groups, whose size shows only there
        large = (probes.like(example, shapes, 3) for shapes in probes.large_batches(example))
        traces += filter(None, [_first_that_runs(source, large)])
    if dynamic or any(source.open_axes):
        traces += _at_other_sizes(source, example, base, dynamic, channel_axes)
    for trace in traces[1:]:
        if site := first_difference(first.graph, trace.graph):
            if problems := [*first.graph.problems, *trace.graph.problems]:
                raise UnsupportedError(first.graph.name, problems)
            shapes = " and ".join(str(t.inputs[0].shape) for t in (first, trace))
            why = f"takes different paths for inputs of {shapes}, and a port has only one"
            raise UnsupportedError(first.graph.name, [Problem(site, "Control flow", why)])
    return Capture(source, simplify(generalise([trace.graph for trace in traces])), traces, alone)


def _first_trace(source: Source, example: probes.Inputs, keep_tensors: bool) -> Trace:
    pair = probes.like(example, probes.at_batch(example, 2))
    if not source.may_see_sizes:  # the example may get no run of its own
        pair = probes.led_by(example, pair)
    try:
        return source.trace(pair, keep_tensors)
    except ExampleError:
        source.trace(source.example)  # if the example itself is at fault, say so
    with suppress(ExampleError):
        return source.trace(probes.like(example, [x.shape for x in example]), keep_tensors)
    return source.trace(source.example, keep_tensors)


def _leaves_the_domain(trace: Trace) -> bool:
    """Noise around a constant example goes negative, where logarithms and indices must not."""
    graph = trace.graph
    casts = [node for port in graph.inputs for node in graph.users[port.value]]
    as_index = any(isinstance(n.op, ops.Cast) and "int" in n.op.dtype for n in casts)
    return as_index or any(np.isnan(output).any() for output in trace.outputs)


def _first_that_runs(source: Source, candidates: Iterable[probes.Inputs]) -> Trace | None:
    for inputs in candidates:
        try:
            return source.trace(inputs)
        except ExampleError:
            continue
    return None


def _at_other_sizes(
    source: Source,
    example: probes.Inputs,
    base: Trace,
    dynamic: bool,
    channel_axes: boundary.ChannelAxes | None,
) -> list[Trace]:
    graph = base.graph
    axes: probes.Axes = [
        sorted({*stated, *(boundary.size_axes(graph, port, channel_axes) if dynamic else ())})
        for port, stated in zip(graph.inputs, source.open_axes, strict=True)
    ]
    shapes = [x.shape for x in base.inputs]

    def run(groups: Iterable[list[probes.Shapes]]) -> list[Trace]:
        inputs = ((probes.like(example, sizes, 2) for sizes in group) for group in groups)
        return [trace for group in inputs if (trace := _first_that_runs(source, group))]

    traces = run([probes.far_sizes(shapes, axes)]) if any(axes) else []
    if traces:  # an axis that could not go far, like the height of a line of text, is fixed
        moved = zip(axes, shapes, traces[0].inputs, strict=True)
        axes = [[i for i in free if x.shape[i] != shape[i]] for free, shape, x in moved]
    if any(axes):
        traces += run(probes.odd_sizes(shapes, axes))
    if any(axes) and source.may_see_sizes:
        ratios = source.size_thresholds(base.inputs)
        if ratios and traces:  # those of a fixed size, such as the channels, are the same there
            ratios -= source.size_thresholds(traces[0].inputs)
        traces += run(probes.across_thresholds(shapes, axes, ratios))
        traces += run(probes.long_sizes(shapes, axes))
    if dynamic and not traces:
        why = "runs at one input size only, so dynamic=True has nothing to free. Leave it out"
        raise UnsupportedError(graph.name, [Problem(Site(), "The model", why)])
    return traces
