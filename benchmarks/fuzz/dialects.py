"""The same few steps in each framework's own spelling, layout and options."""

import functools
from collections.abc import Callable
from random import Random
from typing import Any

import keras
import torch
import torch.nn.functional as F
from keras import layers
from torch import nn

type Step = Callable[[Any], Any]


def _per_axis(x: Any, draw: Callable[[], int]) -> Any:
    return tuple(draw() for _ in range(x.ndim - 2))


def _divisor(draw: Random, number: int) -> int:
    return draw.choice([n for n in range(1, number + 1) if number % n == 0])


class TorchDialect:
    """Each method that draws options returns the step, whose layers are kept in `modules`."""

    first_space_axis = 2
    ops: Any = torch
    permute, concatenate = staticmethod(torch.permute), staticmethod(torch.cat)

    def __init__(self, draw: Random) -> None:
        self.draw = draw
        self.modules = nn.ModuleList()

    def _layer(self, kind: str, x: Any, *args: Any, **options: Any) -> Step:
        self.modules.append(getattr(nn, kind.format(x.ndim - 2))(*args, **options).eval())
        return self.modules[-1]

    def reduce(self, name: str, x: Any, axes: tuple[int, ...], keep: bool) -> Any:
        return getattr(x, {"max": "amax", "min": "amin"}.get(name, name))(axes, keepdim=keep)

    def pad(self, x: Any, widths: list[tuple[int, int]]) -> Any:
        return F.pad(x, [width for pair in reversed(widths) for width in pair], value=0.5)

    def take(self, x: Any, indices: list[int], axis: int) -> Any:
        return x.index_select(axis, torch.tensor(indices))

    def overwrite(self, x: Any, key: tuple[Any, ...], style: int) -> Any:
        """A copy of `x` that is then changed in part, in place."""
        y = x * 1.5
        part = y[key]
        if style == 0:
            y[key] = x[key].tanh()
        elif style == 1:
            part.transpose(1, -1).mul_(-2)
        else:
            y.sub_(0.25)
            part += part.sin()
        return y

    def convolution(self, x: Any) -> Step:
        draw, channels = self.draw, x.shape[1]
        groups = _divisor(draw, channels) if draw.random() < 0.3 else 1
        sizes = channels, groups * draw.randint(1, 3), _per_axis(x, lambda: draw.randint(1, 3))
        options = {
            "stride": _per_axis(x, lambda: draw.choice([1, 1, 2, 3])),
            "padding": _per_axis(x, lambda: draw.choice([0, 1, 1, 2])),
            "dilation": draw.choice([1, 1, 1, 2]),
            "groups": groups,
            "bias": draw.random() < 0.7,
        }
        if draw.random() < 0.25:
            extra = tuple(map(draw.randrange, options["stride"]))
            return self._layer("ConvTranspose{}d", x, *sizes, **options, output_padding=extra)
        mode = draw.choice(["zeros"] * 5 + ["reflect", "replicate", "circular"])
        return self._layer("Conv{}d", x, *sizes, **options, padding_mode=mode)

    def pool(self, x: Any) -> Step:
        draw, kind = self.draw, self.draw.choice(["Max", "Avg"])
        if draw.random() < 0.25:
            return self._layer(
                f"Adaptive{kind}Pool{{}}d", x, _per_axis(x, lambda: draw.randint(1, 4))
            )
        size = _per_axis(x, lambda: draw.randint(1, 3))
        options = {"count_include_pad": draw.random() < 0.5} if kind == "Avg" else {}
        stride = _per_axis(x, lambda: draw.randint(1, 3))
        padding = tuple(draw.randint(0, k // 2) for k in size)
        ceil = draw.random() < 0.4
        return self._layer(f"{kind}Pool{{}}d", x, size, stride, padding, ceil_mode=ceil, **options)

    def resize(self, x: Any) -> Step:
        draw = self.draw
        smooth = {3: ["linear"], 4: ["bilinear", "bicubic"], 5: ["trilinear"]}[x.ndim]
        options: dict[str, Any] = {"mode": draw.choice(["nearest", "nearest-exact", *smooth * 2])}
        if options["mode"] in smooth:
            options["align_corners"] = draw.random() < 0.3
        if draw.random() < 0.5:
            options["scale_factor"] = draw.choice([0.5, 1.5, 2, 2])
        else:
            options["size"] = _per_axis(x, lambda: draw.randint(1, 7))
        return functools.partial(F.interpolate, **options)

    def shuffle(self, x: Any) -> Step:
        return self._layer(self.draw.choice(["PixelShuffle", "PixelUnshuffle"]), x, 2)

    def channel_wise(self, x: Any) -> Step:
        draw, channels = self.draw, x.shape[1]
        choices: list[tuple[Any, ...]] = [
            (f"BatchNorm{max(x.ndim - 2, 1)}d", channels),
            ("GroupNorm", _divisor(draw, channels), channels),
            ("PReLU", draw.choice([1, channels])),
            ("Dropout", 0.3),
        ]
        kind, *args = draw.choice(choices)
        return self._layer(kind, x, *args)

    def layer_norm(self, x: Any) -> Step:
        return self._layer("LayerNorm", x, x.shape[self.draw.randrange(1, x.ndim) :])

    def dense(self, x: Any, units: int) -> Step:
        return self._layer("Linear", x, x.shape[-1], units, bias=self.draw.random() < 0.8)

    def recurrent(self, x: Any) -> Step:
        kind, both = self.draw.choice(["LSTM", "GRU", "RNN"]), self.draw.random() < 0.5
        layer = self._layer(kind, x, x.shape[-1], 2, batch_first=True, bidirectional=both)
        return lambda x: layer(x)[0]

    def free_weight(self, shape: list[int]) -> Step:
        self.modules.append(held := nn.ParameterList([torch.ones(shape)]))
        return lambda x: x * held[0]


class KerasDialect:
    first_space_axis = 1
    ops: Any = keras.ops
    permute, concatenate = staticmethod(keras.ops.transpose), staticmethod(keras.ops.concatenate)

    def __init__(self, draw: Random) -> None:
        self.draw = draw

    def _layer(self, kind: str, x: Any, *args: Any, **options: Any) -> Step:
        return getattr(layers, kind.format(x.ndim - 2))(*args, **options)

    def reduce(self, name: str, x: Any, axes: tuple[int, ...], keep: bool) -> Any:
        return getattr(keras.ops, name)(x, axes, keepdims=keep)

    def pad(self, x: Any, widths: list[tuple[int, int]]) -> Any:
        return keras.ops.pad(x, widths, constant_values=0.5)

    def take(self, x: Any, indices: list[int], axis: int) -> Any:
        return keras.ops.take(x, indices, axis)

    def overwrite(self, x: Any, key: tuple[Any, ...], style: int) -> Any:
        """Keras has no writes in place, so the part is mixed in by broadcasting."""
        return x * 1.5 + self.reduce("mean", x[key], tuple(range(1, x.ndim)), True)

    def convolution(self, x: Any) -> Step:
        draw, channels = self.draw, x.shape[-1]
        kind = draw.choice(
            ["Conv{}D"] * 3 + ["Conv{}DTranspose", "DepthwiseConv{}D", "SeparableConv{}D"]
        )
        size, stride = _per_axis(x, lambda: draw.randint(1, 4)), draw.choice([1, 1, 2, 3])
        options = {
            "strides": stride,
            "padding": draw.choice(["valid", "same", "same"]),
            "use_bias": draw.random() < 0.7,
            "activation": draw.choice([None, None, "tanh"]),
        }
        if stride == 1 and "Transpose" not in kind:
            options["dilation_rate"] = draw.choice([1, 1, 2])
        if kind.startswith("Depthwise"):
            return self._layer(kind, x, size, depth_multiplier=draw.randint(1, 2), **options)
        groups = _divisor(draw, channels) if kind == "Conv{}D" and draw.random() < 0.15 else 1
        if groups > 1:
            options["groups"] = groups
        return self._layer(kind, x, groups * draw.randint(1, 3), size, **options)

    def pool(self, x: Any) -> Step:
        draw, kind = self.draw, self.draw.choice(["Max", "Average"])
        if draw.random() < 0.15:
            return self._layer(f"Global{kind}Pooling{{}}D", x, keepdims=True)
        size, stride = (_per_axis(x, lambda: draw.randint(1, 3)) for _ in range(2))
        return self._layer(f"{kind}Pooling{{}}D", x, size, stride, draw.choice(["valid", "same"]))

    def resize(self, x: Any) -> Step:
        draw = self.draw
        if x.ndim != 4:
            return self._layer("UpSampling{}D", x, 2)
        method = draw.choice(["nearest", "bilinear", "bicubic"])
        if draw.random() < 0.5:
            return layers.UpSampling2D(
                _per_axis(x, lambda: draw.randint(1, 2)), interpolation=method
            )
        return layers.Resizing(draw.randint(1, 7), draw.randint(1, 7), method)

    def shuffle(self, x: Any) -> Step:
        function = self.draw.choice([keras.ops.depth_to_space, keras.ops.space_to_depth])
        return lambda x: function(x, 2)

    def channel_wise(self, x: Any) -> Step:
        choices: list[Callable[[], Step]] = [
            layers.BatchNormalization,
            lambda: layers.GroupNormalization(_divisor(self.draw, x.shape[-1])),
            lambda: layers.PReLU(shared_axes=list(range(1, x.ndim - 1)) or None),
            lambda: layers.Dropout(0.3),
        ]
        return self.draw.choice(choices)()

    def layer_norm(self, x: Any) -> Step:
        return layers.LayerNormalization(list(range(self.draw.randrange(1, x.ndim), x.ndim)))

    def dense(self, x: Any, units: int) -> Step:
        return layers.Dense(units, use_bias=self.draw.random() < 0.8)

    def recurrent(self, x: Any) -> Step:
        kind = self.draw.choice(["LSTM", "GRU", "SimpleRNN"])
        layer = self._layer(kind, x, 2, return_sequences=True)
        return layers.Bidirectional(layer) if self.draw.random() < 0.5 else layer

    def free_weight(self, shape: list[int]) -> Step:
        """The stock layer with a weight that broadcasts."""
        return layers.PReLU(shared_axes=[i for i, n in enumerate(shape, 1) if n == 1] or None)


Dialect = TorchDialect | KerasDialect
