"""Two networks of one size, and what a shifted digit does to each."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import nn

from convtwin.lessons import digits
from convtwin.lessons.blocks import Block, Code, Figure, Heading, Measure, SeeAlso, Table
from convtwin.lessons.panels import heat
from convtwin.models.data import Images
from convtwin.models.datasets import MNIST
from convtwin.models.torch_training import predict
from convtwin.models.torch_twins import MnistCNN, MnistMLP

SHIFTS = range(5)  # the digits have a frame of four pixels, so no ink leaves the picture


def shifted(images: Images, pixels: int) -> Images:
    return replace(images, nhwc=np.roll(images.nhwc, pixels, axis=2))


def teach() -> Iterator[Block]:
    yield (
        "A multilayer perceptron (MLP) flattens the picture and gives every pixel its own "
        "weights. A CNN uses the same few weights at every position. We train one of each, on "
        f"the same digits for the same {digits.RECIPE.epochs} epochs."
    )
    yield Code("The MLP", MnistMLP)
    yield Code("The CNN", MnistCNN)
    models: dict[str, nn.Module] = {
        "CNN": digits.trained(MnistCNN),
        "MLP": digits.trained(MnistMLP),
    }
    moved = [shifted(digits.held_out(), pixels) for pixels in SHIFTS]
    logits = {name: [predict(model, images) for images in moved] for name, model in models.items()}
    accuracy = {name: list(map(moved[0].accuracy, each)) for name, each in logits.items()}
    yield Table(
        ["Network", "Parameters", f"Accuracy on {len(moved[0].labels)} new digits"],
        [
            [name, sum(w.numel() for w in model.parameters()), f"{accuracy[name][0]:.1%}"]
            for name, model in models.items()
        ],
    )
    yield "On digits that are all centred, there is little to choose between them."

    yield Heading("Move the digit")
    yield Code("Shifting to the right", shifted)
    yield Table(
        ["Pixels", *map(str, SHIFTS)],
        [[name, *(f"{share:.0%}" for share in shares)] for name, shares in accuracy.items()],
    )
    for name, shares in accuracy.items():
        yield Measure(f"{name} accuracy after a shift of 2 pixels", shares[2], ".1%")
    labels = moved[0].labels
    correct = {name: each[2].argmax(1) == labels for name, each in logits.items()}
    chosen = np.argmax(correct["CNN"] & ~correct["MLP"])
    panels = []
    for pixels in SHIFTS[::2]:
        answers = (f"{name} {each[pixels][chosen].argmax()}" for name, each in logits.items())
        ink = MNIST.pixels(moved[pixels].nhwc)[chosen, ..., 0].clip(0)
        panels.append(heat(f"Shift {pixels}: {', '.join(answers)}", ink))
    yield Figure(
        f"Each network's answers for a {labels[chosen]}: the first digit that, shifted by two, "
        "fools only the MLP.",
        panels,
    )
    yield (
        "To the MLP a shifted digit is a different set of inputs. In the CNN the feature maps "
        "move with the digit, and two pools shrink the shift fourfold. But its dense layers are "
        "tied to positions too, so it only fails later. Training on shifted digits helps both."
    )
    yield SeeAlso(["pooling", "feature-maps"])
    yield digits.CREDIT
