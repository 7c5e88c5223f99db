"""Open the model and weight files that people have, without running code from them."""

from convtwin.backends.saved import LoadError, UntrustedError
from convtwin.loading.verbs import has_weights, load

__all__ = ["LoadError", "UntrustedError", "has_weights", "load"]
