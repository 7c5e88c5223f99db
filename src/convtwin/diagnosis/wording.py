"""What a step does, in words, and as the code that does it in each framework."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from convtwin.diagnosis.steps import ARRANGEMENT, POINTWISE, Step
from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import Value
from convtwin.layouts.pairing.anchors import is_prelu

KERAS = "Keras"
# The function in PyTorch, then in Keras. `{}` stands for each parameter.
_FUNCTIONS = {
    "relu": ("F.relu(x)", "layers.ReLU()(x)"),
    "relu6": ("F.relu6(x)", "layers.ReLU(max_value=6)(x)"),
    "leaky_relu": ("F.leaky_relu(x, {})", "layers.LeakyReLU({})(x)"),
    "elu": ("F.elu(x, {})", "layers.ELU({})(x)"),
    "gelu": ("F.gelu(x)", "ops.gelu(x, approximate=False)"),
    "gelu_tanh": ('F.gelu(x, approximate="tanh")', "ops.gelu(x, approximate=True)"),
    "hard_sigmoid_keras2": ("F.hardsigmoid(1.2 * x)", "ops.clip(0.2 * x + 0.5, 0, 1)"),
    "clip": ("x.clamp({}, {})", "ops.clip(x, {}, {})"),
}
_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"}
_IN_FUNCTIONAL = ("silu", "mish", "selu", "celu", "soft", "hard", "log_sigmoid", "tanh_shrink")
_KERAS_METHODS = {"nearest_exact": "nearest", "linear": "bilinear", "keras_cubic": "bicubic"}
_TORCH_METHODS = {"nearest_exact": "nearest-exact", "cubic": "bicubic", "nearest": "nearest"}
_BY_PORT = "no stock layer does this; convtwin.write_source shows a recipe"


def short(values: Any) -> Any:
    """One value if all axes have it."""
    given = tuple(values)
    return given[0] if len(set(given)) == 1 else given


def axis_in(framework: str, axis: int, rank: int) -> int:
    """A channels-first axis, numbered as the framework's user would."""
    if framework != KERAS or rank < 4 or axis == 0:
        return axis
    return -1 if axis == 1 else axis - 1


def padding_of(step: Step) -> Any:
    padding = step.settings.get("padding") or step.settings.get("crop")
    if isinstance(step.op, ops.Pad):
        return step.op.widths[2:] or step.op.widths
    return shapes.resolved_padding(step.node) if padding == "same" else padding


def has_bias(step: Step) -> bool:
    return step.op.bias if step.family is ops.Recurrent else step.settings.get("bias") is not None


def pad_alike(x: Step, y: Step) -> bool:
    """By the same amount, or each by as much as keeps its input's size."""
    windows = x.family in (ops.Conv, ops.Pool)
    keep = windows and all(padding_of(s) == shapes.fixed_same_padding(s.node) for s in (x, y))
    return keep or padding_of(x) == padding_of(y)


def _numbers(array: np.ndarray, framework: str) -> str:
    cells = [float(f"{cell:.6g}") for cell in np.asarray(array, float).ravel()[:9]]
    if len(cells) == 1 or len(cells) > 8:
        return str(cells[0]) if len(cells) == 1 else "weights"
    if framework == KERAS:
        return f'np.array({cells}, "float32")'
    return f"torch.tensor({cells})" + (f".view{array.shape[1:]}" if array.ndim > 2 else "")


def _pointwise(step: Step, framework: str) -> str:
    texts = {step.inputs[0]: "x"}
    compound: set[Value] = set()  # results of operators, which need brackets inside another
    for node in step.nodes:
        op = node.op
        parts = [texts.get(v) or _numbers(step.side.tensor(v), framework) for v in node.inputs]
        enclosed = [
            f"({p})" if v in compound else p for v, p in zip(node.inputs, parts, strict=True)
        ]
        if not isinstance(op, ops.Elementwise):
            text = parts[0]
            compound.update(node.outputs if node.inputs[0] in compound else ())
        elif op.function in _OPERATORS:
            text = f" {_OPERATORS[op.function]} ".join(enclosed)
            compound.add(node.output)
        elif op.function in _FUNCTIONS:
            template = _FUNCTIONS[op.function][framework == KERAS].format(*op.parameters)
            text = enclosed[0].join(re.split(r"\bx\b", template))
        else:
            functional = op.function.startswith(_IN_FUNCTIONAL)
            name = f"F.{op.function.replace('_', '')}" if functional else f"torch.{op.function}"
            name = f"ops.{op.function}" if framework == KERAS else name
            text = f"{name}({', '.join([*parts, *map(str, op.parameters)])})"
        texts[node.output] = text
    return texts[step.output]


