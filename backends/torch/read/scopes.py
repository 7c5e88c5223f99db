"""Follow which module is running, and put registered rewrites in the place of theirs."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from convtwin.backends.rewrites import rewrite_for
from convtwin.backends.torch.read.norms import stochastic_depth
from convtwin.backends.torch.read.tracer import Tracer, tensors_in
from convtwin.backends.torch.read.training import DROP_PATH
from convtwin.layouts.graph import trees
from convtwin.layouts.graph.core import Frame, Site

_WRAPPED_AS = {"DataParallel": "module", "DistributedDataParallel": "module"}
_WRAPPED_AS |= {"OptimizedModule": "_orig_mod"}


def unwrapped(module: nn.Module) -> nn.Module:
    while inner := _WRAPPED_AS.get(type(module).__name__):
        module = getattr(module, inner)
    return module


@contextmanager
def following(root: nn.Module, tracer: Tracer) -> Iterator[None]:
    paths = {module: tuple(filter(None, name.split("."))) for name, module in root.named_modules()}
    calls = itertools.count()
    stack: list[tuple[nn.Module, Site, Any]] = []
    b = tracer.b
    b.module = root

    def enter(module: nn.Module, args: Any, kwargs: Any) -> Any:
        whole = not tracer.pauses and bool(rewrite_for(module, "forward"))
        stack.append((b.module, b.site, (args, kwargs) if whole else None))
        b.module = module
        if module is not root:
            frame = Frame(paths[module], type(module).__name__, next(calls), _is_plain(module))
            b.site = Site((*b.site.scope, frame))
        if not whole:
            return None
        tracer.pauses += 1
        # The original runs unseen, so it gets copies that it may overwrite or return.
        return trees.map_leaves(lambda x: x.clone() if tensors_in(x) else x, (args, kwargs))

    def leave(module: nn.Module, args: Any, output: Any) -> Any:
        outer, site, call = stack.pop()
        if call and (rewrite := rewrite_for(module, "forward")):
            tracer.pauses -= 1
            tracer.restate(output, rewrite(module, *call[0], **call[1]))
        elif args and output is args[0] and (rate := _drop_path_rate(module)):
            output = stochastic_depth(output, rate, getattr(module, "mode", "row") != "batch")
        b.module, b.site = outer, site
        return output

    with ExitStack() as hooks:
        for module in paths:
            hooks.enter_context(
                module.register_forward_pre_hook(enter, prepend=True, with_kwargs=True)
            )
            hooks.enter_context(module.register_forward_hook(leave))
        yield


def _drop_path_rate(module: nn.Module) -> float:
    """Known by name, since many libraries and models have a copy of their own."""
    if not DROP_PATH.search(type(module).__name__):
        return 0
    rates = (getattr(module, name, None) for name in ("p", "drop_prob", "rate", "drop_rate"))
    return next((rate for rate in rates if isinstance(rate, float)), 0)


def _is_plain(module: nn.Module) -> bool:
    return type(module) is nn.Sequential or type(module).__name__ in _WRAPPED_AS
