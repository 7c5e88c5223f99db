import gzip
import pickle
import struct
import tarfile
import urllib.request
from fractions import Fraction
from urllib.error import URLError

import numpy as np
import pytest
import torchvision

from convtwin import ConvtwinError
from convtwin.models.archives import CIFAR10_ARCHIVE, MNIST_FILES
from convtwin.models.datasets import CIFAR10, MNIST
from convtwin.models.sources import load


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and no network."""

    def refuse(*arguments, **options):
        raise URLError("no route")

    monkeypatch.setattr(urllib.request, "urlopen", refuse)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "convtwin"


def sample(*shape):
    random = np.random.default_rng(0)
    arrays = {}
    for part, count in [("train", 10), ("test", 3)]:
        arrays[f"x_{part}"] = random.integers(256, size=(count, *shape), dtype=np.uint8)
        arrays[f"y_{part}"] = random.integers(10, size=count, dtype=np.uint8)
    return arrays


DIGITS, PHOTOS = sample(28, 28), sample(32, 32, 3)


def assert_loaded(data_set, path, arrays):
    for part, images in zip(["train", "test"], load(data_set, path), strict=True):
        pixels = arrays[f"x_{part}"].reshape(-1, *data_set.shape) / 255
        assert (images.nhwc.dtype, images.labels.dtype) == (np.float32, np.int64)
        expected = (pixels - data_set.mean) / data_set.deviation
        np.testing.assert_allclose(images.nhwc, expected, atol=1e-6)
        np.testing.assert_allclose(data_set.pixels(images.nhwc), pixels, atol=1e-6)
        assert images.labels.tolist() == arrays[f"y_{part}"].tolist()


def write_mnist(root, suffix=".gz"):
    folder = root / "MNIST" / "raw"
    folder.mkdir(parents=True, exist_ok=True)
    for key, name in MNIST_FILES.items():
        array = DIGITS[key]
        content = (
            struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
        )
        (folder / f"{name}{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    return folder


def as_python_2(batch):
    """The published batches name NumPy's old module, and give a dtype's flags as 0 and 1."""
    rows = batch["data"]
    return b"".join(
        [
            b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n",
            b"K\x00\x85U\x01b\x87R(K\x01" + struct.pack("<cHcH", b"M", len(rows), b"M", 3072),
            b"\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN",
            b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T" + struct.pack("<I", rows.size),
            rows.tobytes() + b"tbU\x06labels](",
            *(b"K" + bytes([label]) for label in batch["labels"]),
            b"eu.",
        ]
    )


def write_cifar10(root, dumps=as_python_2):
    folder = root / "cifar-10-batches-py"
    folder.mkdir(parents=True)
    parts = {f"data_batch_{n + 1}": ("train", slice(2 * n, 2 * n + 2)) for n in range(5)}
    for name, (part, chosen) in {**parts, "test_batch": ("test", slice(None))}.items():
        rows = PHOTOS[f"x_{part}"][chosen].transpose(0, 3, 1, 2).reshape(-1, 3072)
        batch = {"data": rows, "labels": PHOTOS[f"y_{part}"][chosen].tolist()}
        (folder / name).write_bytes(dumps(batch))
    return folder


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("below", ["", "MNIST", "MNIST/raw"])
def test_a_torchvision_root_is_only_read(tmp_path, suffix, below):
    write_mnist(tmp_path, suffix)
    before = set(tmp_path.rglob("*"))
    assert_loaded(MNIST, tmp_path / below, DIGITS)
    assert set(tmp_path.rglob("*")) == before


def test_the_images_are_those_that_torchvision_gives(tmp_path):
    write_mnist(tmp_path, "")
    image, label = torchvision.datasets.MNIST(tmp_path, train=False)[1]
    expected = (torchvision.transforms.ToTensor()(image) - 0.1307) / 0.3081
    _, test = load(MNIST, tmp_path)
    np.testing.assert_allclose(test.nchw[1], expected.numpy(), atol=1e-6)
    assert test.labels[1] == label


def test_the_published_mnist(shared):
    train, test = load(MNIST, shared / "data")
    assert (len(train), len(test)) == (60_000, 10_000)
    assert (train.nhwc.mean(), train.nhwc.std()) == pytest.approx((0, 1), abs=1e-3)


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
def test_cifar10_unpacked(tmp_path, protocol):
    dumps = as_python_2 if protocol is None else lambda batch: pickle.dumps(batch, protocol)
    folder = write_cifar10(tmp_path, dumps)
    assert_loaded(CIFAR10, tmp_path, PHOTOS)
    assert_loaded(CIFAR10, folder, PHOTOS)


@pytest.mark.parametrize("below", ["", CIFAR10_ARCHIVE])
def test_cifar10_in_its_archive(tmp_path, below):
    folder = write_cifar10(tmp_path / "elsewhere")
    with tarfile.open(tmp_path / CIFAR10_ARCHIVE, "w:gz") as archive:
        archive.add(folder, folder.name)
    assert_loaded(CIFAR10, tmp_path / below, PHOTOS)
    assert not (tmp_path / folder.name).exists()


def test_a_batch_may_hold_nothing_but_arrays(tmp_path):
    write_cifar10(tmp_path, lambda batch: pickle.dumps({**batch, "extra": Fraction(1, 2)}))
    with pytest.raises(ConvtwinError, match=r"asks for fractions\.Fraction"):
        load(CIFAR10, tmp_path)


def saved(folder, arrays, x=np.asarray, y=np.asarray):
    path = folder / "data.npz"
    np.savez(path, **{key: (x if key[0] in "xX" else y)(array) for key, array in arrays.items()})
    return path


IMAGE_FORMS = {
    "as they are": np.asarray,
    "channels last": lambda x: x.reshape(*x.shape[:3], -1),
    "channels first": lambda x: np.moveaxis(x.reshape(*x.shape[:3], -1), -1, 1),
    "fractions": lambda x: x / 255,
    "whole floats": np.float32,
    "long integers": np.int64,
}


@pytest.mark.parametrize("form", IMAGE_FORMS)
@pytest.mark.parametrize(("data_set", "arrays"), [(MNIST, DIGITS), (CIFAR10, PHOTOS)])
def test_forms_of_images(tmp_path, data_set, arrays, form):
    assert_loaded(data_set, saved(tmp_path, arrays, x=IMAGE_FORMS[form]), arrays)


@pytest.mark.parametrize("form", [np.float64, lambda y: y[:, None], lambda y: np.eye(10)[y]])
def test_forms_of_labels(tmp_path, form):
    assert_loaded(MNIST, saved(tmp_path, DIGITS, y=form), DIGITS)


def test_flat_digits_under_capital_names(tmp_path):
    arrays = {key.capitalize(): array for key, array in DIGITS.items()}
    assert_loaded(MNIST, saved(tmp_path, arrays, x=lambda x: x.reshape(-1, 784)), DIGITS)


@pytest.mark.parametrize(
    ("key", "array", "message"),
    [
        (
            "x_train",
            PHOTOS["x_train"],
            r"x_train has shape \(10, 32, 32, 3\), not \(N, 28, 28, 1\)",
        ),
        ("x_train", DIGITS["x_train"] / 127 - 1, "runs from -1 to 1.008.*not yet normalised"),
        ("x_train", DIGITS["x_train"] / 100, "runs from 0 to 2.55"),
        ("x_test", np.full((3, 28, 28), np.nan), "x_test runs from nan"),
        ("x_test", np.zeros((0, 28, 28)), "x_test is empty"),
        ("y_test", [1, 2], "x_test has 3 images, but y_test has 2 labels"),
        ("y_test", [1, 2, 10], "y_test holds 10, but the classes are 0 to 9"),
        ("y_test", [1, 2, 0.5], "y_test holds 0.5"),
        ("y_test", np.ones((3, 10)), "not one-hot"),
        ("y_test", np.ones((3, 4)), r"y_test has shape \(3, 4\)"),
        ("y_test", ["a", "b", "c"], "not numbers"),
        ("y_test", [1, 2, None], "Object arrays cannot be loaded"),
    ],
)
def test_an_array_that_does_not_fit_is_named(tmp_path, key, array, message):
    with pytest.raises(ConvtwinError, match=message):
        load(MNIST, saved(tmp_path, DIGITS | {key: array}))


def test_missing_arrays_are_named(tmp_path):
    with pytest.raises(ConvtwinError, match="lacks x_train, y_train, x_test, y_test, and has x"):
        load(MNIST, saved(tmp_path, {"x": [1]}))


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "no such file"), ("", "found no train-images"), ("one.npy", "neither a folder")],
)
def test_a_wrong_path_says_what_is_wanted(tmp_path, name, message):
    np.save(tmp_path / "one.npy", DIGITS["x_test"])
    with pytest.raises(ConvtwinError, match=f"(?s){message}.*x_train.*t10k-labels-idx1-ubyte.gz"):
        load(MNIST, tmp_path / name)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("size", [0, 6, 100])
def test_a_file_cut_short_is_named(tmp_path, suffix, size):
    file = write_mnist(tmp_path, suffix) / f"t10k-images-idx3-ubyte{suffix}"
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(ConvtwinError, match=f"Cannot read MNIST from .*: {file.name}"):
        load(MNIST, tmp_path)


@pytest.mark.parametrize(
    ("data_set", "file"),
    [(MNIST, "MNIST/raw/t10k-labels-idx1-ubyte.gz"), (CIFAR10, CIFAR10_ARCHIVE)],
)
def test_a_failed_download_says_where_to_put_the_files(cache, data_set, file):
    with pytest.raises(ConvtwinError, match=r"(?s)Cannot download.*no route.*--data") as failure:
        load(data_set)
    assert str(cache / file) in str(failure.value)


def test_files_put_there_are_used(cache):
    write_mnist(cache)
    assert_loaded(MNIST, None, DIGITS)


def test_a_download_mends_an_interrupted_one(cache, monkeypatch):
    (write_mnist(cache) / "train-images-idx3-ubyte.gz").write_bytes(b"\x1f\x8b")
    monkeypatch.setattr(torchvision.datasets.MNIST, "download", lambda _: write_mnist(cache, ""))
    assert_loaded(MNIST, None, DIGITS)
