"""Where a hand-written port of a model would go wrong, and what is right there."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from convtwin.layouts.graph import boundary, ops, shapes
from convtwin.layouts.graph.core import Graph, Node, Port, Value
from convtwin.layouts.graph.simplify import is_non_negative

type Notes = Iterator[tuple[str, str]]  # each a title and its advice
type Orders = Callable[[Value], ops.Ints]

_KERAS_EPSILON, _TORCH_EPSILON = 1e-3, 1e-5
_FUNCTIONS = {
    "prelu": "PyTorch has a slope per channel; Keras has one per cell unless shared_axes is set.",
    "leaky_relu": "The default slope is 0.01 in PyTorch, and 0.2 or 0.3 in Keras. State it.",
    "gelu_tanh": "This is the tanh form of GELU, and both frameworks default to the exact one.",
    "hard_sigmoid_keras2": "Keras 2's hard_sigmoid has slope 0.2; Keras 3 and PyTorch have 1/6.",
}


@dataclass(frozen=True)
class Pitfall:
    title: str
    advice: str
    layers: tuple[str, ...]


def pitfalls(graph: Graph) -> list[Pitfall]:
    """For a simplified graph of fixed sizes."""
    in_twin = twin_orders(graph)
    places: dict[tuple[str, str], dict[str, None]] = {}
    for node in (node for node in graph.nodes if node.output.live):
        place = node.site.name if node.site.scope else node.site.line or node.site.name
        for note in itertools.chain(
            _reshapes(node, in_twin),
            _axes(graph, node, in_twin),
            _windows(graph, node),
            _resampling(node),
            _norms(graph, node),
            _others(node),
        ):
            places.setdefault(note, {})[place] = None
    return [Pitfall(*note, tuple(layers)) for note, layers in places.items()]


def twin_orders(graph: Graph) -> Orders:
    """How each value's axes are arranged in the other framework."""
    last = not graph.channels_last
    if any(isinstance(node.op, ops.Spatial) for node in graph.nodes):
        # A tensor that leads to no convolution, such as attention's heads, then keeps its axes.
        graph = replace(graph, channels_last=last)
    return lambda value: boundary.native_order(graph, Port("", value, ()), last, {})


def _reshapes(node: Node, in_twin: Orders) -> Notes:
    if not isinstance(node.op, ops.Reshape):
        return
    x, y = node.inputs[0], node.output

    def is_reordered(value: Value, axes: ops.Ints) -> bool:
        return len(axes) > 1 and tuple(a for a in in_twin(value) if a in axes) != axes

    for before, after in shapes.reshape_groups(x.shape, y.shape):
        if is_reordered(x, before) or (len(before) == 1 and is_reordered(y, after)):
            if min(x.rank, y.rank) == 2:
                yield (
                    "Flatten order",
                    "PyTorch flattens as C,H,W and Keras as H,W,C. Every shape fits either way, "
                    "so reorder the weights of the dense layer beside it.",
                )
            else:
                yield "Reshape", "It regroups a feature map's axes, whose order will differ."


def _axes(graph: Graph, node: Node, in_twin: Orders) -> Notes:
    op = node.op
    if isinstance(op, ops.Along | ops.Concat):
        axis = in_twin(node.output).index(op.axis)
        if axis != op.axis:
            name = op.function if isinstance(op, ops.Along) else "concatenation"
            yield "Axis", f"The {name} runs along axis {op.axis}, which becomes axis {axis}."
    if isinstance(op, ops.Along) and "softmax" in op.function and node.output in graph.results:
        yield (
            "Softmax",
            f"The model ends in {op.function}. PyTorch models mostly give logits, and Keras "
            "models probabilities: keep it, and do not let the loss apply it again.",
        )


