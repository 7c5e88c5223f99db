"""Assertions for a test suite, whose failure messages say what to change."""

from convtwin.testing.equivalence import NotEquivalentError, assert_equivalent
from convtwin.testing.refereeing import assert_matches_reference

__all__ = ["NotEquivalentError", "assert_equivalent", "assert_matches_reference"]