def _pad(pads: Any, framework: str, mode: str = "constant", value: float = 0.0) -> str:
    if framework != KERAS:
        widths = tuple(amount for pair in reversed(pads) for amount in pair)
        mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
        extra = (
            f', mode="{mode}"'
            if mode != "constant"
            else f', value=float("{value}")'
            if value
            else ""
        )
        return f"F.pad(x, {widths}{extra})"
    if mode == "constant" and not value:
        even = all(before == after for before, after in pads)
        amount = short(before for before, _ in pads) if even else pads if pads[1:] else pads[0]
        return f"layers.ZeroPadding{len(pads)}D({amount})(x)"
    extra = f'mode="{mode}"' if mode != "constant" else f"constant_values={max(value, -3e38)}"
    return f"ops.pad(x, {((0, 0), *pads, (0, 0))}, {extra})"


def padding_code(step: Step, framework: str) -> str:
    """How to pad as this step does."""
    op, pads = step.op, padding_of(step)
    if isinstance(op, ops.Pad):
        return f"x = {_pad(pads, framework, op.mode, op.value)}"
    if isinstance(op, ops.ConvTranspose):
        return _crop_code(op, framework)
    fill = step.settings["fill"]
    is_pool = isinstance(op, ops.Pool)
    even = all(before == after for before, after in pads)
    if framework != KERAS and even and not fill:
        ceil = f", ceil_mode={op.ceil}" if is_pool else ""
        return f"padding={short(before for before, _ in pads)}{ceil}, with no padding before it"
    if is_pool:
        pads = tuple(
            (p[0], p[1] + e) for p, e in zip(pads, shapes.ceil_extra(step.node), strict=True)
        )
    if framework == KERAS and not fill:
        if not any(map(any, pads)):
            return 'padding="valid", with no padding before it'
        if pads == shapes.fixed_same_padding(step.node) and not getattr(op, "count_padding", False):
            return 'padding="same", with no padding before it'
    fill = fill or ("constant", -np.inf if is_pool and op.kind == "max" else 0.0)
    none = 'padding="valid"' if framework == KERAS else "padding=0"
    return f"x = {_pad(pads, framework, *fill)}, then the layer with {none}"


def _crop_code(op: ops.ConvTranspose, framework: str) -> str:
    extra = short(max(-after, 0) for _, after in op.crop)
    crop = tuple((before, max(after, 0)) for before, after in op.crop)
    if framework == KERAS:
        layer = f"layers.Cropping{len(crop)}D({crop if crop[1:] else crop[0]})"
        return f'padding="valid", output_padding={extra}, then x = {layer}(x)'
    if all(0 <= a - b < s for (a, b), s in zip(op.crop, op.stride, strict=True)):
        extra = short(before - after for before, after in op.crop)
        return f"padding={short(before for before, _ in op.crop)}, output_padding={extra}"
    cuts = ", ".join(f"{before or ''}:{-after or ''}" for before, after in crop)
    return f"padding=0, output_padding={extra}, then x = x[..., {cuts}]"


def _resize(step: Step, framework: str) -> str:
    op, size = step.op, step.output.shape[2:]
    if framework == KERAS:
        if op.method.startswith("nearest") and op.scale and all(s.is_integer() for s in op.scale):
            return f"layers.UpSampling{len(size)}D({short(map(int, op.scale))})(x)"
        if op.method not in _KERAS_METHODS or op.align_corners:
            return _BY_PORT
        return (
            f'ops.image.resize(x, {size}, "{_KERAS_METHODS[op.method]}", antialias={op.antialias})'
        )
    linear = ("linear", "bilinear", "trilinear")[len(size) - 1]
    mode = linear if op.method == "linear" else _TORCH_METHODS.get(op.method)
    options = ", align_corners=True" * op.align_corners + ", antialias=True" * op.antialias
    target = f"scale_factor={short(op.scale)}" if op.scale else f"size={size}"
    return f'F.interpolate(x, {target}, mode="{mode}"{options})' if mode else _BY_PORT


