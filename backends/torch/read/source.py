"""A PyTorch module and its example, ready to be traced."""

import inspect
import itertools
from annotationlib import Format
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from convtwin.backends.torch.arrays import dtype_name, to_numpy, to_tensor
from convtwin.backends.torch.read import scopes
from convtwin.backends.torch.read.thresholds import Thresholds
from convtwin.backends.torch.read.tracer import Tracer
from convtwin.backends.torch.read.training import rehearse
from convtwin.backends.torch.read.untouched import at_inference, tensors_of
from convtwin.layouts.errors import ConvtwinError, ExampleError
from convtwin.layouts.graph import trees
from convtwin.layouts.graph.core import Graph, Value
from convtwin.layouts.graph.dropouts import with_dropout_of
from convtwin.layouts.graph.trace import Keep, Trace


class TorchSource:
    framework = "PyTorch"
    may_see_sizes = True

    def __init__(self, module: nn.Module, example: Any) -> None:
        """`example` holds NumPy arrays, and may hold other arguments, which stay as they are."""
        self.module = scopes.unwrapped(module)
        self.name = type(self.module).__name__
        _check_readable(self.module)
        if example is None:
            raise ExampleError(
                f"{self.name} needs an example input, such as torch.randn(1, 3, 224, 224): "
                "a PyTorch module does not state its input shape."
            )
        state = list(itertools.chain(self.module.parameters(), self.module.buffers()))
        self.device = next((x.device for x in tensors_of(self.module)), torch.get_default_device())
        self._arguments = example
        self._tree, arrays = trees.numbered(example, lambda leaf: isinstance(leaf, np.ndarray))
        self._paths = list(arrays)
        dtypes = [dtype_name(tensor.dtype) for tensor in state if tensor.is_floating_point()]
        self.example = [_in_dtype_of_model(array, dtypes) for array in arrays.values()]
        self.open_axes: list[tuple[int, ...]] = [()] * len(arrays)
        self._rehearsals: dict[bool, tuple[Graph | None, list[str]]] = {}

    def trace(
        self, inputs: Sequence[np.ndarray], keep_tensors: Keep = False, follow_buffers: bool = False
    ) -> Trace:
        def trial(module: nn.Module, in_training: Set[type]) -> Trace:
            source = TorchSource(module, self._arguments)
            return source._trace(inputs, False, follow_buffers, in_training)

        trace = self._trace(inputs, keep_tensors, follow_buffers, set())
        if follow_buffers not in self._rehearsals:
            self._rehearsals[follow_buffers] = rehearse(self.module, trace, trial)
        trained, notes = self._rehearsals[follow_buffers]
        graph = with_dropout_of(trained, trace.graph) if trained else trace.graph
        return replace(trace, graph=replace(graph, notes=(*graph.notes, *notes)))

    def size_thresholds(self, inputs: Sequence[np.ndarray]) -> set[float]:
        tensors = [to_tensor(array).to(self.device) for array in inputs]
        # A model that cannot take a subclass of int has shown what it compared until then.
        with at_inference(self.module), torch.no_grad(), Thresholds() as seen, suppress(Exception):
            self.call(tensors)
        return seen.ratios

    def _trace(
        self,
        inputs: Sequence[np.ndarray],
        keep_tensors: Keep,
        follow_buffers: bool,
        in_training: Set[type],
    ) -> Trace:
        with at_inference(self.module, but=in_training):
            tracer = Tracer(self.module, keep_tensors)
            for buffer in self.module.buffers() if follow_buffers else ():
                if buffer.is_floating_point():
                    tracer.memory.track(buffer)
            tensors = [to_tensor(array).to(self.device) for array in inputs]
            values = [Value(array.shape, array.dtype.name) for array in inputs]
            for tensor, value in zip(tensors, values, strict=True):
                tracer.hold(tensor, value)
            try:
                with scopes.following(self.module, tracer), tracer:
                    result = self.call(tensors)
            except Exception as error:
                shapes = ", ".join(f"{array.dtype} {array.shape}" for array in inputs)
                raise ExampleError(
                    f"{self.name} does not run on an input of {shapes}: {tracer.b.site} raised "
                    f"{type(error).__name__}: {error}"
                ) from error
            finally:
                for tensor, saved in reversed(tracer.overwritten):
                    tensor.data.copy_(saved)

            return tracer.b.finish(
                self.name,
                list(zip(self._input_names(), values, inputs, strict=True)),
                self._tree,
                result,
                torch.is_tensor,
                lambda tensor: (tracer.memory.value(tensor), to_numpy(tensor)),
                channels_last=False,
            )

    def call(self, tensors: Sequence[torch.Tensor]) -> Any:
        """The module's result, with these in the place of the example's tensors."""
        return self._call_model(dict(zip(self._paths, tensors, strict=True)))

    def _call_model(self, tensors: dict[trees.Path, torch.Tensor]) -> Any:
        given = trees.map_paths(tensors.get, self._arguments)
        names = self._parameter_names()
        if isinstance(given, dict) and (
            not names or set(given) <= set(names) or (names[1:] and names[0] in given)
        ):
            return self.module(**given)
        if isinstance(given, tuple | list) and (len(names) != 1 or len(given) == 1):
            return self.module(*given)
        return self.module(given)

    def _parameter_names(self) -> list[str]:
        """Empty for a `forward` that takes any number."""
        # Its annotations may name what only a type checker imports.
        signature = inspect.signature(self.module.forward, annotation_format=Format.FORWARDREF)
        parameters = signature.parameters.values()
        named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return named if len(named) == len(parameters) or len(named) > 1 else []

    def _input_names(self) -> list[str]:
        names = self._parameter_names()

        def name(path: trees.Path) -> str:
            first, *rest = path or (0,)
            if isinstance(first, int):
                spread = len(names) > 1 or len(self._paths) == 1
                default = f"{names[0] if names else 'x'}_{first}" if self._paths[1:] else "x"
                first = names[first] if spread and first < len(names) else default
            return "_".join(map(str, (first, *rest)))

        return list(map(name, self._paths))


def _in_dtype_of_model(array: np.ndarray, dtypes: list[str]) -> np.ndarray:
    """NumPy's default is float64, which nobody means for a float32 model."""
    if "float" not in array.dtype.name or array.dtype.name in dtypes:
        return array
    if dtypes:
        return array.astype(dtypes[0])
    return array.astype("float32") if array.dtype == np.float64 else array


def _check_readable(root: nn.Module) -> None:
    for name, module in root.named_modules():
        where = name or type(root).__name__
        if isinstance(module, torch.jit.ScriptModule):
            raise ConvtwinError(
                f"{where} is TorchScript, whose operations cannot be traced. "
                "Build the module from its Python class and load the state_dict into it."
            )
        state = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        if any(nn.parameter.is_lazy(tensor) or tensor.is_meta for tensor in state):
            raise ConvtwinError(f"{where} has no weights yet. Load them, or call the model once.")
