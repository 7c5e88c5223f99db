"""Follow which module is running, and read whole the modules that have a reader of their own."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from convtwin.backends.rewrites import implementing_class, rewrite_for
from convtwin.backends.torch.read.registry import MODULE_READERS
from convtwin.backends.torch.read.tracer import Tracer, tensors_in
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
        whole = not tracer.pauses and bool(rewrite_for(module, "forward") or _reader(module))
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

    def leave(module: nn.Module, _: Any, output: Any) -> None:
        outer, site, call = stack.pop()
        if call:
            args, kwargs = call
            if rewrite := rewrite_for(module, "forward"):
                tracer.pauses -= 1
                tracer.restate(output, rewrite(module, *args, **kwargs))
            else:
                tracer.hold(output, _reader(module)(b, module, *tracer.values(args)))
                tracer.pauses -= 1
        b.module, b.site = outer, site

    with ExitStack() as hooks:
        for module in paths:
            hooks.enter_context(
                module.register_forward_pre_hook(enter, prepend=True, with_kwargs=True)
            )
            hooks.enter_context(module.register_forward_hook(leave))
        yield


def _reader(module: nn.Module) -> Any:
    return MODULE_READERS.get(implementing_class(module, "forward").__name__)


def _is_plain(module: nn.Module) -> bool:
    return type(module) is nn.Sequential or type(module).__name__ in _WRAPPED_AS
