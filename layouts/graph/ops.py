"""The operations of the neutral graph, each with one explicit meaning.

Weights are ordinary inputs, in PyTorch's axis order. Axes are never negative.
"""

from dataclasses import dataclass
from typing import Any, Literal

from convtwin.layouts.geometry import Pairs
from convtwin.layouts.resampling import Method

type Ints = tuple[int, ...]
Padding = Pairs | Literal["same"]


@dataclass(frozen=True)
class Op:
    """Base of every operation."""


@dataclass(frozen=True, kw_only=True)
class Spatial(Op):
    """An operation on a feature map: (batch, channels, *space) or (batch, *space, channels)."""

    channels_last: bool = False


@dataclass(frozen=True)
class Conv(Spatial):
    """Cross-correlation over zero padding. Inputs: x, kernel (O, I/groups, *k), optional bias."""

    stride: Ints
    dilation: Ints
    padding: Padding
    groups: int = 1


@dataclass(frozen=True)
class ConvTranspose(Spatial):
    """Inputs: x, kernel (I, O/groups, *k), optional bias.

    `crop` cells leave each end of the full result. A negative amount adds zeros, before the bias.
    """

    stride: Ints
    dilation: Ints
    crop: Pairs
    groups: int = 1


@dataclass(frozen=True)
class Pool(Spatial):
    """A padded cell never wins a maximum, and counts in an average only with `count_padding`.

    `ceil` keeps a last, partial window. The cells that it lacks never count.
    """

    kind: Literal["max", "average"]
    kernel: Ints
    stride: Ints
    dilation: Ints
    padding: Padding
    ceil: bool = False
    count_padding: bool = False


@dataclass(frozen=True)
class AdaptivePool(Spatial):
    """Window i of o covers cells floor(i*n/o) up to ceil((i+1)*n/o)."""

    kind: Literal["max", "average"]
    size: Ints


@dataclass(frozen=True)
class Resize(Spatial):
    """Resample to `size`, or to floor(n * scale) while sampling by `scale` itself."""

    method: Method
    size: Ints | None = None
    scale: tuple[float, ...] | None = None
    align_corners: bool = False
    antialias: bool = False


@dataclass(frozen=True)
class PixelShuffle(Spatial):
    """Move channels into space, or back with `inverse`.

    The deep side holds its channels as (C, r, r), or as (r, r, C) with `blocks_first`.
    """

    factor: int
    inverse: bool = False
    blocks_first: bool = False


@dataclass(frozen=True)
class GroupNorm(Spatial):
    """Inputs: x, then gamma (C,) if `scale`, then beta (C,) if `shift`."""

    groups: int
    epsilon: float
    scale: bool = True
    shift: bool = True


@dataclass(frozen=True)
class BatchNorm(Op):
    """Inputs: x, gamma if `scale`, beta if `shift`, then mean and variance if `tracked`.

    `momentum` is the share of the new batch, as in PyTorch. With `forced`, the batch's own
    statistics are used at inference too; with `frozen`, the stored ones are used in training too.
    """

    axis: int
    epsilon: float
    momentum: float
    scale: bool = True
    shift: bool = True
    tracked: bool = True
    forced: bool = False
    frozen: bool = False


@dataclass(frozen=True)
class LayerNorm(Op):
    """Inputs: x, gamma if `scale`, beta if `shift`, both shaped like the ascending `axes`.

    With `rms`, the mean is not subtracted.
    """

    axes: Ints
    epsilon: float
    scale: bool = True
    shift: bool = True
    rms: bool = False


@dataclass(frozen=True)
class Linear(Op):
    """Acts on the last axis. Inputs: x, matrix (out, in), optional bias."""


