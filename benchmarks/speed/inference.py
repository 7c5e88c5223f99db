"""How fast ports run. A model goes there and back, so the hand-written one is its source."""

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

import tensorflow as tf
import torch

import convtwin
from benchmarks.speed.timing import best_times, check, images, keras_model, table, torch_model
from benchmarks.zoo.torch_side import channels_first


def _timed(models: list[Any], x: Any) -> list[float]:
    with torch.no_grad():
        expected, *others = (model(x) for model in models)
    for found in others:
        check(found, expected)
    times = best_times([partial(model, x) for model in models], 5 if len(x) > 1 else 15)
    return [1000 * seconds for seconds in times]


def _in_torch() -> Iterator[list[Any]]:
    gains = []
    for name in ("resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0", "densenet121"):
        module = torch_model(name)
        there = convtwin.to_keras(module, channels_first(images(1)), verify=False)
        models = [module, convtwin.to_torch(there), convtwin.to_torch(there, fuse=True)]
        for batch in (1, 16):
            own, port, fused = _timed(models, channels_first(images(batch)))
            yield [name, batch, own, port, fused, own / fused]
        gains.append(own / fused)
    yield ["Geometric mean", 16, "", "", "", geometric_mean(gains)]


def _in_keras() -> Iterator[list[Any]]:
    for name in ("ResNet50", "MobileNetV2"):
        model = keras_model(name)
        port = convtwin.to_keras(convtwin.to_torch(model, verify=False), channels_first(images(1)))
        for batch in (1, 16):
            yield [name, batch, *_timed([tf.function(model), tf.function(port)], images(batch))]


def inference() -> None:
    header = ("Model", "Batch", "torchvision", "Port", "Fused port", "Fused, times as fast")
    table("PyTorch ports (ms)", header, _in_torch())
    table(
        "Keras ports under `tf.function` (ms)",
        ("Model", "Batch", "Keras's own", "Port"),
        _in_keras(),
    )
