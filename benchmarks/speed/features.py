"""Each feature by itself, through Python and the command line, on small and large inputs."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import keras
import numpy as np
import torch
from torch import nn

import convtwin
from benchmarks.speed.memory import extra_peak
from benchmarks.speed.timing import best_times, check, table, torch_model

_ARRAYS = (
    ((64, 3, 224, 224), "uint8", "NCHW", "NHWC"),
    ((64, 224, 224, 3), "uint8", "NHWC", "NCHW"),
    ((16, 224, 224, 3), "float32", "NHWC", "NCHW"),
    ((64, 3, 224, 224), "float32", "NCHW", "NHWC"),
    ((32, 56, 56, 256), "float32", "NHWC", "NCHW"),
    ((32, 256, 56, 56), "float32", "NCHW", "NHWC"),
    ((512, 512, 3, 3), "float32", "OIHW", "HWIO"),
    ((4096, 25088), "float32", "OI", "IO"),
)


def _seconds(call: Any, repeats: int = 1) -> float:
    return best_times([call], repeats)[0]


def _layout_rows() -> Iterator[list[Any]]:
    gains = []
    for shape, dtype, source, target in _ARRAYS:
        x = np.random.default_rng(0).integers(255, size=shape, dtype="uint8").astype(dtype)
        moved = x.transpose([source.index(axis) for axis in target])
        runs = [
            x.copy,
            partial(np.ascontiguousarray, moved),
            partial(convtwin.layouts.convert, x, source, target),
        ]
        assert np.array_equal(runs[2](), moved)
        copy, numpy, ours = (1000 * seconds for seconds in best_times(runs, 5))
        gains.append(numpy / ours)
        yield [f"{'x'.join(map(str, shape))} {dtype} to {target}", copy, numpy, ours, gains[-1]]
    yield ["Geometric mean", "", "", "", geometric_mean(gains)]


def layouts() -> None:
    table(
        "`layouts.convert` (ms)",
        ("Array", "Plain copy", "NumPy", "convtwin", "Times NumPy"),
        _layout_rows(),
    )


def _python_times(name: str, size: int, folder: Path) -> dict[str, float]:
    module, x = torch_model(name, size), torch.randn(1, 3, size, size)
    model = convtwin.to_keras(module, x)
    model.save(folder / f"{name}.keras")
    assert convtwin.compare(module, model, x).ok
    times = {
        "`transfer`": _seconds(partial(convtwin.transfer, module, model, x), 2),
        "`compare`, no finding": _seconds(partial(convtwin.compare, module, model, x), 2),
        "`compare`, training": _seconds(partial(convtwin.compare, module, model, x, training=True)),
        "`write_source`": _seconds(partial(convtwin.write_source, module, folder / name, x)),
        "`load`": _seconds(partial(convtwin.load, folder / f"{name}.keras")),
    }
    for norm in [m for m in module.modules() if isinstance(m, nn.BatchNorm2d)][:3]:
        norm.eps *= 100
    reports: list[Any] = []
    times["`compare`, three faults"] = _seconds(
        lambda: reports.append(convtwin.compare(module, model, x))
    )
    assert len(reports[0].findings) == 3
    return times | {"HTML report": _seconds(reports[0].to_html, 2)}


def _command(*arguments: Any, repeats: int = 1) -> float:
    command = [sys.executable, "-m", "convtwin", *map(str, arguments)]
    return _seconds(partial(subprocess.run, command, check=True, capture_output=True), repeats)


def _command_rows(folder: Path) -> Iterator[list[Any]]:
    layout = "--from", "NHWC", "--to", "NCHW", "--force"
    for name, batch in (("small", 1), ("large", 1000)):
        np.save(folder / f"{name}.npy", np.ones((batch, 224, 224, 3), "float32"))
    model = folder / "resnet50.keras"
    yield ["`--help`", _command("--help", repeats=5)]
    yield [
        "`layout`, 0.6 MB",
        _command("layout", folder / "small.npy", folder / "out.npy", *layout, repeats=5),
    ]
    yield [
        "`layout`, 600 MB",
        _command("layout", folder / "large.npy", folder / "out.npy", *layout),
    ]
    importing = [sys.executable, "-c", "import keras, torch"]
    yield [
        "Importing both frameworks",
        _seconds(partial(subprocess.run, importing, capture_output=True)),
    ]
    yield ["`convert`, ResNet-50", _command("convert", model, "-o", folder / "port")]
    yield ["`compare`, ResNet-50", _command("compare", model, f"{folder}/port/model.py:load")]
    yield ["`inspect`, ResNet-50", _command("inspect", model)]
    yield ["`learn same-padding`", _command("learn", "same-padding")]
    yield ["`learn --html`, all lessons", _command("learn", "--html", folder / "site")]


def features() -> None:
    with tempfile.TemporaryDirectory() as place:
        small, large = (
            _python_times(*model, Path(place)) for model in (("mnasnet0_5", 64), ("resnet50", 224))
        )
        rows = [[name, small[name], large[name]] for name in small]
        rows.append(
            [
                "Building Keras's own ResNet50",
                "",
                _seconds(partial(keras.applications.ResNet50, weights=None), 2),
            ]
        )
        table(
            "From Python (seconds)", ("Call", "MNASNet at 64 x 64", "ResNet-50 at 224 x 224"), rows
        )
        table("From the command line (seconds)", ("Command", "Seconds"), _command_rows(Path(place)))
    x, kernel = (
        np.random.default_rng(0).random((1, 64, 56, 56)),
        np.random.default_rng(1).random((64, 64, 3, 3)),
    )
    runs = [
        partial(convtwin.reference.correlate, x, kernel, engine=name)
        for name in ("scipy", "matmul")
    ]
    check(runs[0](), runs[1]())
    table(
        "The reference (seconds)",
        ("Layer", "`scipy.signal`", "Matrix product"),
        [["64 to 64, 3x3, at 56 x 56", *best_times(runs, 1)]],
    )


def _depth_row(depth: int) -> list[Any]:
    kinds = (partial(nn.Conv2d, 8, 8, 3, padding=1), partial(nn.BatchNorm2d, 8), nn.Tanh)
    module, x = (
        nn.Sequential(*(kinds[i % 3]() for i in range(depth))).eval(),
        torch.randn(1, 8, 16, 16),
    )
    ports: list[Any] = []
    calls = (
        lambda: ports.append(convtwin.to_keras(module, x)),
        lambda: convtwin.to_torch(ports[0]),
        lambda: convtwin.transfer(module, ports[0], x),
    )
    times: list[float] = []
    peak = extra_peak(lambda: times.extend(best_times(calls, 1)))
    return [depth, *times, round(peak / 1e6)]


def depth() -> None:
    _depth_row(3)  # loads the kernels
    header = ("Layers", "`to_keras`", "`to_torch`", "`transfer`", "Extra peak MB")
    table("Depth (seconds)", header, map(_depth_row, (200, 2000)))
