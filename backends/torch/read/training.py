"""What a module's own code does in training alone."""

import dis
import functools
import re
from collections.abc import Callable, Set
from itertools import pairwise
from typing import Any

import numpy as np
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from convtwin.layouts.errors import ConvtwinError
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.trace import Trace

DROP_PATH = re.compile("DropPath|StochasticDepth|DropConnect")


def rehearse(
    root: nn.Module, plain: Trace, trace: Callable[[Set[type]], Trace]
) -> tuple[set[type], list[str]]:
    """The classes whose training branch only adds dropout, and a note on each that does more.

    `trace` runs the model again with the modules of some classes in training mode.
    """
    adding_dropout, notes = set(), []
    for kind in filter(_branches_on_training, dict.fromkeys(map(type, root.modules()))):
        try:
            trained: Trace | None = trace({kind})
        except ConvtwinError:
            trained = None
        if trained is None or not _same_at_inference(plain, trained):
            notes.append(f"What {kind.__name__}'s own code does only in training is left out.")
        elif _dropouts(trained) != _dropouts(plain):
            adding_dropout.add(kind)
    return adding_dropout, notes


def without_draws(name: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keywords with which a function of this name drops nothing."""
    idle = {"training": False, "dropout_p": 0.0} if "dropout" in name or "attention" in name else {}
    return {key: idle.get(key, option) for key, option in kwargs.items()}


def _branches_on_training(kind: type) -> bool:
    if issubclass(kind, _NormBase) or DROP_PATH.search(kind.__name__):  # read in their own ways
        return False
    own = (base for base in kind.__mro__ if not base.__module__.startswith("torch."))
    methods = (item for base in own for name, item in vars(base).items() if name != "train")
    return any(_tests_the_flag(m.__code__) for m in methods if hasattr(m, "__code__"))


@functools.lru_cache(256)
def _tests_the_flag(code: Any) -> bool:
    return "training" in code.co_names and any(
        load.argval == "training" and re.search("JUMP.*_IF|NOT|TO_BOOL", then.opname)
        for load, then in pairwise(dis.get_instructions(code))
    )


def _dropouts(trace: Trace) -> list[ops.Op]:
    found = (node.op for node in trace.graph.nodes)
    return [op for op in found if isinstance(op, ops.Dropout) and op.rate and not op.forced]


def _same_at_inference(a: Trace, b: Trace) -> bool:
    def outline(trace: Trace) -> Any:
        steps = (node.op for node in trace.graph.nodes)
        kept = [op for op in steps if not isinstance(op, ops.Dropout) or (op.forced and op.rate)]
        shapes = [y.shape for y in trace.outputs]
        return kept, shapes, trace.graph.output_tree, len(trace.graph.escapes)

    def close(x: np.ndarray, y: np.ndarray) -> bool:
        return np.allclose(x.astype(float), y.astype(float), 1e-4, 1e-6, equal_nan=True)

    return outline(a) == outline(b) and all(map(close, a.outputs, b.outputs))
