import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from convtwin.files import arrays
from support.command_line import refused, run

TO_NCHW = "--from NHWC --to NCHW"
IMAGES = np.arange(2 * 5 * 4 * 3, dtype=np.float32).reshape(2, 5, 4, 3)
DTYPES = ["u1", "bool", "<f2", ">f8", "c16", "U3", "M8[s]", [("a", "u1"), ("b", ">i4")]]


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    shape=st.tuples(*[st.integers(0, 7)] * 4),
    target=st.permutations("NHWC").map("".join),
    dtype=st.sampled_from(DTYPES),
    order=st.sampled_from("CF"),
    block=st.integers(1, 2000),
)
def test_any_array_in_blocks_of_any_size(here, monkeypatch, shape, target, dtype, order, block):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", block)
    array = np.random.default_rng(0).integers(0, 200, shape).astype(dtype, order=order)
    np.save("in.npy", array)
    arrays.convert_file(here / "in.npy", here / "out.npy", "NHWC", target)
    result = np.load("out.npy")
    assert result.flags.c_contiguous
    expected = array.transpose(["NHWC".index(axis) for axis in target])
    np.testing.assert_array_equal(result, expected, strict=True)


def test_in_place_needs_force(here):
    with open("данные 1.NPY", "wb") as file:
        np.save(file, IMAGES)
    line = "layout 'данные 1.NPY' 'данные 1.NPY' --from nhwc --to nchw"
    assert "--force" in refused(line, here)
    assert "(2, 5, 4, 3) NHWC -> (2, 3, 5, 4) NCHW" in run(f"{line} --force").stdout
    np.testing.assert_array_equal(np.load("данные 1.NPY"), IMAGES.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_keeps_and_names_its_other_arrays(here, save):
    save("in.npz", x=IMAGES, labels=np.arange(2), notes=np.array({"a": 1}))
    printed = run(f"layout in.npz new/out.npz {TO_NCHW}").stdout
    assert "labels: int64 (2,) is kept" in printed
    with np.load("new/out.npz", allow_pickle=True) as result, zipfile.ZipFile("in.npz") as old:
        np.testing.assert_array_equal(result["x"], IMAGES.transpose(0, 3, 1, 2))
        assert (result["labels"].tolist(), result["notes"].item()) == ([0, 1], {"a": 1})
        assert result.zip.infolist()[0].compress_type == old.infolist()[0].compress_type


def saved(save, array):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        (".npy", b"", "empty"),
        (".npy", b"<!DOCTYPE html>", "not a NumPy"),
        (".npy", saved(np.save, IMAGES)[:-9], "cut short"),
        (".npy", saved(np.save, IMAGES[0]), "4 axes, not 3"),
        (".npy", saved(np.save, IMAGES.astype(object)), "pickled"),
        (".npy", saved(np.savez, IMAGES), "must end in .npz"),
        (".npz", saved(np.savez, IMAGES)[:-30], "cut short"),
        (".npz", saved(np.savez, IMAGES[0]), "arr_0 (5, 4, 3)"),
    ],
    ids=range(8),
)
def test_bad_files(here, suffix, content, cause):
    (here / f"in{suffix}").write_bytes(content)
    message = refused(f"layout in{suffix} new/out{suffix} {TO_NCHW}", here)
    assert f"in{suffix}" in message
    assert cause in message


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_field_names_are_never_garbled(here):
    array = np.zeros((2, 5, 4, 3), [("яркость", "u1")])
    np.save("in.npy", array)
    assert "np.savez" in refused(f"layout in.npy out.npy {TO_NCHW}", here)
    np.savez("in.npz", x=array)
    run(f"layout in.npz out.npz {TO_NCHW}")
    with np.load("out.npz") as result:
        assert result["x"].dtype == array.dtype


def test_bad_places(here):
    np.save("in.npy", IMAGES)
    (here / "folder.npy").mkdir()
    assert "gone.npy: No such file" in refused(f"layout gone.npy out.npy {TO_NCHW}", here)
    assert "not a plain file" in refused(f"layout in.npy folder.npy {TO_NCHW} -f", here)
    assert "Not a directory" in refused(f"layout in.npy in.npy/out.npy {TO_NCHW}", here)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the address space from /proc")
@pytest.mark.parametrize("fortran", [False, True])
def test_a_file_larger_than_memory_and_no_framework(here, fortran):
    shape, room = (2, 4096, 4096, 8), 160 * 2**20
    big = np.lib.format.open_memmap("in.npy", "w+", np.uint8, shape, fortran)
    big[1, 4000, 17, 5] = 9
    big.flush()
    assert big.nbytes > room
    code = f"""
import resource, sys
import convtwin.files.arrays
from convtwin.cli import main
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + {room}, used + {room}))
try:
    main()
finally:
    assert not {{"torch", "keras", "tensorflow", "scipy"}} & set(sys.modules)
"""
    command = [sys.executable, "-c", code, "layout", "in.npy", "out.npy", *TO_NCHW.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    out = np.load("out.npy", mmap_mode="r")
    assert (out.shape, out[1, 5, 4000, 17], np.count_nonzero(out)) == ((2, 8, 4096, 4096), 9, 1)
    (here / "out.npy").unlink()
