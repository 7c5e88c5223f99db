"""The float64 SciPy reference, channels first, under its public name."""

from convtwin.backends.reference import *  # noqa: F403
