"""Read arrays in .npy and .npz files, and change their layout. Nothing is ever unpickled."""

import math
import operator
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from convtwin.files.outputs import writing
from convtwin.layouts.arrays import axis_order, convert
from convtwin.layouts.errors import ConvtwinError, LayoutError
from convtwin.layouts.tiling import Tile, tile_size, tiles, transposed_copy

BLOCK_BYTES = 2**24
type Shape = tuple[int, ...]
type Header = tuple[Shape, bool, np.dtype[Any]]  # the flag is for Fortran's order


@dataclass(frozen=True)
class Change:
    """What became of one array. `after` is None for one that was kept as it is."""

    name: str
    dtype: np.dtype[Any]
    before: Shape
    after: Shape | None


def map_numbers(path: Path) -> np.ndarray:
    """Mapped, since it may be a whole data set of which a few samples will be used."""
    with _reading(path), path.open("rb") as file:
        shape, _, dtype = _plain_header(file)
        if dtype.kind not in "biuf" or not shape or 0 in shape:
            raise ValueError(f"an input needs real numbers, and it holds {dtype} of shape {shape}")
        return np.load(path, mmap_mode="r")


def convert_file(path: Path, output: Path, source: str, target: str) -> list[Change]:
    """A .npy file is streamed in blocks; a .npz file is held one array at a time."""
    with _reading(path), path.open("rb") as file:
        suffix = ".npz" if file.read(2) == b"PK" else ".npy"
        file.seek(0)
        if output.suffix.lower() != suffix:
            raise ConvtwinError(f"{path} is a {suffix} file, so {output} must end in {suffix}.")
        with writing(output) as draft, draft.open("wb") as result:
            if suffix == ".npz":
                return list(_convert_archive(file, result, source, target))
            return [_stream(file, result, source, target)]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Put the file's name to whatever is wrong with it."""
    try:
        yield
    except OSError as error:
        raise ConvtwinError(f"Cannot read {path}: {error.strerror or error}.") from error
    except LayoutError as error:
        raise LayoutError(f"{path}: {error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ConvtwinError(f"Cannot read {path}: it is cut short or damaged ({error}).") from error
    except ValueError as error:
        raise ConvtwinError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error


def _header(file: IO[bytes], size: int) -> Header:
    """Of a .npy file of `size` bytes."""
    try:
        old = npy.read_magic(file) == (1, 0)
        header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    except ValueError, SyntaxError, TokenError:
        raise ValueError("it is not a NumPy array file" if size else "it is empty") from None
    shape, _, dtype = header
    needed = file.tell() + math.prod(shape) * dtype.itemsize
    if size < needed and not dtype.hasobject:
        raise ValueError(f"it is cut short: it has {size:,} of {needed:,} bytes")
    return header


def _plain_header(file: IO[bytes]) -> Header:
    shape, fortran, dtype = _header(file, Path(file.name).stat().st_size)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which could run code")
    return shape, fortran, dtype


def _convert_archive(
    file: IO[bytes], result: IO[bytes], source: str, target: str
) -> Iterator[Change]:
    converted, shapes = False, []
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(result, "w") as new:
        for member in old.infolist():
            new.compression = member.compress_type
            with old.open(member) as data, new.open(member.filename, "w", force_zip64=True) as copy:
                if not member.filename.endswith(".npy"):
                    shutil.copyfileobj(data, copy)
                    continue
                shape, _, dtype = _header(data, member.file_size)
                data.seek(0)
                name, after = member.filename.removesuffix(".npy"), None
                if len(shape) == len(source) and not dtype.hasobject:
                    array = convert(npy.read_array(data), source, target)
                    npy.write_array(copy, array)
                    converted, after = True, array.shape
                else:
                    shutil.copyfileobj(data, copy)
                shapes.append(f"{name} {shape}")
                yield Change(name, dtype, shape, after)
    if not converted:
        held = ", ".join(shapes) or "none"
        raise LayoutError(f"No array has the {len(source)} axes of {source}. It holds {held}.")


def _stream(file: IO[bytes], result: IO[bytes], source: str, target: str) -> Change:
    shape, fortran, dtype = _plain_header(file)
    if not str(dtype).isascii():  # NumPy's public header functions would garble them
        raise ValueError("its field names are not ASCII. Save it with np.savez, which keeps them")
    order = axis_order(shape, source, target)
    after = tuple(shape[axis] for axis in order)
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": after}
    npy.write_array_header_1_0(result, header)
    if math.prod(shape) * dtype.itemsize:
        # Fortran's order is C's with the axes reversed.
        stored = shape[::-1] if fortran else shape
        moves = [len(shape) - 1 - axis for axis in order] if fortran else order
        _transpose_in_blocks(file, result, stored, moves, dtype)
    return Change("", dtype, shape, after)


def _transpose_in_blocks(
    file: IO[bytes], result: IO[bytes], shape: Shape, order: Sequence[int], dtype: np.dtype[Any]
) -> None:
    """By plain reads and writes: a memory map counts against a limit on address space."""
    read_from, write_from = file.tell(), result.tell()
    moved = operator.itemgetter(*order)
    for tile in tiles(shape, tile_size(shape, order, BLOCK_BYTES // dtype.itemsize)):
        block = np.empty([part.stop - part.start for part in tile], dtype)
        for offset, run in _runs(block, tile, shape):
            file.seek(read_from + offset)
            file.readinto(run)  # type: ignore[attr-defined]
        block = transposed_copy(block, order)
        for offset, run in _runs(block, moved(tile), moved(shape)):
            result.seek(write_from + offset)
            result.write(run)


def _runs(block: np.ndarray, tile: Tile, whole: Shape) -> Iterator[tuple[int, memoryview]]:
    """The block's bytes as the pieces that lie unbroken in the whole array, with their offsets."""
    broken = max((axis for axis, n in enumerate(whole) if block.shape[axis] < n), default=0)
    strides = [math.prod(whole[axis + 1 :]) * block.itemsize for axis in range(len(whole))]
    starts = np.indices(block.shape[:broken] + (1,) * (block.ndim - broken)).reshape(block.ndim, -1)
    offsets = (starts.T + [part.start for part in tile]) @ strides
    rows = block.reshape(len(offsets), -1).view(np.uint8)
    return zip(offsets.tolist(), (row.data for row in rows), strict=True)
