"""What models, layers and axes are called."""

from typing import Any

from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Site, Value
from convtwin.twins.side import KERAS, Side


def labels(a: Side, b: Side) -> tuple[str, str]:
    if a.framework == b.framework:
        return "the first model", "the second model"
    return a.framework, b.framework


def node_near(side: Side, value: Value) -> Node | None:
    """The step that computes a value or, for an input, the first that uses it."""
    return next(filter(None, [side.graph.producer.get(value), *side.graph.users[value]]), None)


def name_of(side: Side, node: Node | None) -> str:
    """A function that the model calls itself has no name, so the layer before it lends one."""
    if node is None or node.site.scope:
        return node.site.name if node else Site().name
    before: Node | None = node
    while before and not before.site.scope:
        earlier = (side.graph.producer.get(x) for x in before.inputs if x.live)
        before = next(earlier, None)
    return f"{kind_of(node.op)} after {before.site.name}" if before else kind_of(node.op)


def place_of(side: Side, node: Node | None) -> str:
    """Its name, with its class and line as far as they are known."""
    if node is None or node.site.scope:
        return str(node.site if node else Site())
    return name_of(side, node) + (f" ({node.site.line})" if node.site.line else "")


def kind_of(op: ops.Op) -> str:
    if isinstance(op, ops.Recurrent):
        return op.cell.upper().replace("SIMPLE", "RNN")
    if isinstance(op, ops.Pool | ops.AdaptivePool):
        return f"{op.kind.title()}Pool"
    if function := getattr(op, "function", None):
        return str(function).title().replace("_", "").replace("Relu", "ReLU")
    return op.what if isinstance(op, ops.Opaque) else type(op).__name__


def short(values: Any) -> Any:
    """One value if all axes have it."""
    given = tuple(values)
    return given[0] if len(set(given)) == 1 else given


def axis_in(framework: str, axis: int, rank: int) -> int:
    """A channels-first axis, numbered as the framework's user would."""
    if framework != KERAS or rank < 4 or axis == 0:
        return axis
    return -1 if axis == 1 else axis - 1
