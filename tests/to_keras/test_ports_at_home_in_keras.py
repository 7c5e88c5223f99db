"""Whole torchvision models: one of each family ports, and ports work with Keras's own tools."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
import torchvision
from torch import nn

import convtwin
from benchmarks.zoo.torch_side import randomise
from benchmarks.zoo.zoos import try_torch
from support.torch_models import noise
from support.torch_parity import assert_close, count_transposes

models = torchvision.models
EVERY_LAYER = 1e-4  # rounding, summed over a whole network
_MAXVIT = {"stem_channels": 8, "partition_size": 2, "head_dim": 4, "stochastic_depth_prob": 0.1}
_SWIN = {"patch_size": [4, 4], "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 4]}


def _efficientnet():
    module = models.efficientnet
    blocks = [module.FusedMBConvConfig(4, 3, 2, 8, 8, 2), module.MBConvConfig(4, 5, 2, 8, 16, 2)]
    return module.EfficientNet(blocks, 0.2)


def _regnet():
    blocks = models.regnet.BlockParams([1, 2], [8, 16], [4, 4], [1.0, 1.0], [2, 2], 0.25)
    return models.RegNet(blocks)


def _resnet(**options):
    return models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], width_per_group=4, **options)


def _vgg():
    with torch.device("meta"):  # its own head has 120 million weights
        model = models.VGG(nn.Identity())
    model.features = models.vgg.make_layers([8, "M", 4, "M"], batch_norm=True)
    model.classifier = nn.Sequential(nn.Dropout(), nn.Linear(4 * 7 * 7, 10))
    return model


def _segmenter(kind, head):
    backbone = _resnet(replace_stride_with_dilation=[False, True, True])
    features = models._utils.IntermediateLayerGetter(backbone, {"layer2": "out"})
    return kind(features, head(512, 3))


# Each family's own classes, as shallow and narrow as they allow, and an input size.
FAMILIES = {
    "alexnet": (models.alexnet, 64),
    "convnext": (lambda: models.ConvNeXt([models.convnext.CNBlockConfig(8, 16, 2)], 0.1), 32),
    "densenet": (lambda: models.DenseNet(4, (2, 3), 8), 32),
    "efficientnet": (_efficientnet, 32),
    "googlenet": (lambda: models.GoogLeNet(10, False, True, False), 64),
    "inception": (lambda: models.Inception3(10, False, True, init_weights=False), 75),
    "maxvit": (
        lambda: models.MaxVit((32, 32), block_channels=[8], block_layers=[2], **_MAXVIT),
        32,
    ),
    "mnasnet": (models.mnasnet0_5, 64),
    "mobilenet": (models.mobilenet_v3_small, 64),
    "regnet": (_regnet, 32),
    "resnext": (lambda: _resnet(groups=2), 64),
    "shufflenet": (lambda: models.ShuffleNetV2([2, 1, 1], [8, 16, 16, 16, 32]), 64),
    "squeezenet": (models.squeezenet1_1, 48),
    "swin": (lambda: models.SwinTransformer(window_size=[3, 3], **_SWIN), 32),
    "vgg": (_vgg, 16),
    "vit": (lambda: models.VisionTransformer(16, 4, 2, 2, 8, 16), 16),
    "deeplab": (
        lambda: _segmenter(
            models.segmentation.DeepLabV3, models.segmentation.deeplabv3.DeepLabHead
        ),
        32,
    ),
    "fcn": (lambda: _segmenter(models.segmentation.FCN, models.segmentation.fcn.FCNHead), 32),
}
WITH_TRANSPOSES = {"maxvit", "shufflenet", "swin", "vit"}


@pytest.mark.parametrize("family", FAMILIES)
def test_family_converts(family):
    make, size = FAMILIES[family]
    result = try_torch(make(), (size, size, 3))
    assert (result.status, result.detail) == ("converted", "")
    assert family in WITH_TRANSPOSES or result.transposes == 0


@pytest.fixture(scope="module")
def ports():
    """Each port with an input, and its module's output for that."""
    x, found = noise(4, 3, 48, 48), {}
    blocks = [[1, 8, 1, 1], [4, 8, 2, 2]]
    for name, module in (
        ("resnet", _resnet(num_classes=5)),
        ("mobilenet", models.MobileNetV2(5, 1.0, blocks)),
    ):
        port = convtwin.to_keras(randomise(module, x), x[:1])
        assert count_transposes(port) == 0
        found[name] = port, x.movedim(1, -1).contiguous().numpy(), module(x).detach().numpy()
    return found


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")
@pytest.mark.parametrize("name", ["resnet", "mobilenet"])
def test_saved_model_and_tflite_with_built_in_operations(ports, name, tmp_path):
    port, x, expected = ports[name]
    port.export(tmp_path, verbose=False)
    saved = tf.saved_model.load(tmp_path)
    assert_close(saved.serve(x), expected, EVERY_LAYER)

    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    interpreter = tf.lite.Interpreter(model_content=converter.convert())
    assert "TRANSPOSE" not in {step["op_name"] for step in interpreter._get_ops_details()}
    (actual,) = interpreter.get_signature_runner()(x=x).values()
    assert_close(actual, expected, EVERY_LAYER)


def test_fit_moves_the_weights_and_lowers_the_loss(ports):
    original, x, _ = ports["mobilenet"]
    port = keras.models.clone_model(original)
    port.set_weights(original.get_weights())
    port.compile(
        keras.optimizers.SGD(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    losses = port.fit(x, np.arange(4), epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    for after, before in zip(port.weights, original.weights, strict=True):
        # A shift that another norm follows has no gradient.
        assert after.name == "beta" or not np.array_equal(after, before)


_ON_TORCH = """
import sys, keras, numpy as np
assert keras.backend.backend() == "torch"
for name in sys.argv[1:]:
    model = keras.saving.load_model(f"{name}.keras")
    np.save(f"{name}_y.npy", model.predict_on_batch(np.load(f"{name}_x.npy")))
assert "convtwin" not in sys.modules
"""


def test_saved_ports_run_on_the_torch_backend_without_convtwin(ports, tmp_path):
    module, x = FAMILIES["vit"][0](), noise(3, 3, 16, 16)
    port = convtwin.to_keras(randomise(module, x), x)
    saved = {**ports, "vit": (port, x.movedim(1, -1).numpy(), module(x).detach())}
    for name, (port, x, _) in saved.items():
        port.save(tmp_path / f"{name}.keras")
        np.save(tmp_path / f"{name}_x.npy", x)
    environment = {**os.environ, "KERAS_BACKEND": "torch"}
    subprocess.run(
        [sys.executable, "-c", _ON_TORCH, *saved], cwd=tmp_path, env=environment, check=True
    )
    for name, (_, _, expected) in saved.items():
        assert_close(np.load(tmp_path / f"{name}_y.npy"), expected, EVERY_LAYER)
