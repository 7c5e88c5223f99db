"""Checks on every source file, found through the folder mapping in pyproject.toml."""

import doctest
import importlib
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
MODULES = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]): path
    for package, folder in SETUPTOOLS["package-dir"].items()
    for path in sorted((ROOT / folder).rglob("*.py"))
}


def test_every_package_is_installed():
    assert {name.rpartition(".")[0] for name in MODULES} == set(SETUPTOOLS["packages"])


# pytest's --doctest-modules would import these by folder: backends/torch is not a top-level name.
@pytest.mark.parametrize("name", [n for n, path in MODULES.items() if b">>>" in path.read_bytes()])
def test_docstring_examples(name):
    module = importlib.import_module(name.removesuffix(".__init__"))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    results = doctest.testmod(module, verbose=False, optionflags=flags)
    assert results.attempted > 0
    assert results.failed == 0