@dataclass(frozen=True)
class Recurrent(Op):
    """One recurrent layer over (batch, time, features), forward or in both directions.

    Inputs: x, then for each direction the input matrix (gates*H, F), the state matrix
    (gates*H, H) and, with `bias`, a bias; then with `initial`, each direction's states (batch, H).
    Gates are (i, f, g, o) in an LSTM and (r, z, n) in a GRU. The bias is (gates*H,), except in a
    GRU with `reset_after`, where it is (2, gates*H): the input's, then the state's.
    Outputs: the sequence (batch, time, directions*H), then each direction's last states.
    A direction's states are h, and in an LSTM then c. Activations are names in `FUNCTIONS`.
    """

    cell: Literal["lstm", "gru", "simple"]
    bidirectional: bool = False
    bias: bool = True
    initial: bool = False
    activation: str = "tanh"
    gate_activation: str = "sigmoid"
    reset_after: bool = True

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def states(self) -> int:
        return 2 if self.cell == "lstm" else 1

    @property
    def weights(self) -> int:
        return 3 if self.bias else 2


@dataclass(frozen=True)
class Elementwise(Op):
    """A function in `FUNCTIONS`, on operands that broadcast. Each is a scalar or of full rank."""

    function: str
    parameters: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Cast(Op):
    dtype: str


@dataclass(frozen=True)
class Dropout(Op):
    """The identity at inference, unless `forced`. One draw serves all cells along `shared` axes."""

    rate: float
    kind: Literal["plain", "alpha", "gaussian", "noise"] = "plain"
    shared: Ints = ()
    forced: bool = False


@dataclass(frozen=True)
class Along(Op):
    """A function along one axis that keeps the shape."""

    function: Literal["softmax", "log_softmax", "cumsum"]
    axis: int


@dataclass(frozen=True)
class Reduce(Op):
    """`var` divides by the count, not by one less. `argmax` and `argmin` take one axis."""

    function: Literal["mean", "sum", "max", "min", "prod", "var", "logsumexp", "argmax", "argmin"]
    axes: Ints
    keepdims: bool = False


@dataclass(frozen=True)
class Einsum(Op):
    """One letter per axis, without ellipses. A letter has one size, or size 1."""

    terms: tuple[str, ...]
    result: str


@dataclass(frozen=True)
class Pad(Op):
    """`widths` has a pair for every axis, none negative. Modes are those of `numpy.pad`."""

    widths: Pairs
    mode: Literal["constant", "reflect", "symmetric", "edge", "wrap"] = "constant"
    value: float = 0.0


@dataclass(frozen=True)
class Slice(Op):
    """Python's (start, stop, step) for every axis."""

    bounds: tuple[tuple[int | None, int | None, int], ...]


@dataclass(frozen=True)
class Take(Op):
    """`numpy.take`. Inputs: x, indices."""

    axis: int


@dataclass(frozen=True)
class Roll(Op):
    shifts: Ints
    axes: Ints


@dataclass(frozen=True)
class Concat(Op):
    axis: int


@dataclass(frozen=True)
class Transpose(Op):
    order: Ints


@dataclass(frozen=True)
class Reshape(Op):
    """To the shape of the node's output."""


@dataclass(frozen=True)
class Expand(Op):
    """Repeat axes of size 1, to the shape of the node's output."""


@dataclass(frozen=True)
class Opaque(Op):
    """Something that no reader understood."""

    what: str
    why: str = "is not supported"


_PLAIN = """
    identity stop_gradient relu relu6 sigmoid tanh silu mish gelu gelu_tanh selu softplus softsign
    log_sigmoid hard_sigmoid hard_sigmoid_keras2 hard_swish tanh_shrink
    negative abs sign square sqrt rsqrt reciprocal exp expm1 log log1p erf sin cos atan
    floor ceil round logical_not
    add subtract multiply divide power maximum minimum floor_divide mod prelu
    equal not_equal less less_equal greater greater_equal logical_and logical_or where
"""

# The names of each elementwise function's parameters. A bound of `clip` may be None.
# `threshold` is `x if x > threshold else value`; `hard_sigmoid_keras2` is clip(0.2x + 0.5, 0, 1).
# `prelu` takes x and the slope; `where` takes the condition first.
FUNCTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_PLAIN.split(), ()),
    "leaky_relu": ("slope",),
    "elu": ("alpha",),
    "celu": ("alpha",),
    "clip": ("low", "high"),
    "threshold": ("threshold", "value"),
    "hard_shrink": ("threshold",),
    "soft_shrink": ("threshold",),
}

PREDICATES = frozenset(
    name for name in FUNCTIONS if name.startswith(("logical", "less", "greater")) or "equal" in name
)
