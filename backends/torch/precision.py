"""Switch off what trades bits for speed: TF32 keeps ten, and makes a right port look wrong."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


@contextmanager
def full_precision() -> Iterator[None]:
    backends: Any = torch.backends
    on_cuda = torch.cuda.is_initialized()
    cpu, cudnn = backends.mkldnn, backends.cudnn
    switches = [cpu.matmul, cpu.conv, cpu.rnn, backends.cuda.matmul]
    switches += [cudnn.conv, cudnn.rnn] if on_cuda else []
    with ExitStack() as stack:
        for device in ("cpu", "cuda"):
            stack.enter_context(torch.autocast(device, enabled=False))
        if any(switch.fp32_precision in ("tf32", "bf16") for switch in switches):
            for switch in switches:
                stack.callback(_restore, switch, switch.fp32_precision)
            # Reading one of the older settings raises unless it agrees with the switches.
            with suppress(RuntimeError):
                precision = torch.get_float32_matmul_precision()
                stack.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
            with suppress(RuntimeError):
                if on_cuda and cudnn.allow_tf32:
                    stack.callback(setattr, cudnn, "allow_tf32", True)
                    cudnn.allow_tf32 = False
            for switch in switches:
                switch.fp32_precision = "ieee"
        yield


def _restore(switch: Any, precision: str) -> None:
    """One that only followed a wider setting goes on following it."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision
