"""One seed's model, its port, and the verdict on it, for which convtwin's checks play no part."""

import itertools
import math
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

import keras
import numpy as np
import torch
from torch import nn

import convtwin
from benchmarks.fuzz.dialects import KerasDialect, TorchDialect
from benchmarks.fuzz.graphs import ANY_SIZE, ONE_SIZE, Program
from benchmarks.zoo import keras_side, torch_side
from benchmarks.zoo.judging import NOISE_FACTOR, TOLERANCE

type Arrays = list[np.ndarray]


@dataclass(frozen=True)
class Verdict:
    status: str  # right, refused, wrong or crashed
    detail: str = ""


class _Replay(nn.Module):
    def __init__(self, program: Program, parts: nn.Module) -> None:
        super().__init__()
        self.program, self.parts = program, parts

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return self.program(*inputs)


def _unpacked(items: list[Any]) -> Any:
    return items if items[1:] else items[0]


def _torch_model(draw: Random, example: Arrays, dynamic: bool) -> nn.Module:
    dialect, tensors = TorchDialect(draw), list(map(torch.from_numpy, example))
    with torch.no_grad():
        program = Program(dialect, tensors, ANY_SIZE if dynamic else ONE_SIZE)
    return torch_side.randomise(_Replay(program, dialect.modules), *tensors)


def _keras_model(draw: Random, example: Arrays, dynamic: bool) -> Any:
    inputs = [keras.Input(x.shape[1:]) for x in example]
    program = Program(KerasDialect(draw), inputs, ANY_SIZE if dynamic else ONE_SIZE)
    if dynamic:
        inputs = [keras.Input((*[None] * (x.ndim - 2), x.shape[-1])) for x in example]
    return keras_side.randomise(
        keras.Model(_unpacked(inputs), program(*inputs)), _unpacked(example)
    )


def _run(model: Any, inputs: Arrays) -> Arrays:
    if isinstance(model, nn.Module):
        with torch.no_grad():
            outputs = model(*(torch.from_numpy(x.copy()) for x in inputs))
    else:
        outputs = model(_unpacked(inputs))
    return list(map(np.asarray, keras.tree.flatten(outputs)))


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return math.inf
    # The inputs are of size 1, so a far smaller output is what is left of a cancellation.
    return float(np.abs(actual - expected).max() / max(np.abs(expected).max(), 0.1))


def _layouts(y: np.ndarray) -> Iterator[np.ndarray]:
    """An output as it is, or with the axis that the graph shows to be channels moved."""
    for source, target in itertools.product(range(1, y.ndim), repeat=2):
        yield np.moveaxis(y, source, target)


class Trial:
    def __init__(self, direction: str, seed: int) -> None:
        draw = Random(f"{direction} {seed}")
        self.to_keras, self.random = direction == "to_keras", np.random.default_rng(seed)
        self.channels = (1, -1) if self.to_keras else (-1, 1)  # in the source, and in the port
        self.dynamic, self.states_layouts = draw.random() < 0.15, draw.random() < 0.8
        make: Callable[..., Any] = _torch_model if self.to_keras else _keras_model
        while True:
            rank, side = draw.choice([2, 3, 3, 3, 3, 4]), draw.randint(2, 5)
            is_cube = draw.random() < 0.3  # where a layout cannot be told from sizes
            self.shape = [side if is_cube else draw.randint(1, 8) for _ in range(rank)]
            self.count = draw.choice([1, 1, 1, 2])
            try:
                self.source = make(draw, self._inputs(3), self.dynamic)
                self.probes = [self._inputs(3), *([self._inputs(1, 5)] if self.dynamic else [])]
                self.expected = [_run(self.source, probe) for probe in self.probes]
            except Exception:  # a graph that its own framework cannot run is drawn again
                continue
            if all(np.isfinite(y).all() for outputs in self.expected for y in outputs):
                return

    def _inputs(self, batch: int, growth: int = 0) -> Arrays:
        shape = [size + growth for size in self.shape]
        shape[0 if self.to_keras else -1] -= growth
        return list(self.random.standard_normal((self.count, batch, *shape), "float32"))

    def port(self, fuse: bool = False) -> Any:
        names = [f"x_{i}" for i in range(self.count)] if self.count > 1 else ["x"]
        if self.states_layouts:
            count = len(self.expected[0])
            is_listed = self.to_keras or count > 1  # Keras unpacks a list of one
            names += [f"output_{i}" for i in range(count)] if is_listed else ["output"]
        verb: Any = convtwin.to_keras if self.to_keras else convtwin.to_torch
        axes = dict.fromkeys(names, self.channels[0])
        example = tuple(self._inputs(1))
        return verb(self.source, example, dynamic=self.dynamic, fuse=fuse, channel_axes=axes)

    def faults(self, port: Any) -> Iterator[str]:
        for probe, expected in zip(self.probes, self.expected, strict=True):
            actual = _run(port, [np.moveaxis(x, *self.channels) for x in probe])
            for i, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
                allowed = (
                    [np.moveaxis(theirs, *self.channels)]
                    if self.states_layouts
                    else _layouts(theirs)
                )
                error = min(_error(ours, y) for y in allowed)
                if not (error <= TOLERANCE or error <= self._noise(probe, i, theirs)):
                    yield f"Output {i} differs by {error:.1e} for an input of {probe[0].shape}."

    def _noise(self, probe: Arrays, output: int, expected: np.ndarray) -> float:
        moved = _run(self.source, [np.nextafter(x, np.inf) for x in probe])
        return NOISE_FACTOR * _error(moved[output], expected)


def verdict(direction: str, seed: int, fuse: bool = False) -> Verdict:
    trial = Trial(direction, seed)
    try:
        faults = list(trial.faults(trial.port(fuse)))
    except convtwin.ConvtwinError as error:
        return Verdict("refused", str(error))
    except Exception:
        return Verdict("crashed", traceback.format_exc(-3))
    return Verdict("wrong", " ".join(faults)) if faults else Verdict("right")
