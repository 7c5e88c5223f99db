"""Write the generated parts of the manual from the code.

    python docs/generate.py

A part stands between `<!-- NAME -->` and `<!-- end -->`. The rest of a page is written by hand.
"""

import importlib
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parent
_PART = re.compile(r"(?<=^<!-- )(?!end )(\S+) -->\n.*?(?=^<!-- end -->)", re.DOTALL | re.MULTILINE)


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [
        "| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in (header, *rows)
    ]
    return "\n".join([lines[0], "|---|---|", *lines[1:]])


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def torch_operations() -> str:
    from convtwin.backends.torch.read.registry import READERS

    families = defaultdict(set)
    for function, reader in READERS.items():
        is_operator = re.fullmatch(r"__(?!get|set)\w+__", function.__name__)
        if not is_operator:
            family = getattr(reader, "func", reader).__module__.rpartition(".")[2]
            families[family.title()].add(_torch_name(function))
    return _table(["Kind", "Functions"], [(k, _listed(v)) for k, v in sorted(families.items())])


def _torch_name(function: Any) -> str:
    name = function.__name__
    if name in ("__get__", "__set__"):
        name = function.__self__.__name__
    name = re.sub("^(linalg|special)_", r"\1.", name)
    return re.sub(r"[123]d(?=$|_)", "Nd", name).strip("_")


def keras_operations() -> str:
    from convtwin.backends.keras.read import registry

    # These are found in the installed Keras, so a list of them would change with each release.
    augmentation = registry._LAYERS["RandomFlip"]
    layers = [name for name, reader in registry._LAYERS.items() if reader is not augmentation]
    loop = registry._OPERATIONS["WhileLoop"].function  # its reader only says why it is refused
    operations = [
        name
        for name, reader in registry._OPERATIONS.items()
        if getattr(reader, "function", None) is not loop
    ]
    rows = [("Layers", _listed(layers)), ("Operations", _listed(operations))]
    return _table(["Kind", "Names"], rows)


def public_names(module_name: str) -> str:
    module = importlib.import_module(module_name)
    names = getattr(module, "__all__", None) or [n for n in vars(module) if not n.startswith("_")]
    members = {name: getattr(module, name) for name in names}
    listed = {name: member for name, member in members.items() if not inspect.ismodule(member)}
    functions_first = sorted(listed, key=lambda name: (inspect.isclass(listed[name]), name))
    rows = [row for name in functions_first for row in _rows(name, listed[name])]
    return _table(["Name", "Meaning"], rows)


def _rows(name: str, member: Any) -> Iterator[tuple[str, str]]:
    if not inspect.isclass(member):
        yield f"`{name}{_signature(member)}`", _summary(member)
    elif issubclass(member, Exception):
        bases = ", ".join(base.__name__ for base in member.__bases__)
        yield f"`class {name}({bases})`", _summary(member)
    elif issubclass(member, tuple):
        yield f"`{name}{_signature(member)}`", _summary(member)
    else:
        fields = _listed(inspect.get_annotations(member))
        yield f"`class {name}`", _summary(member) + f" Fields: {fields}." * bool(fields)
        for attribute, value in vars(member).items():
            if isinstance(value, property):
                yield f"`{name}.{attribute}`", _summary(value)
            elif inspect.isfunction(value) and not attribute.startswith("_"):
                yield from _rows(f"{name}.{attribute}", value)


def _signature(function: Callable[..., Any]) -> str:
    """Without the types, which an editor shows and which would bury the names."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))


def _summary(member: Any) -> str:
    if member.__doc__:
        return " ".join(member.__doc__.split("\n\n")[0].split())
    if getattr(member, "__module__", "").endswith(".activations"):
        return "The activation of that name."
    raise ValueError(f"{member} is public, and needs a docstring.")


def current(page: Path) -> str:
    """The text that the page should have."""

    def part(found: re.Match[str]) -> str:
        lists = {"torch": torch_operations, "keras": keras_operations}
        write = lists.get(found[1], partial(public_names, found[1]))
        return f"{found[1]} -->\n{write()}\n"

    return _PART.sub(part, page.read_text(encoding="utf-8"))


PAGES = [DOCS / "api.md", DOCS / "operations.md"]

if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current(page), encoding="utf-8")
