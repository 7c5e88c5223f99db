"""Turn each tensor operation of a running module into graph nodes."""

import itertools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from convtwin.backends.rewrites import REWRITES
from convtwin.backends.torch.arrays import dtype_name
from convtwin.backends.torch.read.keeping import Keeper, address
from convtwin.backends.torch.read.memory import Memory
from convtwin.backends.torch.read.registry import READERS, Context
from convtwin.backends.torch.read.training import without_draws
from convtwin.layouts.graph import ops, trees
from convtwin.layouts.graph.core import Problem, Unsupported, Value
from convtwin.layouts.graph.trace import Keep

_LIBRARY = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
# These look at a tensor's shape, type or place, never at its numbers, unless they give a tensor.
_METADATA = {
    *("__get__", "__len__", "__repr__", "__format__", "__hash__", "size", "dim", "ndimension"),
    *("numel", "nelement", "stride", "storage_offset", "element_size", "type", "get_device"),
    *("is_contiguous", "is_floating_point", "is_complex", "is_inference", "is_signed"),
    *("is_same_size", "result_type", "register_hook", "retain_grad", "untyped_storage"),
    *("data_ptr", "cudnn_is_acceptable", "_has_compatible_shallow_copy_type", "_assert"),
}
_FACTORIES = {
    *("zeros_like", "ones_like", "full_like"),
    *("new_zeros", "new_ones", "new_full", "new_tensor", "new"),
}
_UNFILLED = {"empty", "empty_like", "new_empty"}
_RANDOM = {
    *("rand", "randn", "randint", "randperm", "bernoulli", "normal", "uniform", "multinomial"),
    *("poisson", "exponential", "random", "gumbel_softmax"),
}
_AUGMENTED = {
    "__iand__",
    "__ior__",
    "__ifloordiv__",
    "__imod__",
    "__ipow__",
    "__idiv__",
    "__ixor__",
}
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
_DRAWS = "draws random numbers at inference, so no port could give the same output"
_ESCAPE = (
    "takes a value that depends on the input into Python, as control flow on input values does. "
    "Use torch.where, or port the parts around it"
)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in trees.leaves(tree) if isinstance(leaf, torch.Tensor)]


