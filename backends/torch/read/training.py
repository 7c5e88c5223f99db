"""What a module's own code does in training alone."""

import copy
import dis
import functools
import inspect
import re
from collections.abc import Callable, Set
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from convtwin.backends.torch.read.untouched import at_inference, tensors_of
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Graph, Weight
from convtwin.layouts.graph.dropouts import is_idle_dropout, values_in, without_dropout
from convtwin.layouts.graph.generalise import first_difference
from convtwin.layouts.graph.trace import Trace

DROP_PATH = re.compile("DropPath|StochasticDepth|DropConnect")


def rehearse(
    root: nn.Module, plain: Trace, trace: Callable[[nn.Module, Set[type]], Trace]
) -> tuple[Graph | None, list[str]]:
    """The graph with the dropout that training branches add, and a note on each that does more.

    `trace` runs a model with the modules of some classes in training mode.
    """

    def trained(kinds: Set[type]) -> Graph | None:
        # Training code may change anything, or fail in any way. What the copy's closures still
        # reach of the original is put back.
        with suppress(Exception), at_inference(root):
            found = trace(_copy_of(root), kinds)
            return found.graph if _same_at_inference(plain, found) else None
        return None

    kinds = list(filter(_branches_on_training, dict.fromkeys(map(type, root.modules()))))
    if not kinds:
        return None, []
    if graph := trained(set(kinds)):
        return graph if _dropouts(graph) != _dropouts(plain.graph) else None, []
    harmless = {kind for kind in kinds if kinds[1:] and trained({kind})}
    others = [kind.__name__ for kind in kinds if kind not in harmless]
    notes = [f"What {name}'s own code does only in training is left out." for name in others]
    return trained(harmless) if harmless else None, notes


def _copy_of(root: nn.Module) -> nn.Module:
    # PyTorch refuses to copy a computed tensor, such as the one that the old weight norm holds.
    computed = {id(x): x.detach().clone() for x in tensors_of(root) if not x.is_leaf}
    return copy.deepcopy(root, computed)


def without_draws(name: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keywords with which a function of this name drops nothing."""
    idle = {"training": False, "dropout_p": 0.0} if "dropout" in name or "attention" in name else {}
    return {key: idle.get(key, option) for key, option in kwargs.items()}


def _branches_on_training(kind: type) -> bool:
    if issubclass(kind, _NormBase) or DROP_PATH.search(kind.__name__):  # read in their own ways
        return False
    own = (base for base in kind.__mro__ if not base.__module__.startswith("torch."))
    methods = (item for base in own for name, item in vars(base).items() if name != "train")
    functions = map(inspect.unwrap, filter(inspect.isfunction, methods))
    return any(_tests_the_flag(f.__code__) for f in functions if hasattr(f, "__code__"))


@functools.lru_cache(256)
def _tests_the_flag(code: Any) -> bool:
    return "training" in code.co_names and any(
        load.argval == "training" and re.search("JUMP.*_IF|NOT|TO_BOOL|COPY", then.opname)
        for load, then in pairwise(dis.get_instructions(code))
    )


def _dropouts(graph: Graph) -> list[ops.Op]:
    return [node.op for node in graph.nodes if is_idle_dropout(node) and node.op != ops.Dropout(0)]


def _same_at_inference(a: Trace, b: Trace) -> bool:
    first, second = without_dropout(a.graph), without_dropout(b.graph)
    if first_difference(first, second) or len(first.escapes) != len(second.escapes):
        return False
    operands = zip(values_in(first), values_in(second), strict=True)
    constants = [(x, y) for x, y in operands if isinstance(x, Weight) and x.is_constant]
    return [n.op for n in first.nodes] == [n.op for n in second.nodes] and all(
        isinstance(y, Weight) and np.array_equal(x.read(), y.read()) for x, y in constants
    )
