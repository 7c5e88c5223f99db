"""Run a model once, and list its layers and pitfalls."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from convtwin.capture.capture import capture
from convtwin.capture.frameworks import ONE_AT_A_TIME, is_keras, source_of
from convtwin.inspecting.fields import describe, receptive_fields
from convtwin.inspecting.pitfalls import Pitfall, pitfalls, twin_orders
from convtwin.layouts.errors import UnsupportedError
from convtwin.layouts.graph.core import Graph, Node, Problem, Value, Weight, permuted
from convtwin.layouts.graph.simplify import simplify
from convtwin.layouts.pairing.anchors import variables


@dataclass(frozen=True)
class Row:
    """A layer, or a step between layers. Shapes are of its output, without the batch."""

    name: str
    kind: str
    torch_shape: tuple[int, ...]
    keras_shape: tuple[int, ...]
    parameters: int
    field: str


@dataclass(frozen=True)
class Survey:
    name: str
    framework: str
    parameters: int  # as that framework counts them: in Keras, with BatchNorm's statistics
    rows: list[Row]
    pitfalls: list[Pitfall]
    problems: list[Problem]


def survey(model: Any, example: Any = None) -> Survey:
    with ONE_AT_A_TIME:
        source = source_of(model, example)
        source.open_axes = [()] * len(source.example)
        try:
            captured = capture(source, keep_tensors=False)
            graph, problems = captured.traces[0].graph, captured.graph.problems
        except UnsupportedError as error:
            graph = source.trace(source.example).graph
            problems = [*error.problems, *graph.problems]
    if is_keras(model):
        total, counts = model.count_params(), lambda weight: not weight.is_constant
    else:
        reader: Any = source
        sizes = {name: tensor.numel() for name, tensor in reader.module.named_parameters()}
        total, counts = sum(sizes.values()), lambda weight: weight.name in sizes
    rows = list(_rows(graph, counts))
    return Survey(graph.name, source.framework, total, rows, pitfalls(simplify(graph)), problems)


def _rows(graph: Graph, counts: Callable[[Weight], bool]) -> Iterator[Row]:
    fields, in_twin = receptive_fields(graph), twin_orders(graph)
    batch = graph.inputs[0].value.shape[:1]
    counted: set[Weight] = set()

    def row(name: str, kind: str, value: Value, parameters: int) -> Row:
        both = value.shape, permuted(value.shape, in_twin(value))
        first, last = (s[s[:1] == batch :] for s in both[:: -1 if graph.channels_last else 1])
        return Row(name, kind, first, last, parameters, describe(fields.get(value, ())))

    yield from (row(port.name, "Input", port.value, 0) for port in graph.inputs)
    waiting = 0  # the parameters of steps that only prepare weights go to the next layer
    for kind, nodes in _layers(graph):
        held = (value for node in nodes for value in node.inputs if isinstance(value, Weight))
        new = {v for weight in held for v in variables(weight) if counts(v)} - counted
        counted |= new
        waiting += sum(math.prod(weight.shape) for weight in new)
        if live := [node for node in nodes if node.output.live]:
            yield row(
                live[-1].site.name if live[-1].site.scope else "", kind, live[-1].output, waiting
            )
            waiting = 0


def _layers(graph: Graph) -> Iterator[tuple[str, Sequence[Node]]]:
    """A layer's steps together, but one by one those that a block takes between its layers."""
    scopes = {node.site.scope for node in graph.nodes if node.output.live}
    blocks = {scope[:depth] for scope in scopes for depth in range(len(scope))}
    for scope, nodes in itertools.groupby(graph.nodes, lambda node: node.site.scope):
        if scope and scope not in blocks:
            yield scope[-1].kind, list(nodes)
        else:
            yield from ((_step_name(node), [node]) for node in nodes)


def _step_name(node: Node) -> str:
    op = node.op
    return getattr(op, "function", None) or getattr(op, "what", None) or type(op).__name__.lower()
