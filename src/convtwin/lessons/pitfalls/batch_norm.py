"""BatchNorm's epsilon has another default in each framework, and its momentum another meaning."""

from collections.abc import Iterator

import keras
from keras import layers
from torch import Tensor, nn

from convtwin.diagnosis.verbs import compare
from convtwin.lessons.blocks import Block, Code, Figure, Heading, Measure, SeeAlso, Table
from convtwin.lessons.panels import signed
from convtwin.lessons.photos import Photo
from convtwin.lessons.trials import Trial, run_keras

STEPS = 40


def original() -> nn.Module:
    norm = nn.BatchNorm2d(1)
    norm.get_buffer("running_mean").fill_(0.05)
    norm.get_buffer("running_var").fill_(0.0005)  # a quiet channel
    return norm


def wrong(norm: nn.BatchNorm2d) -> keras.Model:
    layer = layers.BatchNormalization()
    model = keras.Sequential([keras.Input((96, 96, 1)), layer])
    model.set_weights([w.numpy() for w in norm.state_dict().values()][:4])
    return model


def right(norm: nn.BatchNorm2d) -> keras.Model:
    layer = layers.BatchNormalization(epsilon=norm.eps)
    model = keras.Sequential([keras.Input((96, 96, 1)), layer])
    model.set_weights([w.numpy() for w in norm.state_dict().values()][:4])
    return model


def copied_momentum() -> keras.Layer:
    return layers.BatchNormalization(epsilon=1e-5, momentum=0.1)


def mirrored_momentum() -> keras.Layer:
    return layers.BatchNormalization(epsilon=1e-5, momentum=1 - 0.1)


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "At inference BatchNorm computes `(x - mean) / sqrt(variance + epsilon)` with stored "
        f"statistics, then scales and shifts. Epsilon defaults to {nn.BatchNorm2d(1).eps:g} in "
        f"PyTorch and {layers.BatchNormalization().epsilon:g} in Keras. Beside a variance of 1 "
        "that hardly shows. Beside a small variance it is most of the sum."
    )
    trial = Trial(original, wrong, right, photo.grey(96) / 10)
    yield from trial.story(trial.figure("On a dim picture, the wrong port has lost contrast."))
    yield from _momentum(photo.grey(96))
    yield SeeAlso(["training-mode", "lockstep"])


def _momentum(x: Tensor) -> Iterator[Block]:
    yield Heading("Momentum means the opposite")
    yield (
        "In training, each batch moves the stored statistics. PyTorch's momentum, 0.1 by default, "
        "is the share of the **new batch**. Keras's is the share of the **old value**. We feed "
        f"{STEPS} batches, alternately darker and brighter, and watch the stored mean."
    )
    yield Code("The wrong port", copied_momentum, "wrong")
    norm, copied, mirrored = nn.BatchNorm2d(1), copied_momentum(), mirrored_momentum()
    twins = [_model(copied), _model(mirrored)]
    means = []
    for step in range(1, STEPS + 1):
        batch = x + 0.3 * (-1) ** step
        norm(batch)
        for twin in twins:
            twin(batch.permute(0, 2, 3, 1).numpy(), training=True)
        stored = [float(layer.moving_mean[0]) for layer in (copied, mirrored)]
        means.append([step, batch.mean().item(), norm.get_buffer("running_mean").item(), *stored])
    yield Table(["Step", "Batch mean", "PyTorch", "Keras, 0.1", "Keras, 0.9"], means[-4:])
    expected, found = norm.eval()(x).detach()[0, 0], run_keras(twins[0], x)[0, 0]
    both = [expected.tolist(), found.tolist()]
    yield Figure(
        "At inference afterwards. The wrong port remembers little but the last, bright batch, so "
        "it finds the whole picture too dark.",
        [signed("PyTorch", expected, both), signed("Wrong port", found, both)],
    )
    *_, in_torch, in_copied, in_mirrored = means[-1]
    yield Measure("Error of the wrong stored mean", abs(in_copied - in_torch), tone="wrong")
    yield "Momentum does nothing at inference, so ask `compare` with `training=True`."
    yield compare(nn.BatchNorm2d(1).eval(), _model(copied_momentum()), x, training=True)
    yield Code("The right port", mirrored_momentum, "right")
    yield Measure("Error of the right stored mean", abs(in_mirrored - in_torch), tone="right")


def _model(layer: keras.Layer) -> keras.Model:
    return keras.Sequential([keras.Input((96, 96, 1)), layer], name="wrong")
