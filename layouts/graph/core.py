"""Values, nodes and graphs."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from convtwin.layouts.graph.ops import Ints, Op, Opaque


class Unsupported(Exception):
    """A reader or writer cannot express this use of an operation. The message says why."""


@dataclass(frozen=True)
class Free:
    """A size that follows the input, known by the value that it had in each trace."""

    samples: Ints

    def __mul__(self, other: Size) -> Free:
        others = other.samples if isinstance(other, Free) else (other,) * len(self.samples)
        return Free(tuple(a * b for a, b in zip(self.samples, others, strict=True)))

    __rmul__ = __mul__

    def __int__(self) -> int:
        return self.samples[0]


# int | Free. Readers only ever see ints, so a union would need a cast on most of their lines.
Size = Any
type Shape = tuple[Size, ...]


def size_of(samples: Iterable[int]) -> Size:
    found = tuple(samples)
    return found[0] if len(set(found)) == 1 else Free(found)


def sample(size: Size, trace: int) -> int:
    return size.samples[trace] if isinstance(size, Free) else int(size)


def is_fixed(sizes: Iterable[Size]) -> bool:
    return not any(isinstance(size, Free) for size in sizes)


def permuted(items: Shape, order: Iterable[int]) -> Shape:
    return tuple(items[axis] for axis in order)


def inverse(order: Ints) -> Ints:
    return tuple(order.index(axis) for axis in range(len(order)))


@dataclass(frozen=True)
class Origin:
    """A value equals the source's recorded tensor number `key`, transposed by `order`."""

    key: int
    order: Ints


@dataclass(eq=False)
class Value:
    shape: Shape
    dtype: str
    live: bool = True  # depends on the model's inputs
    origin: Origin | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


type ArrayMap = Callable[[np.ndarray], np.ndarray]


@dataclass(eq=False, kw_only=True)
class Weight(Value):
    """A parameter, buffer or constant. It is read on demand, so a model is never held twice."""

    read: Callable[[], np.ndarray]
    write: Callable[[np.ndarray], None] | None = None  # a constant has no home to write to
    name: str = ""
    trainable: bool = False
    is_parameter: bool = False  # it trains, or would once it is unfrozen
    live: bool = False
    parts: tuple[Weight, ...] = ()  # what it was made of, unless it is the model's own variable
    variable: Any = None  # the framework's own object

    @property
    def is_constant(self) -> bool:
        return self.write is None

    def mapped(self, shape: Shape, forward: ArrayMap, backward: ArrayMap) -> Weight:
        """The same numbers in another arrangement, which still writes through to the model."""
        write = self.write
        return replace(
            self,
            shape=tuple(shape),
            parts=(self,),
            read=lambda: forward(self.read()),
            write=write and (lambda array: write(backward(array))),
        )

    def reshaped(self, shape: Shape) -> Weight:
        return self.mapped(shape, lambda a: a.reshape(shape), lambda a: a.reshape(self.shape))

    def transposed(self, order: Ints) -> Weight:
        return self.mapped(
            permuted(self.shape, order),
            lambda a: a.transpose(order),
            lambda a: a.transpose(inverse(order)),
        )

    def shuffled(self, index: np.ndarray, axis: int) -> Weight:
        def take(cells: np.ndarray, a: np.ndarray) -> np.ndarray:
            # In memory order: NumPy would first make a slow copy of a transposed view.
            return a.T.take(cells, -1 - axis).T if a.flags.f_contiguous else a.take(cells, axis)

        return self.mapped(self.shape, partial(take, index), partial(take, np.argsort(index)))

    def rows(self, start: int, stop: int) -> Weight:
        def into_whole(part: np.ndarray) -> np.ndarray:
            whole = self.read().copy()
            whole[start:stop] = part
            return whole

        return self.mapped((stop - start, *self.shape[1:]), lambda a: a[start:stop], into_whole)


def constant(data: Any, dtype: str | None = None) -> Weight:
    array = np.array(data, dtype)
    return Weight(array.shape, array.dtype.name, read=lambda: array)


@dataclass(frozen=True)
class Frame:
    """One call of a module or layer."""

    path: tuple[str, ...]
    kind: str
    call: int = 0
    container: bool = False  # a plain sequence, whose class name says nothing


@dataclass(frozen=True)
class Site:
    """Where in the source a node comes from."""

    scope: tuple[Frame, ...] = ()
    line: str = ""

    @property
    def name(self) -> str:
        return ".".join(self.scope[-1].path) if self.scope else "the model"

    def __str__(self) -> str:
        details = ", ".join(filter(None, [self.scope[-1].kind if self.scope else "", self.line]))
        return f"{self.name} ({details})" if details else self.name


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    site: Site

    @property
    def output(self) -> Value:
        return self.outputs[0]


@dataclass(frozen=True)
class Problem:
    """Something that stands in the way of a port."""

    site: Site
    what: str
    why: str


@dataclass(frozen=True)
class Port:
    """An input or output. Its axes are those of the source's tensor, transposed by `order`."""

    name: str
    value: Value
    order: Ints


@dataclass(frozen=True)
class Graph:
    """Nodes in running order. The trees show how ports nest; their leaves are port numbers."""

    name: str
    nodes: tuple[Node, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    input_tree: Any = field(default=0)
    output_tree: Any = field(default=0)
    channels_last: bool = False  # the framework's own habit, where the graph shows nothing
    escapes: tuple[Problem, ...] = ()  # where input values leave the graph, as into an `if`
    notes: tuple[str, ...] = ()  # what the source does only in training, and the graph leaves out

    @property
    def problems(self) -> list[Problem]:
        unread = [(node.site, node.op) for node in self.nodes if isinstance(node.op, Opaque)]
        return [*self.escapes, *(Problem(site, op.what, op.why) for site, op in unread)]

    @cached_property
    def producer(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def users(self) -> dict[Value, list[Node]]:
        users = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                users[value].append(node)
        return users

    @cached_property
    def results(self) -> set[Value]:
        return {port.value for port in self.outputs}

    @cached_property
    def weights(self) -> list[Weight]:
        values = [*(v for node in self.nodes for v in node.inputs), *self.results]
        return list(dict.fromkeys(v for v in values if isinstance(v, Weight)))

    def use_count(self, value: Value) -> int:
        return len(self.users[value]) + (value in self.results)

    def rebuilt(self, nodes: Iterable[Node], replaced: dict[Value, Value]) -> Graph:
        """The graph with these nodes, less those that no output needs."""
        outputs = tuple(replace(p, value=replaced.get(p.value, p.value)) for p in self.outputs)
        needed = {port.value for port in outputs}
        kept = []
        for node in reversed(list(nodes)):
            if needed.intersection(node.outputs):
                kept.append(node)
                needed.update(node.inputs)
        return replace(self, nodes=tuple(reversed(kept)), outputs=outputs)
