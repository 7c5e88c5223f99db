"""One training step of a module, which leaves no trace on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from convtwin.backends.torch.arrays import to_numpy, to_tensor
from convtwin.backends.torch.read import TorchSource
from convtwin.backends.torch.read.tracer import tensors_in
from convtwin.backends.torch.read.untouched import at_inference
from convtwin.backends.training import STOCHASTIC_DEPTH, TrainingStep


class _WithoutDropout(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if "dropout" in getattr(func, "__name__", ""):
            return args[0] if args else kwargs["input"]
        if func is F.scaled_dot_product_attention:
            kwargs.pop("dropout_p", None)
            args = (*args[:4], 0.0, *args[5:]) if args[4:] else args
        return func(*args, **kwargs)


def training_step(
    source: TorchSource, inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray]
) -> TrainingStep:
    root = source.module
    flags = {module: module.training for module in root.modules()}
    with at_inference(root):
        # A model that is being trained may keep some layers in eval mode on purpose.
        if flags[root]:
            for module, flag in flags.items():
                module.training = flag
        else:
            root.train()
        for module in root.modules():
            if isinstance(module, nn.RNNBase | nn.MultiheadAttention):
                module.dropout = 0.0
            module.training &= type(module).__name__ not in (*STOCHASTIC_DEPTH, "RReLU")
        leaves = [to_tensor(array).to(source.device) for array in inputs]
        leaves = [x.requires_grad_(x.is_floating_point()) for x in leaves]
        with _WithoutDropout():
            # Auxiliary heads add outputs in training, after the usual ones.
            outputs = tensors_in(source.call([x.clone() for x in leaves]))[: len(cotangents)]
        products = zip(outputs, cotangents, strict=True)
        loss: Any = sum((y * to_tensor(c).to(y.device)).sum() for y, c in products)
        wanted = [x for x in (*leaves, *root.parameters()) if x.requires_grad]
        found = [torch.zeros_like(x) for x in wanted]
        if loss.requires_grad:
            found = list(torch.autograd.grad(loss, wanted, materialize_grads=True))
        gradients = {id(x): to_numpy(g.to_dense()) for x, g in zip(wanted, found, strict=True)}
        return TrainingStep(
            [to_numpy(y) for y in outputs],
            [gradients.pop(id(x), None) for x in leaves],
            gradients,
            {id(buffer): to_numpy(buffer).copy() for buffer in root.buffers()},
        )
