"""`compare`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from convtwin.capture.frameworks import ONE_AT_A_TIME, is_torch
from convtwin.diagnosis.comparison import Comparison
from convtwin.reports.model import Report
from convtwin.twins.feeding import both_sides
from convtwin.twins.pairs import paired


def compare(
    a: Any,
    b: Any,
    example: Any = None,
    *,
    training: bool = False,
    pairs: Mapping[str, str] | None = None,
) -> Report:
    """Find every place where two models differ at inference, with its cause and the fix.

    Either may be a PyTorch module or a Keras model. `example` is an input in the layout of `a`,
    and may be left out if a Keras model states its input shape. Neither model is changed.
    With `training`, a training step is compared too: outputs, gradients and statistics.
    """
    with ONE_AT_A_TIME:
        twins = paired(*both_sides(a, b, example), pairs, trust_values=True)
        report = Comparison(twins).report(training)
    notes = [
        f"{name} is in training mode. It was compared as after eval()."
        for model, name in zip((a, b), report.models, strict=True)
        if is_torch(model) and model.training and not training
    ]
    return replace(report, notes=[*report.notes, *notes])
