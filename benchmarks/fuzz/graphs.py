"""Draw a random graph, one step at a time, in whichever framework the dialect speaks."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.fuzz.dialects import Dialect, Step

type Draw = Callable[[Dialect, Any], Step]
_LARGEST = 1500  # cells in one sample


class Misfit(Exception):
    """The step that was drawn does not fit this tensor."""


def _axis(d: Dialect, x: Any) -> int:
    return d.draw.randrange(1, x.ndim)


def _key(d: Dialect, x: Any) -> tuple[Any, ...]:
    def cut(size: int) -> slice:
        start = d.draw.randrange(size)
        stop = d.draw.choice([None, d.draw.randint(start + 1, size)])
        return slice(start - d.draw.choice([0, size]), stop, d.draw.choice([1, 1, 2]))

    return (slice(None), *(cut(n) if d.draw.random() < 0.5 else slice(None) for n in x.shape[1:]))


def _factors(d: Dialect, cells: int, count: int) -> list[int]:
    sizes = []
    for _ in range(count - 1):
        sizes.append(d.draw.choice([n for n in range(1, cells + 1) if cells % n == 0]))
        cells //= sizes[-1]
    return d.draw.sample([*sizes, cells], count)


def _on_maps(method: str, ranks: Sequence[int] = (3, 4, 5)) -> Draw:
    def draw(d: Dialect, x: Any) -> Step:
        if x.ndim not in ranks:
            raise Misfit
        return getattr(d, method)(x)

    return draw


def activation(d: Dialect, x: Any) -> Step:
    name = d.draw.choice(["relu", "tanh", "sigmoid", "abs", "sin"])
    return getattr(d.ops, name)


def along(d: Dialect, x: Any) -> Step:
    name, axis = d.draw.choice(["softmax", "log_softmax", "cumsum"]), _axis(d, x)
    if x.shape[axis] == 1:
        raise Misfit
    return lambda x: getattr(d.ops, name)(x, axis)


def gate(d: Dialect, x: Any) -> Step:
    name = d.draw.choice(["mean", "max", "min"])
    axes = tuple(sorted({_axis(d, x), _axis(d, x)}))
    return lambda x: x * d.ops.sigmoid(d.reduce(name, x, axes, True))


def reduce(d: Dialect, x: Any) -> Step:
    name = d.draw.choice(["mean", "sum", "max", "min"])
    axes = tuple(sorted({_axis(d, x), _axis(d, x)}))
    keep = d.draw.random() < 0.5 or len(axes) == x.ndim - 1
    return lambda x: d.reduce(name, x, axes, keep)


def reshape(d: Dialect, x: Any) -> Step:
    first, last = sorted((_axis(d, x), _axis(d, x)))
    sizes = _factors(d, math.prod(x.shape[first : last + 1]), d.draw.randint(1, 3))
    shape = (-1, *x.shape[1:first], *sizes, *x.shape[last + 1 :])
    return lambda x: d.ops.reshape(x, shape)


def flatten(d: Dialect, x: Any) -> Step:
    cells = math.prod(x.shape[1:])
    return lambda x: d.ops.reshape(x, (-1, cells))


def permute(d: Dialect, x: Any) -> Step:
    order = (0, *d.draw.sample(range(1, x.ndim), x.ndim - 1))
    return lambda x: d.permute(x, order)


def cut(d: Dialect, x: Any) -> Step:
    key = list(_key(d, x))
    if d.draw.random() < 0.3:
        axis = _axis(d, x)
        key[axis] = d.draw.choice([None, -1, 0]) if x.ndim > 2 else None
    return lambda x: x[tuple(key)]


def overwrite(d: Dialect, x: Any) -> Step:
    return functools.partial(d.overwrite, key=_key(d, x), style=d.draw.randrange(3))


def rearrange(d: Dialect, x: Any) -> Step:
    axis = _axis(d, x)
    widths = [(0, 0), *((d.draw.randint(0, 1), d.draw.randint(0, 1)) for _ in x.shape[1:])]
    choices: list[Step] = [
        lambda x: d.ops.flip(x, (axis,)),
        lambda x: d.ops.roll(x, 2, axis),
        lambda x: d.ops.tile(x, tuple(1 + (i == axis) for i in range(x.ndim))),
        lambda x: d.concatenate([x, -x], axis),
        lambda x: d.pad(x, widths),
    ]
    return d.draw.choice(choices)


def pick(d: Dialect, x: Any) -> Step:
    axis = _axis(d, x)
    indices = d.draw.choices(range(x.shape[axis]), k=d.draw.randint(1, 4))
    return d.draw.choice([lambda x: d.take(x, indices, axis), lambda x: d.ops.stack([x, -x], axis)])


def dense(d: Dialect, x: Any) -> Step:
    return d.dense(x, d.draw.choice([x.shape[-1], 4, 6, 12]))


def free_weight(d: Dialect, x: Any) -> Step:
    return d.free_weight([d.draw.choice([1, n]) for n in x.shape[1:]])


def product(d: Dialect, x: Any) -> Step:
    if x.ndim < 3:
        raise Misfit
    return lambda x: d.ops.matmul(d.ops.tanh(x), d.ops.swapaxes(x, -1, -2))


def in_the_batch(d: Dialect, x: Any) -> Step:
    """Another step, on the parts of each sample as if they were samples."""
    if x.ndim < 3:
        raise Misfit
    count, shape = x.shape[1], (-1, *x.shape[2:])
    inner = d.draw.choice(ANY_SIZE)(d, d.ops.reshape(x, shape))

    def step(x: Any) -> Any:
        y = inner(d.ops.reshape(x, shape))
        return d.ops.reshape(y, (-1, count, *y.shape[1:]))

    return step


ANY_SIZE: list[Draw] = [
    *[_on_maps("convolution")] * 4,
    *[_on_maps("pool"), _on_maps("channel_wise", (2, 3, 4, 5))] * 2,
    *(_on_maps("resize"), activation, along, gate, rearrange),
]
ONE_SIZE: list[Draw] = [
    *ANY_SIZE,
    *[reshape, permute, cut, dense] * 2,
    *(flatten, reduce, overwrite, pick, free_weight, product, in_the_batch),
    *(_on_maps("shuffle", [4]), _on_maps("recurrent", [3]), _on_maps("layer_norm", (2, 3, 4, 5))),
]


class Program:
    """Steps on numbered tensors: the inputs, then each step's result."""

    def __init__(self, d: Dialect, inputs: Sequence[Any], draws: Sequence[Draw]) -> None:
        self.steps: list[tuple[Callable[..., Any], tuple[int, ...]]] = []
        self.tensors = list(inputs)
        length = d.draw.randint(2, 8)
        while len(self.steps) < length:
            last = len(self.tensors) - 1
            source = last if d.draw.random() < 0.8 else d.draw.randint(0, last)
            try:
                self._add(*self._draw(d, source, draws))
            # Drawing blindly is simpler than knowing each layer's limits; the framework knows them.
            except Misfit, ValueError, RuntimeError, AttributeError, IndexError, TypeError:
                continue
        used = {number for _, operands in self.steps for number in operands}
        self.ends = [number for number in range(len(self.tensors)) if number not in used]

    def _draw(self, d: Dialect, source: int, draws: Sequence[Draw]) -> tuple[Any, tuple[int, ...]]:
        chance, x = d.draw.random(), self.tensors[source]
        if chance < 0.1 and self.steps:  # a shared layer
            step, operands = d.draw.choice(self.steps)
            if x.shape != self.tensors[operands[0]].shape or operands[1:]:
                raise Misfit
            return step, (source,)
        if chance < 0.35:  # two branches meet
            other, axis = d.draw.randrange(len(self.tensors)), _axis(d, x)
            if other == source or self.tensors[other].ndim != x.ndim:
                raise Misfit
            joins = [operator.add, operator.mul, d.ops.maximum, lambda *xs: d.concatenate(xs, axis)]
            return d.draw.choice(joins), (source, other)
        return d.draw.choice(draws)(d, x), (source,)

    def _add(self, step: Callable[..., Any], operands: tuple[int, ...]) -> None:
        y = step(*(self.tensors[number] for number in operands))
        if not (2 <= y.ndim <= 5 and min(y.shape[1:]) > 0 and math.prod(y.shape[1:]) <= _LARGEST):
            raise Misfit
        self.steps.append((step, operands))
        self.tensors.append(y)

    def __call__(self, *inputs: Any) -> list[Any]:
        tensors = list(inputs)
        for step, operands in self.steps:
            tensors.append(step(*(tensors[number] for number in operands)))
        return [tensors[number] for number in self.ends]
