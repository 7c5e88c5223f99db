"""The story that every pitfall tells: one PyTorch module, ported wrongly and then rightly."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import torch
from torch import nn

from convtwin.diagnosis.verbs import compare
from convtwin.layouts import convert
from convtwin.lessons.blocks import Block, Code, Figure, Measure, Tone
from convtwin.lessons.panels import colour, heat, signed
from convtwin.lessons.seeding import seeded

type Port = Callable[..., keras.Model]


class Trial:
    """Runs all three on `x`. A port that needs the module's weights takes it as an argument."""

    def __init__(
        self, original: Callable[[], nn.Module], wrong: Port, right: Port, x: torch.Tensor
    ) -> None:
        self.original, self.x = Code("The original, in PyTorch", original), x
        self.ports: dict[Tone, Port] = {"wrong": wrong, "right": right}
        with seeded():
            self.module = original().eval()
        with torch.no_grad():
            self.expected = self.module(x).numpy()
        self.models = {tone: self._build(tone) for tone in self.ports}
        self.outputs = {tone: run_keras(model, x) for tone, model in self.models.items()}

    def story(self, *damage: Block) -> Iterator[Block]:
        """The original, the wrong port and its `damage`, the diagnosis, and the right port."""
        yield self.original
        yield from self.mistake(*damage)
        yield from self.remedy()

    def mistake(self, *damage: Block) -> Iterator[Block]:
        yield Code("The wrong port", self.ports["wrong"], "wrong")
        yield from damage
        yield from self._verdict("wrong")

    def remedy(self) -> Iterator[Block]:
        yield Code("The right port", self.ports["right"], "right")
        yield from self._verdict("right")

    def figure(self, caption: str, *, in_colour: bool = False) -> Figure:
        """Both outputs, and their difference in the channel where it is largest."""
        expected, found = self.expected[0], self.outputs["wrong"][0]
        difference = found - expected
        channel = np.abs(difference).max((1, 2)).argmax()
        both = {"PyTorch": expected, "Wrong port": found}
        scale = [expected[channel], found[channel]]
        panels = [
            colour(title, maps) if in_colour else heat(title, maps[channel], np.stack(scale))
            for title, maps in both.items()
        ]
        return Figure(caption, [*panels, signed("Difference", difference[channel])])

    def _build(self, tone: Tone) -> keras.Model:
        port = self.ports[tone]
        model = port(self.module) if inspect.signature(port).parameters else port()
        model.name = port.__name__
        return model

    def _verdict(self, tone: Tone) -> Iterator[Block]:
        found = self.outputs[tone]
        if found.shape == self.expected.shape:
            yield Measure(
                f"Largest error of the {tone} port",
                float(np.abs(found - self.expected).max()),
                tone=tone,
                remark=f"(the original's values reach {np.abs(self.expected).max():.2g})",
            )
        yield compare(self.module, self.models[tone], self.x)


def run_keras(model: Callable[[np.ndarray], Any], x: torch.Tensor) -> np.ndarray:
    """Call a Keras model or layer with feature maps, in and out, in PyTorch's layout."""
    given = convert(x.numpy(), "NCHW", "NHWC") if x.ndim == 4 else x.numpy()
    y = keras.ops.convert_to_numpy(model(given))
    return convert(y, "NHWC", "NCHW") if y.ndim == 4 else y
