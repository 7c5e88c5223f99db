"""Runs of `compare` on one model and its port, with faults planted and without."""

import random
from collections import Counter
from contextlib import ExitStack
from typing import Any

import keras
import numpy as np
import torch
import torchvision

import convtwin
from benchmarks.faults.planting import Fault, possible_faults
from benchmarks.zoo import keras_side, torch_side

SIZE = 75  # odd and even maps both occur below it
MODELS = (
    *("resnet18", "squeezenet1_1", "mobilenet_v3_small", "shufflenet_v2_x0_5", "convnext_tiny"),
    *("MobileNetV2", "EfficientNetB0", "InceptionV3", "Xception", "DenseNet121"),
)
# A change of the output below this share of its largest value is rounding.
_ROUNDING = 1e-5


def _images(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((2, SIZE, SIZE, 3), np.float32)


def _in_layout_of(model: Any, images: np.ndarray) -> Any:
    return images if isinstance(model, keras.Model) else torch_side.channels_first(images)


def _run(model: Any, images: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return np.asarray(model(_in_layout_of(model, images)))


class Trials:
    def __init__(self, name: str, seed: int) -> None:
        self.name, self.random = name, random.Random(f"{name} {seed}")
        self.counts: Counter[str] = Counter()
        self.failures: list[str] = []
        if hasattr(keras.applications, name) and name[0].isupper():
            options = {"input_shape": (SIZE, SIZE, 3), "classifier_activation": None}
            source = getattr(keras.applications, name)(weights=None, **options)
            self.source = keras_side.randomise(source, _images(seed), seed)
            self.port: Any = convtwin.to_torch(source)
        else:
            example = torch_side.channels_first(_images(seed))
            source = torchvision.models.get_model(name)
            self.source = torch_side.randomise(source, example, seed=seed)
            self.port = convtwin.to_keras(source, example)
        self.faults = possible_faults(self.port)

    def _findings(self, images: np.ndarray) -> set[tuple[str, str]]:
        """The port's layer and the cause of each, with the arguments in a random order."""
        a, b = self.random.sample([self.source, self.port], 2)
        report = convtwin.compare(a, b, _in_layout_of(a, images))
        return {(f.a if a is self.port else f.b, str(f.cause)) for f in report.findings}

    def without_faults(self) -> None:
        found = self._findings(_images(self.random.getrandbits(32)))
        self.counts.update({"clean runs": 1, "false alarms": len(found)})
        self.failures += [f"{self.name}: false alarm {finding}" for finding in found]

    def with_faults(self) -> None:
        images = _images(self.random.getrandbits(32))
        faults = self._draw(images)
        with ExitStack() as undo:
            for fault in faults:
                fault.plant(undo)
            found = self._findings(images)
        self.counts["faulty runs"] += 1
        for fault in faults:
            if (fault.layer, fault.cause) in found:
                outcome = "right cause"
            elif any(layer == fault.layer for layer, _ in found):
                outcome = "wrong cause"
            else:
                outcome = "missed" if self._matters(fault, images) else "harmless"
            self.counts[outcome] += 1
            if outcome in ("wrong cause", "missed"):
                self.failures.append(
                    f"{self.name}: {outcome}: {fault.cause} at {fault.layer}; {found}"
                )
        echoes = {
            (layer, cause) for layer, cause in found if layer not in {f.layer for f in faults}
        }
        self.counts["echoes"] += len(echoes)
        self.failures += [
            f"{self.name}: echo {echo} of {[(f.layer, f.cause) for f in faults]}" for echo in echoes
        ]

    def _draw(self, images: np.ndarray) -> list[Fault]:
        """One to three faults, at different layers, with which the port still runs."""
        while True:
            causes = self.random.choices(sorted(self.faults), k=self.random.randint(1, 3))
            faults = [self.random.choice(self.faults[cause]) for cause in causes]
            if len({fault.layer for fault in faults}) < len(faults):
                continue
            reshaping = any(fault.cause in ("stride", "wrong-axis") for fault in faults)
            if not reshaping or self._output(faults, images) is not None:
                return faults

    def _output(self, faults: list[Fault], images: np.ndarray) -> np.ndarray | None:
        with ExitStack() as undo:
            for fault in faults:
                fault.plant(undo)
            try:
                return _run(self.port, images)
            except Exception:  # each framework has its own errors for shapes that do not fit
                return None

    def _matters(self, fault: Fault, images: np.ndarray) -> bool:
        right, wrong = _run(self.port, images), self._output([fault], images)
        return wrong is None or not np.allclose(wrong, right, 0, _ROUNDING * np.abs(right).max())
