"""The arithmetic of sliding windows along one axis: sizes, padding and receptive fields."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from convtwin.layouts.errors import LayoutError

type Pair = tuple[int, int]
type Pairs = tuple[Pair, ...]
AxisPadding = int | Pair | Literal["valid", "same", "full"]


class Window(NamedTuple):
    """A convolution or pooling layer, seen along one axis."""

    kernel: int
    stride: int = 1
    padding: AxisPadding = 0
    dilation: int = 1


class ReceptiveField(NamedTuple):
    """Output cell i sees `size` input cells, from cell `offset + i * jump` on."""

    size: int
    jump: int
    offset: int


def extent(kernel: int, dilation: int = 1) -> int:
    """The number of cells that a dilated kernel spans.

    >>> extent(3, dilation=2)
    5
    """
    _require_positive(kernel=kernel, dilation=dilation)
    return (kernel - 1) * dilation + 1


def same_padding(size: int, kernel: int, stride: int = 1, dilation: int = 1) -> Pair:
    """The cells that Keras's `same` adds before and after. An odd cell goes after.

    >>> same_padding(7, 3, stride=2), same_padding(8, 3, stride=2)
    ((1, 1), (0, 1))
    """
    _require_positive(size=size, stride=stride)
    last_start = (size - 1) // stride * stride
    total = max(last_start + extent(kernel, dilation) - size, 0)
    return total // 2, total - total // 2


def explicit_padding(
    size: int, kernel: int, stride: int = 1, padding: AxisPadding = 0, dilation: int = 1
) -> Pair:
    """Any spelling of padding, as the cells before and after.

    >>> explicit_padding(8, 3, padding="full")
    (2, 2)
    """
    if not isinstance(padding, str):
        return _pair(padding)
    if padding == "valid":
        return 0, 0
    if padding == "same":
        return same_padding(size, kernel, stride, dilation)
    if padding == "full":
        return _pair(extent(kernel, dilation) - 1)
    raise LayoutError(f"Unknown padding {padding!r}: use 'valid', 'same', 'full' or numbers.")


def ceil_padding(kernel: int, stride: int, padding: Pair, dilation: int = 1) -> int:
    """The extra cells at the end with which floor mode counts as ceil mode does, at every size.

    >>> ceil_padding(3, 2, (1, 1))
    1
    """
    _require_positive(stride=stride)
    _, after = padding
    # The second bound is torch's rule that no window starts in the padding at the end.
    return max(min(stride - 1, extent(kernel, dilation) - 1 - after), 0)


def output_size(
    size: int,
    kernel: int,
    stride: int = 1,
    padding: AxisPadding = 0,
    dilation: int = 1,
    ceil: bool = False,
) -> int:
    """The number of windows of a convolution or pool. `ceil` is torch's `ceil_mode`.

    >>> output_size(224, 7, stride=2, padding=3)
    112
    """
    _require_positive(size=size, stride=stride)
    pair = explicit_padding(size, kernel, stride, padding, dilation)
    padded = size + sum(pair) + (ceil_padding(kernel, stride, pair, dilation) if ceil else 0)
    span = extent(kernel, dilation)
    if padded < span:
        raise LayoutError(
            f"A window of {span} cells (kernel {kernel}, dilation {dilation}) "
            f"does not fit an input of {size} padded by {pair}."
        )
    return (padded - span) // stride + 1


def transposed_crop(
    kernel: int,
    stride: int = 1,
    padding: AxisPadding = 0,
    dilation: int = 1,
    output_padding: int = 0,
) -> Pair:
    """The cells that leave each end of a full transposed convolution. Negative ones are added.

    Numbers mean what they mean in torch. With `same`, the output is `stride` times the input.

    >>> transposed_crop(3, 2, padding=1, output_padding=1), transposed_crop(3, 2, "same")
    ((1, 0), (0, 1))
    """
    # Undo the padding of a convolution whose input is a whole number of strides.
    before, after = explicit_padding(stride, kernel, stride, padding, dilation)
    if padding == "same":
        after = extent(kernel, dilation) - stride - before
    return before, after - output_padding


def transposed_output_size(
    size: int,
    kernel: int,
    stride: int = 1,
    padding: AxisPadding = 0,
    dilation: int = 1,
    output_padding: int = 0,
) -> int:
    """The size of a transposed convolution's output. A pair of `padding` is a crop.

    >>> transposed_output_size(8, 3, stride=2, padding=1, output_padding=1)
    16
    """
    _require_positive(size=size, stride=stride)
    full = (size - 1) * stride + extent(kernel, dilation)
    crop = transposed_crop(kernel, stride, padding, dilation, output_padding)
    if sum(crop) >= full:
        raise LayoutError(f"Cropping {crop} leaves nothing of a result of {full} cells.")
    return full - sum(crop)


def adaptive_windows(size: int, output: int) -> list[Pair]:
    """The (start, stop) of each window of an adaptive pool.

    >>> adaptive_windows(10, 4)
    [(0, 3), (2, 5), (5, 8), (7, 10)]
    """
    _require_positive(size=size, output=output)
    return [(i * size // output, -(-(i + 1) * size // output)) for i in range(output)]


def receptive_field(layers: Iterable[Window], size: int | None = None) -> ReceptiveField:
    """What one output cell of a stack of layers sees of the input.

    The input's `size` is needed only for `same` padding with a stride.

    >>> receptive_field([Window(7, stride=2, padding=3), Window(3, stride=2, padding=1)])
    ReceptiveField(size=11, jump=4, offset=-5)
    """
    seen, jump, offset = 1, 1, 0
    for kernel, stride, padding, dilation in layers:
        _require_positive(stride=stride)
        if size is None and padding == "same" and stride > 1:
            raise LayoutError(f"'same' with stride {stride} depends on the input: pass its `size`.")
        before, _ = explicit_padding(size or 1, kernel, stride, padding, dilation)
        seen += (extent(kernel, dilation) - 1) * jump
        offset -= before * jump
        jump *= stride
        if size is not None:
            size = output_size(size, kernel, stride, padding, dilation)
    return ReceptiveField(seen, jump, offset)


def _pair(padding: int | Pair) -> Pair:
    before, after = padding if isinstance(padding, Iterable) else (padding, padding)
    return before, after


def _require_positive(**values: int) -> None:
    for name, value in values.items():
        if value < 1:
            raise LayoutError(f"The {name} must be at least 1, not {value}.")
