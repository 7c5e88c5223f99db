"""The extra peak memory of one call, in a process of its own. It reads Linux's /proc."""

import gc
import multiprocessing
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import torch
import torchvision

import convtwin
from benchmarks.speed.timing import check, table


def _status(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def extra_peak(call: Any) -> int:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status("VmRSS")
    call()
    return _status("VmHWM") - before


def _measure(name: str, application: str, verb: str) -> list[Any]:
    x = torch.randn(1, 3, 224, 224)
    convtwin.to_torch(convtwin.to_keras(torch.nn.Conv2d(3, 1, 1), x))  # loads the kernels
    if verb == "to_torch":
        model = getattr(keras.applications, application)(weights=None)
        size, arguments = model.count_params(), (model,)
    else:
        module = torchvision.models.get_model(name).eval()
        twin = [convtwin.to_keras(module, x, verify=False)] if verb == "transfer" else []
        size, arguments = sum(p.numel() for p in module.parameters()), (module, *twin, x)
    extra = extra_peak(lambda: getattr(convtwin, verb)(*arguments))
    return [application, f"`{verb}`", round(4 * size / 1e6), round(extra / 1e6), extra / size / 4]


def _rows() -> Iterator[list[Any]]:
    for names in (("vgg16", "VGG16"), ("convnext_large", "ConvNeXtLarge")):
        for verb in ("to_keras", "to_torch", "transfer"):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                yield pool.apply(_measure, (*names, verb))


def memory() -> None:
    table(
        "Extra peak memory (MB)",
        ("Model", "Call", "Weights", "Extra", "Times the weights"),
        _rows(),
    )


def _there_and_back(width: int) -> None:
    nn, x = torch.nn, torch.randn(2, 3, 9, 9)
    steps = nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.Flatten(), nn.Linear(49 * width, 5)
    module = nn.Sequential(*steps).eval()
    port = convtwin.to_torch(convtwin.to_keras(module, x))
    check(port(x).detach(), module(x).detach())


def _growth_rows() -> Iterator[list[Any]]:
    for width in range(1, 201):
        _there_and_back(width)
        if width % 50 == 0:
            gc.collect()
            yield [
                2 * width,
                round(_status("VmRSS") / 1e6),
                len(gc.get_objects()),
                len(sys.modules),
            ]


def repetition() -> None:
    """Each model is another architecture, and goes to Keras and back."""
    header = ("Conversions", "Resident MB", "Python objects", "Modules")
    table("Many conversions in one process", header, _growth_rows())