def _windows(graph: Graph, node: Node) -> Notes:
    op = node.op
    if not isinstance(op, ops.Conv | ops.Pool):
        return
    pads = shapes.resolved_padding(node)
    padded = any(map(any, pads))
    if max(op.stride) > 1 and max(shapes.kernel_size(op, node.inputs)) > 1:
        # A pool as wide as its stride pads only what does not divide.
        if op.padding == "same" and (padded or shapes.kernel_size(op, node.inputs) != op.stride):
            yield (
                "Same with stride",
                '"same" pads by the input size, with any odd cell at the end. PyTorch pads both '
                "ends alike, so pad first with F.pad.",
            )
        elif padded and not graph.channels_last:
            agrees = pads == shapes.fixed_same_padding(node)
            yield (
                "Same with stride",
                f'Keras\'s "same" {"agrees at this size only" if agrees else "pads other cells"}. '
                'Pad explicitly, then use "valid".',
            )
    if isinstance(op, ops.Pool):
        yield from _pools(graph, node, op, padded)
    elif op.groups > 1 and op.groups == shapes.channels(op, node.inputs[0]):
        yield "Depthwise kernel", "It is (C*M, 1, H, W) in PyTorch and (H, W, C, M) in Keras."


def _pools(graph: Graph, node: Node, op: ops.Pool, padded: bool) -> Notes:
    if op.ceil:
        yield "Ceil mode", "Keras has none, and drops a last, partial window. Pad at the end."
    if padded and op.kind == "max" and not is_non_negative(node.inputs[0], graph.producer.get):
        yield "Padded max pool", "Pad with -inf: zeros would win wherever the input is negative."
    if padded and op.kind == "average":
        yield (
            "Padded average pool",
            f"Padding {'counts' if op.count_padding else 'does not count'} in the divisor here. "
            'PyTorch counts it by default, and Keras\'s "same" does not.',
        )


def _resampling(node: Node) -> Notes:
    match op := node.op:
        case ops.ConvTranspose():
            yield (
                "Transposed convolution",
                '"same" crops at the end and PyTorch\'s padding at both ends, which shifts the '
                "result. The kernel is (I, O, H, W) in PyTorch and (H, W, O, I) in Keras.",
            )
        case ops.AdaptivePool():
            sizes = zip(shapes.space(op, node.inputs[0]), op.size, strict=True)
            if any(size % output for size, output in sizes):
                yield "Adaptive pool", "Its windows are uneven, so no plain pool gives the same."
        case ops.Resize() if op.align_corners:
            yield "Resize", "Keras has no align_corners=True, and samples at other positions."
        case ops.Resize() if op.method.startswith("nearest"):
            yield (
                "Resize",
                'Keras\'s "nearest" is PyTorch\'s "nearest-exact". PyTorch\'s "nearest" agrees '
                "with it only when enlarging by a whole number.",
            )
        case ops.Resize() if op.method == "linear":
            yield "Resize", "Bilinear agrees only with align_corners=False and equal antialiasing."
        case ops.Resize():
            yield "Resize", f"The other framework has no kernel just like {op.method}."
        case ops.PixelShuffle():
            yield (
                "Pixel shuffle",
                "PyTorch holds the channels as (C, r, r), and depth_to_space as (r, r, C).",
            )


def _norms(graph: Graph, node: Node) -> Notes:
    op = node.op
    default = _TORCH_EPSILON if graph.channels_last else _KERAS_EPSILON
    twin = "PyTorch" if graph.channels_last else "Keras"
    if isinstance(op, ops.BatchNorm | ops.LayerNorm | ops.GroupNorm) and op.epsilon != default:
        yield "Epsilon", f"It is {op.epsilon:g} here, and {twin}'s default is {default:g}."
    if isinstance(op, ops.BatchNorm) and op.tracked:
        yield (
            "Momentum",
            f"{op.momentum:g} in PyTorch is {1 - op.momentum:g} in Keras. It matters in training.",
        )


def _others(node: Node) -> Notes:
    match op := node.op:
        case ops.Recurrent(cell="gru"):
            yield (
                "GRU gates",
                "They are r,z,n in PyTorch and z,r,n in Keras. PyTorch has only reset_after=True.",
            )
        case ops.Recurrent(bias=True):
            yield "Recurrent bias", "PyTorch has two, and Keras has their sum."
        case ops.Dropout(forced=True) | ops.BatchNorm(forced=True):
            yield "Training mode", "This layer acts at inference as it does in training."
        case ops.Elementwise() if op.function in _FUNCTIONS:
            yield "Activation", _FUNCTIONS[op.function]
