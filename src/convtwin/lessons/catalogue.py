"""The lessons, in the order of a course. A lesson's file is imported only when it runs."""

import difflib
import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Literal

from PIL import Image

from convtwin.layouts.errors import ConvtwinError
from convtwin.lessons.blocks import Block, Credit


@dataclass(frozen=True)
class Lesson:
    """`photo` is the sample that the lesson works on, unless the user brings a picture."""

    section: Literal["foundations", "pitfalls"]
    name: str
    title: str
    photo: Literal["china", "flower"] | None = None

    def load(self) -> ModuleType:
        return importlib.import_module(
            f"convtwin.lessons.{self.section}.{self.name.replace('-', '_')}"
        )

    def run(self, image: Image.Image | None = None) -> Iterator[Block]:
        """Compute the lesson, block by block."""
        from convtwin.lessons.photos import Photo, sample  # late: it loads PyTorch

        module = self.load()
        if self.photo is None:
            yield from module.teach()
        elif image is not None:
            yield from module.teach(Photo(image))
        else:
            photo, credit = sample(self.photo)
            yield from module.teach(photo)
            yield Credit(credit)
        yield Credit(f"The whole lesson, with its imports, is the module {module.__name__}.")


LESSONS = (
    Lesson("foundations", "convolution", "Convolution and cross-correlation", "china"),
    Lesson("foundations", "filters", "Filters, channels and ReLU", "china"),
    Lesson("foundations", "stride-padding", "Stride and padding"),
    Lesson("foundations", "pooling", "Max, min and average pooling", "china"),
    Lesson("foundations", "shapes", "Shapes and parameters through a network", "flower"),
    Lesson("foundations", "feature-maps", "Feature maps and the receptive field"),
    Lesson("foundations", "cnn-vs-mlp", "A CNN against an MLP"),
    Lesson("pitfalls", "layouts", "NHWC, NCHW, and reshape for transpose", "flower"),
    Lesson("pitfalls", "kernel-axes", "The axes of a kernel", "china"),
    Lesson("pitfalls", "flatten-order", "The order of a flatten"),
    Lesson("pitfalls", "same-padding", "Same padding with a stride", "china"),
    Lesson("pitfalls", "batch-norm", "BatchNorm's epsilon and momentum", "china"),
    Lesson("pitfalls", "pooling-edges", "Pooling at the edges", "flower"),
    Lesson("pitfalls", "transposed-conv", "Transposed convolution", "flower"),
    Lesson("pitfalls", "resize-shuffle", "Resizing and pixel shuffle", "flower"),
    Lesson("pitfalls", "input-pixels", "RGB, BGR and the scale of the input", "flower"),
    Lesson("pitfalls", "training-mode", "Training mode at inference", "flower"),
    Lesson("pitfalls", "activations", "Slopes, and a softmax too many", "china"),
    Lesson("pitfalls", "wiring", "Lost weights and crossed wires", "china"),
    Lesson("pitfalls", "lockstep", "Training in lockstep"),
)


def find(name: str) -> Lesson:
    lessons = {lesson.name: lesson for lesson in LESSONS}
    if name in lessons:
        return lessons[name]
    guess = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, lessons, 1))
    raise ConvtwinError(f"There is no lesson {name!r}.{guess} `convtwin learn` lists them.")


def sections() -> dict[str, list[Lesson]]:
    names = dict.fromkeys(lesson.section for lesson in LESSONS)
    return {name.title(): [x for x in LESSONS if x.section == name] for name in names}
