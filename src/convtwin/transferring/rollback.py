"""Write weights so that they can all be taken back."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

import numpy as np

from convtwin.layouts.graph.core import Weight
from convtwin.layouts.pairing.anchors import variables

_BYTES_IN_MEMORY = 2**27


class _Backup:
    """Old weights are seldom read again, so those of a large model wait in a nameless file."""

    def __init__(self, closing: ExitStack, in_place: bool) -> None:
        self._closing, self._in_place = closing, in_place
        self._readers: dict[Weight, Callable[[], np.ndarray]] = {}
        self._room = _BYTES_IN_MEMORY
        self._file: BinaryIO | None = None

    def keep(self, variable: Weight) -> None:
        if variable in self._readers:
            return
        array = variable.read()
        if array.nbytes > self._room:
            with suppress(OSError):  # without room on a disk, memory serves
                self._readers[variable] = self._filed(array)
                return
        self._room -= array.nbytes
        kept = array.copy() if self._in_place else array
        self._readers[variable] = lambda: kept

    def _filed(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        file = self._file or self._closing.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        self._file = file
        start, dtype, shape, size = file.tell(), array.dtype, array.shape, array.size
        np.ascontiguousarray(array).tofile(file)

        def read() -> np.ndarray:
            file.seek(start)
            return np.fromfile(file, dtype, size).reshape(shape)

        return read

    def restore(self) -> None:
        for variable, read in self._readers.items():
            assert variable.write
            variable.write(read())


@contextmanager
def undone_on_error(in_place: bool) -> Iterator[Callable[[Weight, np.ndarray], None]]:
    """Gives a function that writes a weight. `in_place` writes change what was read before."""

    def write(weight: Weight, array: np.ndarray) -> None:
        for variable in variables(weight):
            backup.keep(variable)
        assert weight.write
        weight.write(np.asarray(array, weight.dtype))

    with ExitStack() as closing:
        backup = _Backup(closing, in_place)
        try:
            yield write
        except BaseException:
            backup.restore()
            raise
