"""Run a module as at inference, and leave it and the process as they were."""

import random
import sys
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import nn

from convtwin.backends.torch.precision import full_precision


def tensors_of(root: nn.Module) -> list[torch.Tensor]:
    """Parameters, buffers, and the tensors that are plain attributes."""
    held = (x for module in root.modules() for x in vars(module).values() if torch.is_tensor(x))
    return [*root.parameters(), *root.buffers(), *held]


@contextmanager
def at_inference(root: nn.Module, but: Container[type] = ()) -> Iterator[None]:
    """Modules of the classes in `but` are in training mode, though their children are not."""
    with ExitStack() as stack:
        for module in root.modules():
            stack.enter_context(_attributes_restored(module))
        for module in root.modules():  # only now: a compiled module sets its child's flag too
            # Not `eval()`: a module may override it to change its weights.
            module.training = type(module) in but
        tensors, parameters = tensors_of(root), set(root.parameters())
        for tensor in tensors:
            if tensor in parameters:
                stack.callback(setattr, tensor, "data", tensor.data)
            else:
                stack.callback(_restore, tensor, tensor.data, tensor.detach().clone())
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        # With the same draws in each trace, a random number would pass for a constant.
        random.seed()
        np.random.seed()
        devices = {tensor.device.index for tensor in tensors if tensor.is_cuda}
        stack.enter_context(torch.random.fork_rng(sorted(devices)))
        stack.enter_context(torch.inference_mode(False))
        # On, so that the model's own `no_grad` shows. The tracer turns it off for each operation.
        stack.enter_context(torch.enable_grad())
        stack.enter_context(full_precision())
        # Its fast path looks at the values of a mask, and hides the layers within.
        attention = torch.backends.mha
        stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        attention.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _restore(tensor: torch.Tensor, data: torch.Tensor, saved: torch.Tensor) -> None:
    if tensor.layout == torch.strided and not tensor.is_inference():
        tensor.data = data
        if not torch.equal(data, saved):
            data.copy_(saved)


@contextmanager
def _attributes_restored(module: nn.Module) -> Iterator[None]:
    """Also the contents of its dicts and lists, where modules cache what they computed."""
    attributes = dict(vars(module))
    contents = [
        (held, held.copy()) for held in attributes.values() if isinstance(held, dict | list)
    ]
    try:
        yield
    finally:
        vars(module).clear()
        vars(module).update(attributes)
        for held, saved in contents:
            held.clear()
            held.update(saved) if isinstance(held, dict) else held.extend(saved)
