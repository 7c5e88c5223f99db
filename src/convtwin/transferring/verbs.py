"""`transfer`."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from convtwin.capture.frameworks import ONE_AT_A_TIME, is_keras
from convtwin.diagnosis.comparison import Comparison
from convtwin.layouts.errors import ConvtwinError, MismatchError
from convtwin.layouts.graph.core import Weight
from convtwin.reports.model import Report
from convtwin.transferring.accounting import accounted
from convtwin.transferring.plan import Plan
from convtwin.transferring.rollback import undone_on_error
from convtwin.twins.feeding import both_sides
from convtwin.twins.pairs import Twins, paired
from convtwin.twins.recompute import NotComputable
from convtwin.twins.rerun import rerun

__tracebackhide__ = True  # pytest then points at the user's line


class AmbiguousPairingError(ConvtwinError):
    """Several pairings fit equally well. `pairs` is one of them, to check and pass back."""

    def __init__(self, pairs: dict[str, str]) -> None:
        super().__init__(pairs)
        self.pairs = pairs

    def __str__(self) -> str:
        return (
            "Some layers are alike in shape, connections and options, and their names do not tell "
            f"which is which. If they pair in running order, pass\n  pairs={self.pairs!r}"
        )


def transfer(
    source: Any,
    target: Any,
    example: Any = None,
    *,
    pairs: Mapping[str, str] | None = None,
    partial: bool = False,
) -> Report:
    """Copy the weights of `source` into its twin `target`, pairing layers by structure.

    If the two do not then agree, this raises `MismatchError` with the report, and `target` is as
    it was. `example` is an input in the layout of `source`. `pairs` maps names of source layers
    to names of target layers. With `partial`, layers without a partner are left, and listed.
    """
    with ONE_AT_A_TIME:
        sides = both_sides(source, target, example, lambda given: _build(target, given), False)
        twins = paired(*sides, pairs, trust_values=False)
        check_pairing(twins)
        plan = Plan(twins)
        with undone_on_error(in_place=not twins.b.is_keras) as write:
            for weight, array in _planned(plan):
                write(weight, array)
            names = {x.name: y.name for x, y in twins.pairing.pairs if x.weights and y.weights}
            after = paired(twins.a, rerun(twins), names if pairs else None, trust_values=True)
            report = Comparison(after, partial).report()
            report = accounted(report, twins, plan.notes, partial)
            if not report.ok:
                raise MismatchError(f"The weights were not transferred. {report}", report)
    return report


def _planned(plan: Plan) -> Iterator[tuple[Weight, np.ndarray]]:
    try:
        yield from plan.writes()
    except NotComputable as error:
        raise ConvtwinError(
            "The source computes a weight by a step that convtwin does not know. "
            "Restate that step with convtwin.register."
        ) from error


def _build(target: Any, example: Any) -> None:
    """A subclassed Keras model has no weights until its first call."""
    if is_keras(target) and not target.built:
        state = random.getstate()
        try:
            target(example)
        except Exception as error:  # it is the user's code
            raise ConvtwinError(
                f"{target.name} is not built, and does not run on the source's input in Keras's "
                "layout. Make it anew, and call it once on an input of its own."
            ) from error
        finally:
            random.setstate(state)


def check_pairing(twins: Twins) -> None:
    pairing = twins.pairing
    if pairing.guesses:
        tied = {x.key for x, _ in pairing.guesses}
        places = [x.before for x, _ in pairing.guesses]
        raise AmbiguousPairingError(
            {x.name: y.name for x, y in pairing.pairs if x.key in tied and x.before in places}
        )
    left = (*pairing.only_a, *pairing.only_b)
    learned = any(weight.is_parameter for anchor in left for weight in anchor.weights)
    if learned and not any(x.weights for x, _ in pairing.pairs):
        report = Comparison(twins).report()
        raise MismatchError(f"No weighted layer has a partner of its shape. {report}", report)
