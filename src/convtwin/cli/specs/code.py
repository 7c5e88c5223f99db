"""Build a model from the user's own file or module."""

import importlib
import importlib.util
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from convtwin.capture.frameworks import is_keras, is_torch
from convtwin.cli.specs.syntax import Code
from convtwin.cli.tracebacks import describe, users_line
from convtwin.layouts.errors import ConvtwinError

_users_modules: set[str] = set()


def builder(spec: Code) -> Callable[[], Any]:
    """A function that gives a new model at each call."""
    found = _find(spec)
    # A model that the file builds as it runs is made anew only by running the file again.
    ready = [found] if _is_model(found) else []

    def build() -> Any:
        if _is_model(found):
            return ready.pop() if ready else _find(spec)
        with _as_users_program(spec):
            model = found(*spec.args, **spec.kwargs) if callable(found) else found
        if not _is_model(model):
            raise ConvtwinError(
                f"{spec.text} gives a {type(model).__name__}, "
                "not a torch.nn.Module or a Keras 3 model."
            )
        return model

    return build


def is_source(path: Path) -> bool:
    """Whether the file is among the user's own that the last model was built from."""
    files = (getattr(sys.modules.get(name), "__file__", None) for name in _users_modules)
    return any(Path(file).resolve() == path.resolve() for file in files if file)


def _is_model(thing: Any) -> bool:
    return is_keras(thing) or is_torch(thing)


def _find(spec: Code) -> Any:
    # Two models may each come with a models.py, or a layers.py, of their own.
    while _users_modules:
        sys.modules.pop(_users_modules.pop(), None)
    importlib.invalidate_caches()
    with _as_users_program(spec):
        module = _run_file(_script(spec)) if spec.is_file else importlib.import_module(spec.home)
    try:
        return operator.attrgetter(spec.name or "load")(module)
    except AttributeError:
        own = [
            name
            for name, thing in vars(module).items()
            if _is_model(thing) or getattr(thing, "__module__", None) == module.__name__
        ]
        names = ", ".join(name for name in own if not name.startswith("_")) or "nothing"
        problem = f"has no {spec.name}" if spec.name else f"needs a name, as in {spec.home}:NAME"
        raise ConvtwinError(f"{spec.home} {problem}. It defines {names}.") from None


def _script(spec: Code) -> Path:
    return Path(spec.home).resolve()


def _package_root(script: Path) -> Path:
    return next(folder for folder in script.parents if not (folder / "__init__.py").exists())


def _run_file(script: Path) -> ModuleType:
    *packages, stem = script.relative_to(_package_root(script)).with_suffix("").parts
    if packages and all(map(str.isidentifier, [*packages, stem])):
        return importlib.import_module(".".join([*packages, stem]))
    # Under a name that hides no library, and as a package, so that `from .layers import` works.
    name = f"{stem.replace('.', '_')}_script"
    loader = SourceFileLoader(name, str(script))
    found = importlib.util.spec_from_file_location(
        name, script, loader=loader, submodule_search_locations=[str(script.parent)]
    )
    assert found
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    exec(loader.source_to_code(script.read_bytes(), str(script)), vars(module))
    return module


@contextmanager
def _as_users_program(spec: Code) -> Iterator[None]:
    """It sees its own folders first and none of our arguments, and its errors are short."""
    script = _script(spec)
    homes = [_package_root(script), script.parent, Path.cwd()] if spec.is_file else [Path.cwd()]
    arguments, sys.argv = sys.argv, [spec.home]
    try:
        with importing_from(homes):
            yield
    except (Exception, SystemExit) as error:
        problem = describe(error)
        if isinstance(error, TypeError) and "required" in problem and not users_line(error):
            problem += f"\nGive its arguments in quotes: '{spec.home}:{spec.name}(...)'"
        raise ConvtwinError(f"Cannot build {spec.text}: {problem}") from error
    finally:
        sys.argv = arguments


@contextmanager
def importing_from(homes: list[Path]) -> Iterator[None]:
    """With these folders of the user's first on the path, as for a script of theirs."""
    folders, known = list(map(str, homes)), set(sys.modules)
    sys.path[:0] = folders
    try:
        yield
    finally:
        # Last from now on: `forward` may import a sibling, but none may hide a library of ours.
        sys.path[:] = [*(p for p in sys.path if p not in folders), *folders]
        _users_modules.update(name for name in set(sys.modules) - known if _is_users(name, homes))


def _is_users(name: str, homes: list[Path]) -> bool:
    top = name.partition(".")[0]
    found = getattr(sys.modules.get(top), "__spec__", None)
    places = [found.origin, *(found.submodule_search_locations or ())] if found else []
    return any(Path(place).parent in homes for place in places if place)
