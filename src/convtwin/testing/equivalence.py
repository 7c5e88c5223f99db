"""`assert_equivalent`."""

from collections.abc import Mapping
from typing import Any

from convtwin.diagnosis.verbs import compare
from convtwin.layouts.errors import MismatchError
from convtwin.reports.model import Report

__tracebackhide__ = True  # pytest then points at the user's line


class NotEquivalentError(MismatchError, AssertionError):
    """The message is the diagnosis, and `report` has it as data."""


def assert_equivalent(
    a: Any,
    b: Any,
    example: Any = None,
    *,
    training: bool = False,
    pairs: Mapping[str, str] | None = None,
) -> Report:
    """Fail unless two models agree, layer by layer. The arguments are those of `compare`."""
    report = compare(a, b, example, training=training, pairs=pairs)
    if not report.ok:
        raise NotEquivalentError(str(report), report)
    return report
