"""Conversion beside the peers. Each run has its own process, and counts only if it is right."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch

from benchmarks.speed import peers
from benchmarks.speed.timing import images, keras_model, table, torch_model
from benchmarks.zoo.torch_side import channels_first

TO_KERAS = (
    *("resnet18", "resnet50", "densenet121", "efficientnet_b0", "mobilenet_v3_small"),
    *("shufflenet_v2_x1_0", "convnext_tiny"),
)
TO_TORCH = ("ResNet50", "MobileNetV2", "EfficientNetB0", "DenseNet121")
type Results = dict[str, list[dict[str, Any]]]


def _measure(names: Sequence[str], tools: Sequence[str]) -> Results:
    results = {}
    x = channels_first(images(16))
    for name in names:
        with tempfile.TemporaryDirectory() as place, torch.no_grad():
            folder = Path(place)
            if name in TO_TORCH:
                model = keras_model(name)
                model.save(folder / "model.keras")
                expected = model(images(16)[:1])
            else:
                module = torch_model(name)
                torch.save(module.state_dict(), folder / "weights.pt")
                expected = module(x)
            np.save(folder / "x.npy", x)
            np.save(folder / "expected.npy", expected)
            results[name] = [peers.run(tool, name, folder) for tool in tools]
    return results


def _rows(results: Results, key: str) -> Iterator[list[Any]]:
    ratios = []
    for name, runs in results.items():
        ours, *theirs = cells = [
            "fails" if key not in run else run[key] if run["error"] < 1e-3 else "wrong"
            for run in runs
        ]
        right = [seconds for seconds in theirs if isinstance(seconds, float)]
        ratios += [min(right) / ours] if right else []
        yield [name, *cells, ratios[-1] if right else "no peer"]
    yield ["Geometric mean", *[""] * len(cells), geometric_mean(ratios)]


def to_keras() -> None:
    tools = ("convtwin", "nobuco", "onnx2keras", "onnx2tf")
    results = _measure(TO_KERAS, tools)
    header = ("Model", *tools, "Times the fastest")
    table("`to_keras`, verified (seconds)", header, _rows(results, "seconds"))
    table("Fused Keras ports, batch 16 (seconds)", header, _rows(results, "inference"))


def to_torch() -> None:
    results = _measure(TO_TORCH, ("convtwin-back", "tf2onnx"))
    header = ("Model", "convtwin", "tf2onnx + onnx2torch", "Times as fast")
    table("`to_torch`, verified (seconds)", header, _rows(results, "seconds"))
