"""What both frameworks' writers share: from nodes to statements."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from convtwin.backends.codegen.blocks import Block
from convtwin.backends.codegen.syntax import (
    Expression,
    Form,
    Literal,
    Member,
    Statement,
    Variable,
    option,
)
from convtwin.layouts.errors import UnsupportedError
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import (
    Frame,
    Free,
    Graph,
    Node,
    Problem,
    Site,
    Unsupported,
    Value,
    Weight,
)

_LISTED_CELLS = 12  # a constant up to this size is written out in the source
OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
}


class Writer:
    """A handler gets the writer, the op and the node's inputs, and returns the last expression."""

    handlers: ClassVar[dict[type, Callable[..., Any]]]

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.statements: list[Statement] = []
        self.node = Node(ops.Op(), (), (), Site())
        self.variables = {port.value: Variable(port.name, port.value) for port in graph.inputs}
        self._scope: tuple[Frame, ...] = ()
        self._members: dict[Hashable, Member] = {}
        self._nodes_in = Counter(node.site.scope[-1:] for node in graph.nodes)

    @classmethod
    def writes[Handler: Callable[..., Any]](cls, *kinds: type) -> Callable[[Handler], Handler]:
        def decorate(handler: Handler) -> Handler:
            for kind in kinds:
                if cls.handlers.setdefault(kind, handler) is not handler:
                    raise ValueError(f"{kind.__name__} has two writers.")
            return handler

        return decorate

    def write(self) -> Block:
        """The whole model as one flat block."""
        inputs = list(self.variables.values())
        problems = []
        for node in _with_growing_joins(self.graph.nodes):
            self.node, self._scope = node, node.site.scope
            if isinstance(node.op, ops.Concat) and self.statements:
                # Joined outside the block that starts with it, any number of inputs is one input.
                started = self.statements[-1].scope
                self._scope = tuple(frame for frame in self._scope if frame in started)
            try:
                self._finish(self.handlers[type(node.op)](self, node.op, *node.inputs))
            except Unsupported as why:
                problems.append(Problem(node.site, type(node.op).__name__, str(why)))
                self.variables.update((value, Variable("")) for value in node.outputs)
        if problems:
            raise UnsupportedError(self.graph.name, problems)
        self.node, self._scope = Node(ops.Op(), (), (), Site()), ()
        outputs = [self.step(self.tensor(port.value)) for port in self.graph.outputs]
        return Block(Frame((), self.graph.name), self.statements, inputs, outputs)

    def _finish(self, result: Expression | list[Expression]) -> None:
        results = result if isinstance(result, list) else [result]
        for value, expression in zip(self.node.outputs, results, strict=False):
            if self.graph.use_count(value):
                variable = self.step(expression)
                variable.value = variable.value or value
                self.variables[value] = variable

    @property
    def y(self) -> Value:
        return self.node.output

    @property
    def is_alone(self) -> bool:
        """Whether the node is a whole layer of the source, which has a name to keep."""
        frames = self.node.site.scope[-1:]
        return bool(frames) and self._nodes_in[frames] == 1 and not frames[0].container

    def step(self, value: Expression, hint: str = "") -> Variable:
        """Give an intermediate result a line of its own."""
        return value if isinstance(value, Variable) else self.steps(value, hint)[0]

    def steps(self, value: Expression, *hints: str) -> tuple[Variable, ...]:
        targets = tuple(map(Variable, hints))
        self.statements.append(Statement(targets, value, self._scope))
        return targets

    def tensor(self, value: Value) -> Expression:
        return self.weight(value) if isinstance(value, Weight) else self.variables[value]

    def weight(self, weight: Weight) -> Expression:
        raise NotImplementedError

    def operand(self, value: Value) -> Expression:
        """Like `tensor`, where a plain number will do."""
        if isinstance(value, Weight) and value.is_constant and not value.rank:
            return Literal(listed(value.read()), "constant")
        return self.tensor(value)

    def member(self, key: Hashable, make: Callable[[], Member]) -> Member:
        if key not in self._members:
            self._members[key] = make()
        return self._members[key]

    def owns(self, weights: Sequence[Value], same: Callable[[Node], Any] | None = None) -> bool:
        """Whether one stock layer can hold these weights: every use of them is this very layer."""
        if not all(isinstance(weight, Weight) for weight in weights):
            return False
        identity = same or (lambda node: (node.op, node.inputs[1:]))
        users = {node for weight in weights for node in self.graph.users[weight]}
        unexposed = not self.graph.results.intersection(weights)
        distinct = len(set(weights)) == len(weights)
        return unexposed and distinct and all(identity(n) == identity(self.node) for n in users)

    def holds(self, learned: Sequence[Value | None], *stored: Value) -> bool:
        """Whether a stock layer can own these weights. It trains all `learned` ones, or none."""
        given = [weight for weight in learned if weight is not None]
        alike = len({getattr(weight, "trainable", None) for weight in given}) < 2
        return alike and self.owns([*given, *stored])

    def holds_kernel(self, kernel: Value) -> bool:
        """A fixed one, such as a blur, stays out of a layer: unfreezing the port would train it."""
        return isinstance(kernel, Weight) and kernel.is_parameter and self.holds([kernel])

    def own_bias(self, kernel: Value, bias: Any) -> tuple[Any, Any]:
        """The bias as the layer's own or as one to add after it; the other is None."""
        return (bias, None) if self.holds([kernel, bias]) else (None, bias)

    def sized_like(self, size: Free) -> tuple[Variable, int, int]:
        """The latest tensor with an axis that `size` is a multiple of: it, the axis, the factor."""
        for value in reversed(self.variables):
            for axis, found in enumerate(value.shape if value.live else ()):
                if isinstance(found, Free) and found * (int(size) // int(found)) == size:
                    return self.variables[value], axis, int(size) // int(found)
        raise Unsupported("needs a size that follows the input, and that no tensor before it has")


def _with_growing_joins(nodes: Iterable[Node]) -> Iterator[Node]:
    """A join that repeats an earlier one and adds a part, as in a DenseNet, builds on that one."""
    joined: dict[Hashable, Value] = {}
    for node in nodes:
        if isinstance(node.op, ops.Concat):
            joined[node.op, node.inputs] = node.output
            if earlier := joined.get((node.op, node.inputs[:-1])):
                node = replace(node, inputs=(earlier, node.inputs[-1]))
        yield node


def is_listed(weight: Value) -> bool:
    is_constant = isinstance(weight, Weight) and weight.is_constant
    return is_constant and math.prod(weight.shape) <= _LISTED_CELLS


def listed(array: np.ndarray) -> Any:
    """Python numbers with the fewest digits that still give the array's."""
    if "float" not in array.dtype.name:
        return array.tolist()
    exact = array if array.dtype.kind == "f" else array.astype(np.float32)
    short = np.array([float(str(cell)) for cell in exact.ravel()]).reshape(array.shape)
    # The largest float's short form lies beyond it, and PyTorch would refuse that.
    return np.where(np.abs(short) > float(np.finfo(exact.dtype).max), exact, short).tolist()


def compact(options: Iterable[Any]) -> Any:
    """One value if all axes have it."""
    given = tuple(options)
    return given[0] if len(set(given)) == 1 else given


def per_axis_option(options: Iterable[Any], default: Any) -> Literal:
    return option(compact(options), default)


def subscript(x: Expression, bounds: Sequence[tuple[int | None, int | None, int]]) -> Form:
    cut = [axis for axis, bound in enumerate(bounds) if bound != (None, None, 1)] or [0]
    dots = cut[0] > 1 and cut[-1] == len(bounds) - 1
    template, numbers = ["..."] * dots, []
    for start, stop, step in bounds[cut[0] if dots else 0 : cut[-1] + 1]:
        ends = {"start": start, "stop": stop, **({"step": step} if step != 1 else {})}
        template.append(":".join("" if end is None else "{}" for end in ends.values()))
        numbers += [Literal(end, label) for label, end in ends.items() if end is not None]
    return Form("{}[" + ", ".join(template) + "]", x, *numbers)


def equation(op: ops.Einsum) -> str:
    """With letters from a on, so that equal products read the same."""
    letters = dict.fromkeys("".join(op.terms))
    renamed = str.maketrans(dict(zip(letters, "abcdefghijklmnopqrstuvwxyz", strict=False)))
    return f"{','.join(op.terms)}->{op.result}".translate(renamed)


def is_matmul(op: ops.Einsum) -> bool:
    if len(op.terms) != 2 or min(map(len, (*op.terms, op.result))) < 2:
        return False
    (left, right), result = op.terms, op.result
    batch = result[:-2].endswith(left[:-2]) and result[:-2].endswith(right[:-2])
    inner = left[-1] == right[-2] and left[-1] not in result
    return batch and inner and result[-2:] == left[-2] + right[-1]


def unit_axes(longer: Sequence[Any], shorter: Sequence[Any]) -> tuple[int, ...] | None:
    """The axes of size 1 that `longer` has beyond `shorter`, if that is all the difference."""
    rest, extra = list(shorter), []
    for axis, size in enumerate(longer):
        if rest and rest[0] == size:
            rest.pop(0)
        else:
            extra.append(axis)
    return tuple(extra) if not rest and all(longer[axis] == 1 for axis in extra) else None
