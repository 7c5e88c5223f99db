"""Every setting of the interactive page, worked out in advance. Its script only draws them."""

from itertools import product
from typing import Any

from convtwin.layouts import geometry
from convtwin.layouts.errors import LayoutError
from convtwin.layouts.geometry import AxisPadding

SIZES = range(3, 11)
KERNELS = range(1, 6)
STRIDES = range(1, 4)
PADDINGS: dict[str, tuple[AxisPadding, ...]] = {
    "torch": (0, 1, 2, 3, 4, "same"),
    "keras": ("valid", "same"),
}


def settings() -> dict[str, dict[str, Any]]:
    """By "framework size kernel stride padding": where the windows lie, or why there are none."""
    return {
        " ".join(map(str, (framework, *setting))): _windows(framework, *setting)
        for framework, paddings in PADDINGS.items()
        for setting in product(SIZES, KERNELS, STRIDES, paddings)
    }


def _windows(
    framework: str, size: int, kernel: int, stride: int, padding: AxisPadding
) -> dict[str, Any]:
    if framework == "torch" and padding == "same" and stride > 1:
        return {"refusal": 'PyTorch refuses padding="same" with a stride.'}
    window = geometry.Window(kernel, stride, padding)
    try:
        field = geometry.receptive_field([window], size)
    except LayoutError:
        return {"refusal": "The kernel is larger than the padded input."}
    starts = (field.offset + i * field.jump for i in range(geometry.output_size(size, *window)))
    return {
        "padding": geometry.explicit_padding(size, *window),
        "windows": [list(range(start, start + field.size)) for start in starts],
    }
