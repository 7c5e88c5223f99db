"""Write weights so that they can all be taken back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from convtwin.layouts.graph.core import Weight
from convtwin.layouts.pairing.anchors import variables


@contextmanager
def undone_on_error(in_place: bool) -> Iterator[Callable[[Weight, np.ndarray], None]]:
    """Gives a function that writes a weight. `in_place` writes change what was read before."""
    old: dict[Weight, np.ndarray] = {}

    def write(weight: Weight, array: np.ndarray) -> None:
        for variable in variables(weight):
            if variable not in old:
                old[variable] = variable.read().copy() if in_place else variable.read()
        assert weight.write
        weight.write(np.asarray(array, weight.dtype))

    try:
        yield write
    except BaseException:
        for variable, array in old.items():
            assert variable.write
            variable.write(array)
        raise
