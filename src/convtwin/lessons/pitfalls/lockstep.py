"""Twins that agree at inference train apart, unless every option of training is matched too."""

from collections.abc import Callable, Iterator

import keras
import numpy as np
import torch
from keras import layers
from torch import nn

import convtwin
from convtwin.lessons import digits
from convtwin.lessons.blocks import Block, Code, Figure, Heading, Measure, SeeAlso
from convtwin.lessons.panels import Curves
from convtwin.lessons.seeding import seeded
from convtwin.models.data import Images, small_digits

STEPS, BATCH_SIZE = 40, 32
EXAMPLE = torch.zeros(1, 1, 28, 28)
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
SGD = torch.optim.SGD


def original() -> tuple[nn.Module, SGD]:
    net = nn.Sequential(
        nn.Conv2d(1, 8, 4, stride=4, bias=False),
        nn.BatchNorm2d(8),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(8 * 7 * 7, 10),
    )
    return net, SGD(net.parameters(), momentum=0.9)


def twin(net: nn.Module, *middle: keras.Layer) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(8, 4, 4, use_bias=False, name="conv"),
            *middle,
            layers.Activation("tanh"),
            layers.Flatten(),
            layers.Dense(10),
        ],
        name="twin",
    )
    convtwin.transfer(net, model, EXAMPLE)
    return model


def with_defaults(net: nn.Module, _: SGD) -> keras.Model:
    model = twin(net, layers.BatchNormalization())
    model.compile(keras.optimizers.SGD(momentum=0.9), LOSS)
    return model


def matched(net: nn.Module, optimizer: SGD) -> keras.Model:
    norm = layers.BatchNormalization(epsilon=1e-5, momentum=0.9)
    model = twin(net, norm)
    moved = convtwin.transfer_optimizer(optimizer, net, model, EXAMPLE)
    model.compile(moved, LOSS)
    return model


def frozen_with_dropout(net: nn.Module) -> keras.Model:
    norm = layers.BatchNormalization(epsilon=1e-5, momentum=0.9)
    model = twin(net, norm, layers.Dropout(0.5))
    model.get_layer("conv").trainable = False
    return model


def step_both(
    net: nn.Module,
    optimizer: SGD,
    model: keras.Model,
    batch: Images,
) -> tuple[float, float]:
    x, labels = torch.tensor(batch.nchw), torch.tensor(batch.labels)
    loss = nn.functional.cross_entropy(net(x), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    model.reset_metrics()
    return loss.item(), model.train_on_batch(batch.nhwc, batch.labels)


def teach() -> Iterator[Block]:
    yield (
        "Give two twins the same weights and the same batches, and their losses should agree "
        "step after step: **lockstep**. It is the strictest test of a port, because it also "
        "tests what inference never uses."
    )
    yield Code("The original, and its optimizer", original)
    yield Code("Its Keras twin, with the same weights", twin)
    yield Code("One step of each", step_both)

    yield Heading("With each framework's defaults")
    yield Code("The wrong port", with_defaults, "wrong")
    report, apart = _train(with_defaults)
    rates = SGD([torch.zeros(1)]).defaults["lr"], keras.optimizers.SGD().learning_rate.numpy()
    yield Figure(
        "They start together and part at once: SGD's rate defaults to {:g} in PyTorch and {:.2g} "
        "in Keras. Keras is not better, it only takes longer steps.".format(*rates),
        [Curves("Loss at each step", apart)],
    )
    yield Measure("Largest gap between the losses", _gap(apart).max(), tone="wrong")
    yield "`compare` with `training=True` sees the models, and finds two more defaults there."
    yield report

    yield Heading("Matched")
    yield Code("The right port", matched, "right")
    report, together = _train(matched)
    gaps = {"Defaults": _gap(apart), "Matched": _gap(together)}
    yield Figure(
        "Now one curve covers the other. What is left is float32 rounding. Zero is drawn at -8.",
        [
            Curves("Loss at each step", together),
            Curves("Gap, as a power of ten", {n: np.log10(x.clip(1e-8)) for n, x in gaps.items()}),
        ],
    )
    yield Measure("Largest gap between the losses", _gap(together).max(), tone="right")
    yield report

    yield Heading("Two more faults that inference hides")
    yield (
        "Dropout does nothing at inference, and neither does freezing a layer. Even equal dropout "
        "ends a lockstep, since each framework draws its own random masks: test without it."
    )
    yield Code("Another wrong port", frozen_with_dropout, "wrong")
    with seeded():
        net, _ = original()
    yield convtwin.compare(net, frozen_with_dropout(net), EXAMPLE, training=True)
    yield SeeAlso(["batch-norm", "training-mode"])
    yield digits.CREDIT


def _train(
    port: Callable[[nn.Module, SGD], keras.Model],
) -> tuple[convtwin.Report, dict[str, np.ndarray]]:
    """What `compare` says before the first step, and each side's losses."""
    with seeded():
        net, optimizer = original()
    model = port(net, optimizer)
    report = convtwin.compare(net, model, EXAMPLE, training=True)
    train, _ = small_digits()
    batches = (train[n * BATCH_SIZE : (n + 1) * BATCH_SIZE] for n in range(STEPS))
    in_torch, in_keras = np.transpose([step_both(net, optimizer, model, b) for b in batches])
    return report, {"PyTorch": in_torch, "Keras": in_keras}


def _gap(losses: dict[str, np.ndarray]) -> np.ndarray:
    return np.abs(losses["PyTorch"] - losses["Keras"])