class Tracer(TorchFunctionMode):
    def __init__(self, module: torch.nn.Module, keep_tensors: Keep) -> None:
        super().__init__()
        self.b = Context(keep_tensors)
        self.memory = Memory(self.b, module)
        self._keeper = Keeper(self.b)
        self.overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.pauses = 0
        self._in_no_grad = False
        self._detached: set[Value] = set()  # what the model computed under `torch.no_grad`

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pauses += 1
        try:
            yield
        finally:
            self.pauses -= 1

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is torch._C._set_grad_enabled:
            # An autograd.Function turns them off unseen, and has a `backward` of its own.
            self._in_no_grad = not args[0] and (self._in_no_grad or torch.is_grad_enabled())
            return func(*args)
        with torch.no_grad():
            return self._call(func, args, kwargs or {})

    def _call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", str(func))
        if name in _UNFILLED:
            return func(*args, **kwargs).zero_()  # leftover memory would differ between traces
        if self.pauses or name in _FACTORIES:
            return func(*args, **kwargs)
        if name in _METADATA and not torch.is_tensor(found := func(*args, **kwargs)):
            return found
        if func in REWRITES:
            original = func(*trees.map_leaves(_cloned, args), **kwargs)
            with self:
                return self.restate(original, REWRITES[func](*args, **kwargs))
        rebinds = func == torch.Tensor.data.__set__  # type: ignore[attr-defined]
        target = args[0] if rebinds else _written_tensor(name, args, kwargs)
        if target is not None and not rebinds:
            self._before_write(target)
        if "dropout" in name and args and kwargs.get("p"):
            self.memory.track(args[0])  # of a constant too, it is no constant in training
        is_tracked = any(map(self.memory.is_tracked, tensors_in((args, kwargs))))
        if not is_tracked and not _is_random(func):
            result = func(*args, **kwargs)
            if not self._is_part_of_a_table(func, args, result):
                self._note_views(func, args, kwargs, result)
                return result
            self.memory.track(args[0])

        self.b.site = replace(self.b.site, line=_source_line())
        if target is not None:
            self.memory.track(target)
        arguments = self.values((args, kwargs))
        result = func(*args, **(kwargs if self.b.forces_dropout else without_draws(name, kwargs)))
        outputs = tensors_in(result) if target is None else [target]
        if not outputs:
            if any(isinstance(leaf, Value) and leaf.live for leaf in trees.leaves(arguments)):
                self.b.escapes.append(Problem(self.b.site, _label(func), _ESCAPE))
            return result
        return self._record(func, args, kwargs, arguments, result, target)

    def _before_write(self, target: torch.Tensor) -> None:
        self._keeper.before_write(target)
        if self.memory.is_state(target):
            self.overwritten.append((target, target.detach().clone()))

    def _is_part_of_a_table(self, func: Any, args: tuple[Any, ...], result: Any) -> bool:
        """As in `self.positions[:, :length]`, which is no constant if the length is free."""
        if func is not torch.Tensor.__getitem__ or not self.memory.is_state(args[0]):
            return False
        cut = result.ndim == args[0].ndim and result.numel() < args[0].numel()
        return cut and result.is_floating_point()

    def values(self, tree: Any) -> Any:
        def convert(leaf: Any) -> Any:
            if isinstance(leaf, slice):
                return slice(*map(convert, (leaf.start, leaf.stop, leaf.step)))
            return self._operand(leaf) if isinstance(leaf, torch.Tensor) else leaf

        return trees.map_leaves(convert, tree)

    def _operand(self, tensor: torch.Tensor) -> Value:
        value = self.memory.value(tensor)
        if self._in_no_grad or value not in self._detached:
            return value
        return self.b.once(("detached", value), lambda: self.b.apply("stop_gradient", value))

    def _record(
        self, func: Any, args: Any, kwargs: Any, arguments: Any, result: Any, target: Any
    ) -> Any:
        outputs = tensors_in(result) if target is None else [target]
        try:
            found = self._read(
                func, arguments[0], arguments[1], [(t.shape, t.dtype) for t in outputs]
            )
            if target is not None:
                if found[0].live and self.memory.is_state(target):
                    raise Unsupported("stores its input in the module's own state")
                self.memory.write(target, found[0])
        except Unsupported as why:
            op = ops.Opaque(_label(func), str(why))
            found = self.unknown(op, arguments, outputs)
            if target is not None:
                self.memory.lose(target, lambda root: self.unknown(op, found, [root])[0])
        if target is None and args and result is args[0] and found[0] is not arguments[0][0]:
            # Dropout at inference returns its input, whose other users must not go through it.
            result = outputs[0] = result.view_as(result)
        if target is None:
            self._note_views(func, args, kwargs, result)
        for tensor, value in zip(outputs, found, strict=True):
            self.hold(tensor, value)
        if self._in_no_grad:
            given = trees.leaves(arguments)
            self._detached.update(v for v in found if v.live and v.is_float and v not in given)
        return result

    def _read(self, func: Any, args: Any, kwargs: Any, results: Any) -> list[Value]:
        reader = READERS.get(func)
        if reader is None:
            raise Unsupported(_DRAWS if _is_random(func) else "is not supported")
        options = {_KEYWORDS.get(key, key): option for key, option in kwargs.items()}
        args = (*([options.pop("input")] if "input" in options else []), *args)
        for key in ("out", "inplace", "_stacklevel", "memory_format"):
            options.pop(key, None)
        self.b.shapes = [tuple(shape) for shape, _ in results]
        self.b.dtype = dtype_name(results[0][1])
        given = [leaf.dtype for leaf in trees.leaves(args) if isinstance(leaf, Value)]
        if any("complex" in dtype for dtype in (self.b.dtype, *given)):
            raise Unsupported("works on complex numbers, which Keras lacks")
        try:
            found = reader(self.b, *args, **options)
        except (TypeError, ValueError, ArithmeticError, LookupError, AttributeError) as error:
            raise Unsupported(f"is not supported with these arguments ({error})") from error
        found = trees.leaves(found) if isinstance(found, tuple | list) else [found]
        if [value.shape for value in found] != [tuple(shape) for shape, _ in results]:
            raise Unsupported("is not supported with these arguments")
        return [self.b.cast(v, dtype_name(t)) for v, (_, t) in zip(found, results, strict=True)]

    def unknown(self, op: ops.Opaque, arguments: Any, outputs: list[torch.Tensor]) -> list[Value]:
        operands = [leaf for leaf in trees.leaves(arguments) if isinstance(leaf, Value)]
        results = [(tuple(tensor.shape), dtype_name(tensor.dtype)) for tensor in outputs]
        return list(self.b.add_node(op, operands, results))

    def hold(self, tensor: torch.Tensor, value: Value) -> None:
        self.memory.bind(tensor, value)
        self._keeper.keep(tensor, value)

    def _note_views(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        if not args or not isinstance(parent := args[0], torch.Tensor):
            return
        outputs = tensors_in(result)
        rest, results = args[1:], [(tensor.shape, tensor.dtype) for tensor in outputs]

        def take(position: int) -> Callable[[Value], Value]:
            return lambda whole: self._read(
                func, (whole, *self.values(rest)), self.values(kwargs), results
            )[position]

        for position, tensor in enumerate(outputs):
            if tensor is not parent and func in READERS and 0 != address(tensor) == address(parent):
                self.memory.add_view(tensor, parent, take(position))

    def restate(self, original: Any, rewritten: Any) -> Any:
        """Go on from a rewrite's values, with the original's numbers to verify them by."""
        with self.paused():
            pairs = itertools.zip_longest(tensors_in(original), tensors_in(rewritten))
            for real, restated in pairs:
                if real is None or restated is None or real.shape != restated.shape:
                    why = "has a registered rewrite that returns other shapes than it does"
                    self.b.escapes.append(Problem(self.b.site, "This step", why))
                else:
                    self.hold(real, self.memory.value(restated))
        return original


def _is_random(func: Any) -> bool:
    return getattr(func, "__name__", "").removesuffix("_like").rstrip("_") in _RANDOM


def _cloned(leaf: Any) -> Any:
    return leaf.clone() if isinstance(leaf, torch.Tensor) else leaf


def _written_tensor(name: str, args: tuple[Any, ...], kwargs: Any) -> torch.Tensor | None:
    in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    if in_place or name == "__setitem__" or name in _AUGMENTED or kwargs.get("inplace"):
        written = args[0] if args else kwargs.get("input", kwargs.get("tensor"))
    else:
        written = kwargs.get("out")
    return written if isinstance(written, torch.Tensor) else None


def _label(func: Any) -> str:
    name = torch.overrides.resolve_name(func) or getattr(func, "__name__", str(func))
    return str(name).removesuffix(".__get__")


def _source_line() -> str:
    """The innermost line of the model's own code, if any runs between here and its call."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "_call_model":
        if not frame.f_code.co_filename.startswith(_LIBRARY):
            return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        frame = frame.f_back
    return ""