def _shuffle(step: Step, framework: str) -> str:
    op, keras = step.op, framework == KERAS
    names = ("F.pixel_shuffle", "F.pixel_unshuffle", "ops.depth_to_space", "ops.space_to_depth")
    call = names[2 * keras + op.inverse] + f"({{}}, {op.factor})"
    if op.blocks_first == keras:
        return call.format("x")
    deep = (step.output if op.inverse else step.inputs[0]).shape[1]
    sizes = (op.factor**2, deep // op.factor**2)
    order = f"np.arange({deep}).reshape{sizes if keras == op.inverse else sizes[::-1]}.T.ravel()"
    take = f"ops.take({{}}, {order}, axis=-1)" if keras else f"{{}}[:, {order}]"
    return take.format(call.format("x")) if op.inverse else call.format(take.format("x"))


def _along(step: Step, framework: str) -> str:
    op, axis = step.op, axis_in(framework, step.op.axis, step.output.rank)
    return (
        f"ops.{op.function}(x, axis={axis})"
        if framework == KERAS
        else f"x.{op.function}(dim={axis})"
    )


def _slice(step: Step, framework: str) -> str:
    cuts = [
        f"{a or ''}:{'' if b is None else b}" + f":{s}" * (s != 1) for a, b, s in step.op.bounds
    ]
    if framework != KERAS and cuts[1:2] == ["::-1"]:
        return "x.flip(1)"
    cuts = [cuts[0], *cuts[2:], cuts[1]] if framework == KERAS and len(cuts) > 3 else cuts
    return f"x[{', '.join(cuts)}]"


def _take(step: Step, framework: str) -> str:
    given = step.node.inputs[1]
    order = step.side.tensor(given).tolist() if not given.live and given.shape < (9,) else "indices"
    axis = axis_in(framework, step.op.axis, step.output.rank)
    return (
        f"ops.take(x, {order}, axis={axis})" if framework == KERAS else f"x[{':, ' * axis}{order}]"
    )


def _pool(step: Step, framework: str) -> str:
    op = step.op
    if op.padding != ((0, 0),) * len(op.kernel) or op.ceil or step.nodes[1:]:
        return _BY_PORT
    sizes, rank = f"{short(op.kernel)}, {short(op.stride)}", len(op.kernel)
    if framework == KERAS:
        return f"layers.{op.kind.title()}Pooling{rank}D({sizes})(x)"
    return f"F.{op.kind.replace('average', 'avg')}_pool{rank}d(x, {sizes})"


def _reduce(step: Step, framework: str) -> str:
    op = step.op
    axes = tuple(axis_in(framework, axis, step.inputs[0].rank) for axis in op.axes)
    if op.function not in ("mean", "sum", "max", "min"):
        return _BY_PORT
    if framework == KERAS:
        return f"ops.{op.function}(x, axis={axes}{', keepdims=True' * op.keepdims})"
    name = "a" * (op.function in ("max", "min")) + op.function
    return f"x.{name}(dim={axes}{', keepdim=True' * op.keepdims})"


def _prelu(step: Step, framework: str) -> str:
    rank, slopes = step.output.rank, step.node.inputs[1].shape or (1,) * step.output.rank
    if framework == KERAS:
        shared = sorted(axis_in(KERAS, i, rank) % rank for i in range(1, rank) if slopes[i] == 1)
        return f"layers.PReLU({f'shared_axes={shared}' * bool(shared)})(x)"
    return f"nn.PReLU({slopes[1]})(x)" if set(slopes[2:]) <= {1} else _BY_PORT


_CODE: dict[Any, Callable[[Step, str], str]] = {
    POINTWISE: _pointwise,
    ops.Resize: _resize,
    ops.PixelShuffle: _shuffle,
    ops.Along: _along,
    ops.Slice: _slice,
    ops.Take: _take,
    ops.Pool: _pool,
    ops.Reduce: _reduce,
    ops.Pad: lambda step, framework: padding_code(step, framework).removeprefix("x = "),
}


def code(step: Step, framework: str) -> str | None:
    """An expression of `x` that does the step, if it has no weights and is short."""
    write = _prelu if is_prelu(step.node) else _CODE.get(step.family)
    found = write(step, framework) if write else None
    return None if found == _BY_PORT else found


def describe(step: Step | None) -> str:
    if step is None:
        return "nothing"
    op = step.op
    if isinstance(op, ops.Resize):
        options = ", aligned corners" * op.align_corners + ", antialiased" * op.antialias
        return f"{op.method} resize to {step.output.shape[2:]}{options}"
    if text := code(step, step.side.framework):
        return text
    if step.family == ARRANGEMENT:
        moves = (
            f"transpose {n.op.order}"
            if isinstance(n.op, ops.Transpose)
            else f"reshape to {n.output.shape[1:]}"
            for n in step.nodes
        )
        return " then ".join(moves)
    if isinstance(op, ops.Pool):
        return f"{op.kind} pool {short(op.kernel)}"
    if op == ops.Elementwise("add") and len(step.inputs) > 1:
        return "a sum of two branches, such as a skip connection"
    if isinstance(op, ops.Conv):
        outputs, inputs, *kernel = step.node.inputs[1].shape
        groups = f" in {op.groups} groups" * (op.groups > 1)
        channels = f"from {inputs * op.groups} to {outputs} channels{groups}"
        return f"a convolution of size {short(kernel)} {channels}"
    weights = [value.shape for value in step.node.inputs if not value.live]
    return kind_of(op) + (f" with weights {weights[0]}" if weights else "")


def kind_of(op: ops.Op) -> str:
    if isinstance(op, ops.Recurrent):
        return op.cell.upper().replace("SIMPLE", "RNN")
    if isinstance(op, ops.Pool | ops.AdaptivePool):
        return f"{op.kind.title()}Pool"
    if function := getattr(op, "function", None):
        return str(function).title().replace("_", "").replace("Relu", "ReLU")
    return op.what if isinstance(op, ops.Opaque) else type(op).__name__
