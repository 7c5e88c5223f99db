"""The pictures of a run. They are drawn without pyplot, so they need no screen."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from convtwin.models.data import Images, Score
from convtwin.models.datasets import DataSet
from convtwin.training.history import Epoch, mean_score

# These two stay apart with every common form of colour blindness.
_BLUE, _VERMILION = "#0072b2", "#c04800"
_STYLES = [(_BLUE, "-", "o"), (_VERMILION, "--", "x")]
_CURVE_POINTS = 40
_COLUMNS, _ROWS = 8, 4


def curves(title: str, histories: Mapping[str, Sequence[Epoch]]) -> Figure:
    """Loss and accuracy: a line for the training batches, and a mark for each test."""
    figure = Figure((10, 4.2), layout="constrained")
    figure.suptitle(title, weight="bold")
    loss, accuracy = figure.subplots(1, 2)
    for (name, epochs), (colour, line, mark) in zip(histories.items(), _STYLES, strict=False):
        places, scores = _smoothed(epochs)
        for axes, field in [(loss, "loss"), (accuracy, "accuracy")]:
            trained = [getattr(score, field) for score in scores]
            tested = [getattr(epoch.test, field) for epoch in epochs]
            axes.plot(places, trained, line, color=colour, label=f"{name}, training")
            ends = range(1, len(epochs) + 1)
            axes.plot(ends, tested, mark, color=colour, ms=8, mfc="none", label=f"{name}, test")
    loss.set_title("Cross-entropy loss")
    loss.set_ylim(bottom=0)
    accuracy.set_title("Accuracy")
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    accuracy.legend(loc="lower right")
    for axes in (loss, accuracy):
        axes.set(xlabel="Epochs", xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    return figure


def _smoothed(epochs: Sequence[Epoch]) -> tuple[list[float], list[Score]]:
    """Means over runs of batches: one batch is mostly noise, and one epoch hides the start."""
    batches = [score for epoch in epochs for score in epoch.batches]
    runs = np.array_split(np.arange(len(batches)), min(_CURVE_POINTS, len(batches)))
    places = [float(run.mean() + 0.5) * len(epochs) / len(batches) for run in runs]
    return places, [mean_score([batches[n] for n in run]) for run in runs]


def predictions(
    data_set: DataSet, test: Images, predicted: Mapping[str, NDArray[np.int64]]
) -> Figure:
    """For each twin, the first test images that it got right and the first that it got wrong."""
    figure = Figure((1.35 * _COLUMNS, 1.55 * _ROWS * len(predicted)), layout="constrained")
    panels = figure.subfigures(len(predicted), squeeze=False, hspace=0.04)[:, 0]
    for panel, (name, classes) in zip(panels, predicted.items(), strict=True):
        _draw_grid(panel, name, data_set, test, classes)
    return figure


def _draw_grid(
    panel: SubFigure, name: str, data_set: DataSet, test: Images, classes: NDArray[np.int64]
) -> None:
    right, wrong = np.flatnonzero(classes == test.labels), np.flatnonzero(classes != test.labels)
    panel.suptitle(
        f"{name}: {len(right):,} right (✓) and {len(wrong):,} wrong (✗), the first few of each",
        weight="bold",
    )
    # At 99%, the first images alone would seldom show a mistake.
    half = _ROWS * _COLUMNS // 2
    shown = [*right[:half], *wrong[:half]]
    for axes, n in zip_longest(panel.subplots(_ROWS, _COLUMNS).flat, shown):
        axes.set_axis_off()
        if n is not None:
            axes.imshow(data_set.pixels(test.nhwc[n]), cmap="gray", vmin=0, vmax=1)
            _mark(axes, data_set.classes[classes[n]], data_set.classes[test.labels[n]])


def _mark(axes: Axes, said: str, truth: str) -> None:
    if said == truth:
        axes.set_title(f"✓ {said}", color=_BLUE, size=9)
    else:
        axes.set_title(f"✗ {said}, is {truth}", color=_VERMILION, size=9, weight="bold")
