"""Ten public checkpoints load, port, agree with their source and keep their accuracy."""

import gzip

import keras
import numpy as np
import pytest
import torch

import convtwin
from support import checkpoint_models as models


def assert_agree(outputs, expected):
    for output, wanted in zip(*map(keras.tree.flatten, (outputs, expected)), strict=True):
        output, wanted = np.asarray(output), np.asarray(wanted)
        np.testing.assert_allclose(output, wanted, atol=1e-4 * np.abs(wanted).max())


def channels_first(x):
    return torch.from_numpy(np.moveaxis(x, -1, 1).copy())


def noise(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")


def correct(scores, labels):
    return int((np.asarray(scores).argmax(1) == labels).sum())


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def cifar(shared):
    with np.load(shared / "data/cifar10_5k.npz") as data:
        return data["x_test"].astype("float32"), data["y_test"].ravel()


def to_keras(shared, name, kind, x, **options):
    module = convtwin.load(shared / "checkpoints" / name, into=kind()).eval()
    return module, convtwin.to_keras(module, channels_first(x), **options)


@pytest.mark.parametrize(
    "name", ["mini_xception.hdf5", "mlperf_mobilenet_vww.h5", "mlperf_wakeword.h5"]
)
def test_keras_files(shared, name):
    model = convtwin.load(shared / "checkpoints" / name)
    x = noise(2, *model.input_shape[1:])
    assert_agree(convtwin.to_torch(model)(channels_first(x)), model(x))


def test_resnet8_keeps_its_accuracy(shared, cifar):
    model = convtwin.load(shared / "checkpoints/mlperf_resnet8.h5")
    scores = convtwin.to_torch(model)(channels_first(cifar[0]))
    assert_agree(scores[:8], model(cifar[0][:8]))
    assert correct(scores, cifar[1]) == 881


def test_resnet20_keeps_its_accuracy(shared, cifar):
    x = ((cifar[0] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).astype("float32")
    module, port = to_keras(shared, "resnet20_cifar.th", models.ResNet20, x[:1])
    scores = port.predict(x, batch_size=100, verbose=0)
    assert_agree(scores[:8], module(channels_first(x[:8])))
    assert correct(scores, cifar[1]) == 915


def test_digits_keep_their_accuracy(shared):
    raw = shared / "data/MNIST/raw"
    images, labels = (
        np.frombuffer(gzip.decompress((raw / f"t10k-{name}-ubyte.gz").read_bytes()), "u1")
        for name in ("images-idx3", "labels-idx1")
    )
    x = images[16:].reshape(-1, 28, 28, 1)[:1000] / np.float32(255)
    module, port = to_keras(shared, "mnist_plain.pt", models.Digits, x[:1])
    scores = port(x)
    assert_agree(scores, module(channels_first(x)))
    assert correct(scores, labels[8:1008]) == 986


@pytest.mark.parametrize(
    ("name", "kind", "size"),
    [
        ("mtcnn_rnet.pt", models.RNet, 24),
        ("mtcnn_onet.pt", models.ONet, 48),
        ("blazeface.pth", models.BlazeFace, 128),
    ],
)
def test_face_detectors(shared, name, kind, size):
    x = noise(3, size, size, 3)
    module, port = to_keras(shared, name, kind, x[:1])
    assert_agree(port(x), module(channels_first(x)))


def test_pnet_at_any_size(shared):
    module, port = to_keras(shared, "mtcnn_pnet.pt", models.PNet, noise(1, 20, 20, 3), dynamic=True)
    for size in [(12, 12), (13, 12), (14, 15), (31, 47), (101, 64)]:
        x = noise(2, *size, 3)
        assert_agree(port(x), [y.permute(0, 2, 3, 1) for y in module(channels_first(x))])
