"""One conversion by one tool, timed without imports and checked. It runs in the tool's environment.

The working folder has the weights, `x.npy` (channels first) and `expected.npy`.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision

# After PyTorch: the TensorFlow that onnx2tf needs crashes in the other order.
tf = importlib.import_module("tensorflow")

_IMPORTS = {
    "convtwin": ("porting.verbs", "backends.keras.write", "backends.torch.read"),
    "convtwin-back": ("porting.verbs", "backends.torch.write", "backends.keras.read"),
}


def _exported(module: Any, x: torch.Tensor, old: bool) -> Any:
    import onnx

    options: dict[str, Any] = {"dynamo": False, "do_constant_folding": False} if old else {}
    free = {"input": {0: "batch"}} if old else None
    torch.onnx.export(
        module, (x,), "model.onnx", input_names=["input"], dynamic_axes=free, **options
    )
    return onnx.load("model.onnx")


def _converters(tool: str, source: Any, x: torch.Tensor) -> list[Callable[[], Any]]:
    """Each way of calling the tool. The first that gives a right port counts."""
    for name in _IMPORTS.get(tool, ()):
        importlib.import_module(f"convtwin.{name}")
    library = importlib.import_module(tool.removesuffix("-back"))
    if tool == "convtwin":
        return [lambda: library.to_keras(source, x)]
    if tool == "convtwin-back":
        return [lambda: library.to_torch(source)]
    if tool == "nobuco":
        options = {"input_shapes": {x: (None, *x.shape[1:])}, "trace_shape": True}
        return [lambda: library.pytorch_to_keras(source, args=[x], **options)]
    if tool == "onnx2keras":
        return [
            lambda old=old: library.onnx_to_keras(
                _exported(source, x, old), ["input"], change_ordering=True, verbose=False
            )
            for old in (True, False)
        ]
    if tool == "onnx2tf":
        options = {
            "tflite_backend": "tf_converter",
            "disable_model_save": True,
            "non_verbose": True,
        }
        return [lambda: library.convert(onnx_graph=_exported(source, x, True), **options)]
    to_torch = importlib.import_module("onnx2torch").convert
    signature = [tf.TensorSpec((None, *x.shape[2:], 3), name="input")]
    return [lambda: to_torch(library.convert.from_keras(source, signature)[0]).eval()]


def _runner(tool: str, port: Any) -> Callable[[np.ndarray], np.ndarray]:
    def last(x: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(x, 1, -1))

    if isinstance(port, torch.nn.Module):
        arrange = last if tool == "tf2onnx" else np.asarray
        return lambda x: port(torch.from_numpy(arrange(x))).detach().numpy()
    function = tf.function(port)
    return lambda x: np.asarray(function(last(x)))


def best_time(run: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def main(tool: str, name: str) -> None:
    x, expected = np.load("x.npy"), np.load("expected.npy")
    if Path("model.keras").exists():
        source = importlib.import_module("keras").saving.load_model("model.keras")
    else:
        source = torchvision.models.get_model(name).eval()
        source.load_state_dict(torch.load("weights.pt"))
    example = torch.from_numpy(x[:1].copy())
    result: dict[str, Any] = {}
    for convert in _converters(tool, source, example):
        try:
            start = time.perf_counter()
            port = convert()
            seconds = time.perf_counter() - start
            error = (
                np.abs(_runner(tool, port)(x[:1]).ravel() - expected[0]).max()
                / np.abs(expected).max()
            )
        except Exception:  # a peer may fail in any way
            continue
        result = {"seconds": seconds, "error": float(error)}
        if error < 1e-3:
            break
    Path("result.json").write_text(json.dumps(result))
    if result.get("error", 1) < 1e-3 and not isinstance(port, torch.nn.Module):
        if tool == "convtwin":
            port = importlib.import_module(tool).to_keras(source, example, fuse=True)
        run = _runner(tool, port)
        if np.allclose(run(x), expected, 0, 1e-3 * np.abs(expected).max()):
            result["inference"] = best_time(lambda: run(x), 12)
            Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
