"""The code that does what a step does, in each framework."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from convtwin.diagnosis.steps import POINTWISE, Step
from convtwin.diagnosis.wording.names import axis_in, short
from convtwin.diagnosis.wording.padding import padding_code
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Value
from convtwin.layouts.pairing.anchors import is_prelu
from convtwin.twins.side import KERAS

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


def _resize(step: Step, framework: str) -> str | None:
    op, size = step.op, step.output.shape[2:]
    if framework == KERAS:
        if op.method.startswith("nearest") and op.scale and all(s.is_integer() for s in op.scale):
            return f"layers.UpSampling{len(size)}D({short(map(int, op.scale))})(x)"
        if op.method not in _KERAS_METHODS or op.align_corners:
            return None
        return (
            f'ops.image.resize(x, {size}, "{_KERAS_METHODS[op.method]}", antialias={op.antialias})'
        )
    linear = ("linear", "bilinear", "trilinear")[len(size) - 1]
    mode = linear if op.method == "linear" else _TORCH_METHODS.get(op.method)
    options = ", align_corners=True" * op.align_corners + ", antialias=True" * op.antialias
    target = f"scale_factor={short(op.scale)}" if op.scale else f"size={size}"
    return f'F.interpolate(x, {target}, mode="{mode}"{options})' if mode else None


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


def _pool(step: Step, framework: str) -> str | None:
    op = step.op
    if op.padding != ((0, 0),) * len(op.kernel) or op.ceil or step.nodes[1:]:
        return None
    sizes, rank = f"{short(op.kernel)}, {short(op.stride)}", len(op.kernel)
    if framework == KERAS:
        return f"layers.{op.kind.title()}Pooling{rank}D({sizes})(x)"
    return f"F.{op.kind.replace('average', 'avg')}_pool{rank}d(x, {sizes})"


def _reduce(step: Step, framework: str) -> str | None:
    op = step.op
    axes = tuple(axis_in(framework, axis, step.inputs[0].rank) for axis in op.axes)
    if op.function not in ("mean", "sum", "max", "min"):
        return None
    if framework == KERAS:
        return f"ops.{op.function}(x, axis={axes}{', keepdims=True' * op.keepdims})"
    name = "a" * (op.function in ("max", "min")) + op.function
    return f"x.{name}(dim={axes}{', keepdim=True' * op.keepdims})"


def _prelu(step: Step, framework: str) -> str | None:
    rank, slopes = step.output.rank, step.node.inputs[1].shape or (1,) * step.output.rank
    if framework == KERAS:
        shared = sorted(axis_in(KERAS, i, rank) % rank for i in range(1, rank) if slopes[i] == 1)
        return f"layers.PReLU({f'shared_axes={shared}' * bool(shared)})(x)"
    return f"nn.PReLU({slopes[1]})(x)" if set(slopes[2:]) <= {1} else None


_CODE: dict[Any, Callable[[Step, str], str | None]] = {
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
    return write(step, framework) if write else None
