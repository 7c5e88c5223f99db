"""Reports, findings and their causes, as plain data that can show itself."""

import json
import os
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from convtwin.layouts.errors import printable
from convtwin.reports.saving import save_as

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderResult


class Cause(StrEnum):
    """Why two layers differ. Each member equals its name as a string, such as "padding"."""

    FLATTEN_ORDER = "flatten-order"
    KERNEL_AXES = "kernel-axes"
    KERNEL_FLIPPED = "kernel-flipped"
    CHANNEL_ORDER = "channel-order"
    INPUT_SCALE = "input-scale"
    PADDING = "padding"
    STRIDE = "stride"
    POOL_PAD_VALUE = "pool-pad-value"
    POOL_DIVISOR = "pool-divisor"
    NORM_EPSILON = "norm-epsilon"
    MISSING_BIAS = "missing-bias"
    ACTIVATION = "activation"
    EXTRA_SOFTMAX = "extra-softmax"
    WRONG_AXIS = "wrong-axis"
    RESIZE = "resize"
    SHUFFLE_ORDER = "shuffle-order"
    CONCAT_ORDER = "concat-order"
    GATE_ORDER = "gate-order"
    TRAINING_MODE = "training-mode"
    WEIGHTS_DIFFER = "weights-differ"
    STRUCTURE = "structure"
    NORM_MOMENTUM = "norm-momentum"
    DROPOUT = "dropout"
    TRAINABLE = "trainable"


# Lessons by name only, since they import reports.
_LESSONS = {
    Cause.FLATTEN_ORDER: "flatten-order",
    Cause.KERNEL_AXES: "kernel-axes",
    Cause.KERNEL_FLIPPED: "convolution",
    Cause.CHANNEL_ORDER: "input-pixels",
    Cause.INPUT_SCALE: "input-pixels",
    Cause.PADDING: "same-padding",
    Cause.STRIDE: "stride-padding",
    Cause.POOL_PAD_VALUE: "pooling-edges",
    Cause.POOL_DIVISOR: "pooling-edges",
    Cause.NORM_EPSILON: "batch-norm",
    Cause.MISSING_BIAS: "wiring",
    Cause.ACTIVATION: "activations",
    Cause.EXTRA_SOFTMAX: "activations",
    Cause.WRONG_AXIS: "layouts",
    Cause.RESIZE: "resize-shuffle",
    Cause.SHUFFLE_ORDER: "resize-shuffle",
    Cause.CONCAT_ORDER: "wiring",
    Cause.GATE_ORDER: "wiring",
    Cause.TRAINING_MODE: "training-mode",
    Cause.WEIGHTS_DIFFER: "wiring",
    Cause.STRUCTURE: "wiring",
    Cause.NORM_MOMENTUM: "lockstep",
    Cause.DROPOUT: "lockstep",
    Cause.TRAINABLE: "lockstep",
}


@dataclass(frozen=True)
class Finding:
    """One fault. `a` and `b` name the layer in each model, and `values` says what each does."""

    cause: Cause
    a: str
    b: str
    values: tuple[str, str]
    detail: str
    fix: str  # a line for each side that can be changed
    sites: tuple[str, str]  # the names with class and source line
    error: float | None = None  # on identical input, relative to the largest value
    # One channel of each side's result on identical input, as a 2-D array of at most 128 x 128.
    maps: tuple[np.ndarray, np.ndarray] | None = field(default=None, repr=False, compare=False)

    @property
    def lesson(self) -> str:
        """The name of the lesson that shows this fault happen."""
        return _LESSONS[self.cause]

    @property
    def lesson_command(self) -> str:
        """The command that runs that lesson."""
        return f"convtwin learn {self.lesson}"

    def __str__(self) -> str:
        head = f"{self.sites[0]} and {self.sites[1]} differ: {self.cause}"
        lines = (printable(line) for line in (self.detail, *self.fix.split("\n")) if line)
        return "\n  ".join([printable(head), *lines, f"Lesson: {self.lesson_command}"])


@dataclass(frozen=True)
class Layer:
    """Two places that should hold the same numbers. Errors are relative to the largest value.

    `error` is between what the two models computed, so it includes all that came before; it is
    None where their shapes differ. `same_input_error` is None where it could not be measured.
    """

    a: str
    b: str
    kind: str
    shape: tuple[int, ...]  # of the first model's result, channels first, without the batch
    error: float | None
    same_input_error: float | None
    ok: bool = True


@dataclass(frozen=True)
class Report:
    """`findings` holds only what changes the numbers; the rest is in `notes`."""

    models: tuple[str, str]
    frameworks: tuple[str, str]
    layers: list[Layer] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: float | None = None  # the largest over the outputs
    left: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))  # by a transfer
    # With `training=True`: each output, gradient and statistic, with its `error` alone.
    training: list[Layer] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether there is no finding."""
        return not self.findings

    # The renderings are imported on use: they import this file, and Rich, Jinja2 or Pillow.

    def __repr__(self) -> str:
        counts = f"findings={len(self.findings)} layers={len(self.layers)} notes={len(self.notes)}"
        return f"<Report {self.models!r} ok={self.ok} {counts}>"

    def __str__(self) -> str:
        from convtwin.reports.outline import plain_text

        return plain_text(self)

    def __rich_console__(self, console: "Console", options: "ConsoleOptions") -> "RenderResult":
        from convtwin.reports.terminal import render

        yield render(self)

    def show(self, *, everything: bool = False) -> None:
        """Print to the terminal. With `everything`, no layer and no finding is folded away."""
        from rich.console import Console

        from convtwin.reports.terminal import render

        Console().print(render(self, everything))

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, without the feature maps."""
        from convtwin.reports.data import to_dict

        return to_dict(self)

    def to_json(self) -> str:
        """`to_dict` as strict JSON."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_html(self) -> str:
        """One page that has no script and fetches nothing."""
        from convtwin.reports.page import page

        return page(self)

    def _repr_html_(self) -> str:
        from convtwin.reports.page import framed

        height = 520 if self.ok else 1150  # down to the first finding's fix
        return framed(self.to_html(), str(self), height)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .html, .json or .txt file, whole or not at all."""
        formats = {".html": self.to_html, ".json": self.to_json, ".txt": self.__str__}
        save_as(path, "a report", formats)
