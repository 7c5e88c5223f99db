"""Port, compare and explain CNNs across PyTorch (NCHW) and Keras 3 (NHWC).

Importing this loads no framework, nor even NumPy: each name is imported when it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convtwin import layouts, lessons, loading, reference, testing
    from convtwin.backends.rewrites import register
    from convtwin.backends.training import OptimizerError
    from convtwin.diagnosis.verbs import compare
    from convtwin.layouts.errors import ConvtwinError, ExampleError, MismatchError, UnsupportedError
    from convtwin.loading import LoadError, load
    from convtwin.porting.verbs import to_keras, to_torch, write_source
    from convtwin.reports.model import Cause, Finding, Report
    from convtwin.transferring.optimizers import transfer_optimizer
    from convtwin.transferring.verbs import AmbiguousPairingError, transfer

_HOMES = {
    "backends.rewrites": ("register",),
    "backends.training": ("OptimizerError",),
    "layouts.errors": ("ConvtwinError", "ExampleError", "MismatchError", "UnsupportedError"),
    "loading": ("LoadError", "load"),
    "porting.verbs": ("to_keras", "to_torch", "write_source"),
    "diagnosis.verbs": ("compare",),
    "reports.model": ("Cause", "Finding", "Report"),
    "transferring.optimizers": ("transfer_optimizer",),
    "transferring.verbs": ("AmbiguousPairingError", "transfer"),
}
_MODULES = ("layouts", "lessons", "loading", "reference", "testing")

__all__ = [
    "AmbiguousPairingError",
    "Cause",
    "ConvtwinError",
    "ExampleError",
    "Finding",
    "LoadError",
    "MismatchError",
    "OptimizerError",
    "Report",
    "UnsupportedError",
    "compare",
    "layouts",
    "lessons",
    "load",
    "loading",
    "reference",
    "register",
    "testing",
    "to_keras",
    "to_torch",
    "transfer",
    "transfer_optimizer",
    "write_source",
]


def _import(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # or a type checker would accept every misspelt name, as Any
    __getattr__ = _import


def __dir__() -> list[str]:
    return __all__
