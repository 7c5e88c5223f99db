"""Unpickle tensors and plain containers. Any other class or function becomes an inert stand-in.

`torch.load(weights_only=True)` refuses a whole checkpoint for one `argparse.Namespace` in it.
"""

import codecs
import io
import pickle
from collections import OrderedDict
from collections.abc import Callable
from types import SimpleNamespace
from typing import IO, Any, ClassVar

import torch

from convtwin.backends.saved import MAX_CALLS, MAX_NESTING, MAX_WEIGHT_VALUES, LoadError, check_size

_LEGACY_MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")

type Parts = tuple[dict[str, Any], dict[str, Any]]  # a module's own weights, and its children


class Foreign(dict[Any, Any]):
    """In place of an object of a class that the file names. It keeps items and attributes."""

    state: Any = None
    origin = "", ""  # the module and name of that class

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Foreign:
        return type(self)()

    def append(self, item: Any) -> None:
        self[len(self)] = item

    add = append

    @property
    def is_module(self) -> bool:
        return isinstance(self.state, dict) and {"_modules", "_parameters"} <= self.state.keys()

    def state_dict(self) -> dict[str, Any]:
        """Of the module that this stands in for, but for what its own code would add."""
        return weights_of(self, Foreign._parts)

    def _parts(self) -> Parts:
        fleeting = self.state.get("_non_persistent_buffers_set", ())
        own = {**self.state["_parameters"], **self.state.get("_buffers", {})}
        inner = self.state["_modules"].items()
        return (
            {name: x for name, x in own.items() if name not in fleeting},
            {name: x for name, x in inner if isinstance(x, Foreign) and x.is_module},
        )


def weights_of(root: Foreign, parts_of: Callable[[Foreign], Parts]) -> dict[str, Any]:
    weights: dict[str, Any] = {}
    modules = [("", root)]
    for prefix, module in modules:
        if len(modules) > MAX_CALLS or prefix.count(".") > MAX_NESTING:
            raise LoadError("its pickled module has too many parts, or holds itself.")
        own, children = parts_of(module)
        weights |= {prefix + name: x for name, x in own.items()}
        modules += [(f"{prefix}{name}.", child) for name, child in children.items()]
    return weights


def unpickle_archive(file: IO[bytes]) -> Any:
    """Any zip of PyTorch's. `torch.load` turns away those that also hold TorchScript."""
    return torch.serialization._load(torch.PyTorchFileReader(file), "cpu", _INERT_PICKLE)


def unpickle(file: IO[bytes], trust: bool = False) -> Any:
    head = file.read(32)
    file.seek(0)
    module: Any = pickle if trust else _INERT_PICKLE
    # Latin-1 takes any bytes, which NumPy's objects from Python 2 need.
    if head.startswith(b"PK") or _LEGACY_MAGIC in head:
        return torch.load(file, "cpu", module, weights_only=False, encoding="latin1")
    return module.load(file, encoding="latin1")


def _tensor(storage: Any, offset: int, size: Any, stride: Any, *rest: Any) -> torch.Tensor:
    """Unlike PyTorch's own function, this never grows the storage to what the file declares."""
    check_size("a tensor", size)
    dtype = next((item for item in rest if isinstance(item, torch.dtype)), storage.dtype)
    flat = torch.empty(0, dtype=dtype).set_(storage._untyped_storage)
    return flat.as_strided(size, stride, offset)


def _first(data: Any, *rest: Any) -> Any:
    return data


_KNOWN: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "__builtin__.set": _first,  # stays the list of its items
    "builtins.set": _first,
    "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _first,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, kind, args, state: rebuild(*args),
    "torch.storage._load_from_bytes": lambda data: unpickle(io.BytesIO(data)),
    "torch.storage.UntypedStorage": SimpleNamespace(dtype=torch.uint8),
    **{f"torch.{name}": x for name, x in vars(torch).items() if isinstance(x, torch.dtype)},
}


# The unpickler that is written in Python, since only its instructions can be replaced.
class _Unpickler(pickle._Unpickler):
    stack: list[Any]
    read: Callable[[int], bytes]

    def find_class(self, module: str, name: str) -> Any:
        known = _KNOWN.get(f"{module}.{name}")
        return known or type("Foreign", (Foreign,), {"origin": (module, name)})

    def _build(self) -> None:
        """The stock instruction would set any attribute of any object, functions included."""
        state = self.stack.pop()
        if isinstance(self.stack[-1], Foreign):
            self.stack[-1].state = state

    def _persistent(self) -> None:
        kind, owner, *details = reference = self.stack.pop()
        if kind == "module":  # The legacy format stores each module class with its source.
            self.stack.append(owner)
            return
        check_size("a tensor", [details[2]], 4 * MAX_WEIGHT_VALUES)
        self.stack.append(self.persistent_load(reference))

    def _bytes(self) -> None:
        """The stock instruction fills the declared length before it reads."""
        self.stack.append(self.read(int.from_bytes(self.read(8), "little")))

    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        pickle.BUILD[0]: _build,
        pickle.BINPERSID[0]: _persistent,
        pickle.BYTEARRAY8[0]: _bytes,
    }


_INERT_PICKLE = SimpleNamespace(
    __name__=__name__,
    Unpickler=_Unpickler,
    load=lambda file, **options: _Unpickler(file, **options).load(),
)
