"""Classic edge kernels, as rows of weights that slide over the image unflipped."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

Direction = Literal["vertical", "horizontal", "both"]

_VERTICAL = np.array([[1, 0, -1], [1, 0, -1], [1, 0, -1]], dtype=np.float32)

EDGE_KERNELS: dict[Direction, NDArray[np.float32]] = {
    "vertical": _VERTICAL,
    "horizontal": _VERTICAL.T,
    "both": _VERTICAL + _VERTICAL.T,
}
