"""One run of a model: its graph at those input sizes, and the tensors that it computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convtwin.layouts.errors import ConvtwinError
from convtwin.layouts.graph import trees
from convtwin.layouts.graph.builder import Builder
from convtwin.layouts.graph.core import Graph, Origin, Port, Problem, Value

# Whether to keep a run's tensors. A function is asked of each, with its `Origin.key`.
Keep = bool | Callable[[int, np.ndarray], bool]


@dataclass(frozen=True)
class Trace:
    graph: Graph
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    tensors: dict[int, np.ndarray]  # by `Origin.key`; empty unless they were asked for


class Recorder(Builder):
    """A builder that also keeps what the source framework computed for each value."""

    def __init__(self, keep_tensors: Keep) -> None:
        super().__init__()
        self.keep_tensors = keep_tensors
        self.tensors: dict[int, np.ndarray] = {}
        self.escapes: list[Problem] = []
        self.notes: list[str] = []
        self._observed = 0

    def observe(self, value: Value, array: Callable[[], np.ndarray]) -> None:
        if not value.live:
            return
        if value.origin is None:
            value.origin = Origin(self._observed, tuple(range(value.rank)))
            self._observed += 1
        if keep := self.keep_tensors:
            key, numbers = value.origin.key, array()
            self.tensors[key] = numbers
            if callable(keep) and not keep(key, numbers):
                del self.tensors[key]

    def finish(
        self,
        name: str,
        inputs: Sequence[tuple[str, Value, np.ndarray]],
        input_tree: Any,
        result: Any,
        is_tensor: Callable[[Any], bool],
        read: Callable[[Any], tuple[Value, np.ndarray]],
        channels_last: bool,
    ) -> Trace:
        """`read` gives the value and the numbers of a tensor in `result`."""
        output_tree, found = trees.numbered(result, is_tensor)
        if not found:
            raise ConvtwinError(f"{name} returned {type(result).__name__}, which holds no tensor.")
        outputs = [(_output_name(path), *read(leaf)) for path, leaf in found.items()]
        graph = Graph(
            name,
            tuple(self.nodes),
            tuple(Port(label, value, tuple(range(value.rank))) for label, value, _ in inputs),
            tuple(Port(label, value, tuple(range(value.rank))) for label, value, _ in outputs),
            input_tree,
            output_tree,
            channels_last,
            tuple(self.escapes),
            tuple(dict.fromkeys(self.notes)),
        )
        return Trace(graph, [x for *_, x in inputs], [y for *_, y in outputs], self.tensors)


def _output_name(path: trees.Path) -> str:
    parts = path if path and isinstance(path[0], str) else ("output", *path)
    return "_".join(map(str, parts))
