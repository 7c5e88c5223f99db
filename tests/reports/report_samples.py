"""Reports made by hand, so that the renderings are tested without a framework."""

import math

import numpy as np

from convtwin.reports.model import Cause, Finding, Layer, Report

HOSTILE = "[bold]<script>alert(1)</script>\x1b[2J\"'"


def finding(number=0, cause=Cause.PADDING, **changes):
    fields = {
        "a": f"features.{number}",
        "b": f"conv2d_{number}",
        "values": ("padding (1, 1)", "padding (0, 1)"),
        "detail": "PyTorch has padding (1, 1); Keras has padding (0, 1).",
        "fix": "Fix in Keras: ZeroPadding2D(1)\nFix in PyTorch: F.pad(x, (0, 1, 0, 1))",
        "sites": (f"features.{number} (Conv2d, net.py:41)", f"conv2d_{number}"),
        "error": 0.5,
    }
    return Finding(cause, **fields | changes)


def layers(count, faults=()):
    def layer(n):
        own = 0.5 if n in faults else 1e-7
        total = 0.5 if n >= min(faults, default=count) else 1e-7
        return Layer(f"features.{n}", f"conv2d_{n}", "Conv", (4, 8, 8), total, own, n not in faults)

    return list(map(layer, range(count)))


def report(count=9, faults=(), cause=Cause.PADDING, **changes):
    fields = {
        "layers": layers(count, faults),
        "findings": [finding(n, cause) for n in faults],
        "error": 0.5 if faults else 1e-7,
    }
    return Report(("Net", "net"), ("PyTorch", "Keras"), **fields | changes)


def awkward():
    """Every kind of map and of error that a comparison can give."""
    x = np.random.default_rng(0).normal(size=(12, 16)).astype("float32")
    maps = [
        (x, x[:7, :7]),
        (x.reshape(1, -1)[:, :128], x.reshape(1, -1)[:, 64:]),
        (x, np.where(x > 1, np.nan, np.where(x < -1, np.inf, x))),
        (x * np.nan, x * np.nan),
        (np.zeros((1, 1)), np.zeros((1, 1))),
        None,
    ]
    errors = [math.inf, 0.5, np.float32(2), math.nan, 0.0, None]
    pairs = list(enumerate(zip(errors, maps, strict=True)))
    return report(
        layers=[
            Layer(f"a{n}", f"b{n}", "Conv", (np.int64(4),), e, e, False) for n, (e, _) in pairs
        ],
        findings=[finding(n, error=e, maps=both) for n, (e, both) in pairs],
        error=math.inf,
    )


def hostile():
    both = (HOSTILE, HOSTILE)
    found = Finding(Cause.STRUCTURE, *both, both, HOSTILE, HOSTILE, both)
    row = Layer(*both, HOSTILE, (1,), 1.0, 1.0, False)
    return Report(both, both, [row], [found] * 12, [HOSTILE])
