"""Put a file together from its definitions, with just the imports and helpers that it uses."""

import ast
import functools
import inspect
import re
import textwrap
from collections.abc import Sequence
from types import ModuleType

from convtwin.backends.codegen.loops import rolled
from convtwin.backends.codegen.names import identifier
from convtwin.backends.codegen.syntax import LINE_LENGTH
from convtwin.backends.codegen.wrapping import wrap
from convtwin.layouts.graph.core import Free, Graph, Port


@functools.cache
def helpers_of(module: ModuleType) -> dict[str, str]:
    """The source of each function and class in a module of helpers."""
    lines = re.sub(r"  # type: ignore.*", "", inspect.getsource(module)).splitlines()
    return {
        node.name: "\n".join(lines[node.lineno - 1 - len(node.decorator_list) : node.end_lineno])
        for node in ast.parse("\n".join(lines)).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }


def assemble(
    graph: Graph,
    origin: str,
    imports: Sequence[dict[str, str]],
    helpers: ModuleType,
    constants: str,
    definitions: Sequence[str],
) -> str:
    """`imports` has a group for each block of import lines, by the name that each one binds."""
    parts = [_laid_out(definition) for definition in definitions]
    used = _names_in("\n".join([constants, *parts]))
    for name, source in reversed(helpers_of(helpers).items()):
        if name in used:
            parts.insert(0, source)
            used |= _names_in(source)
    groups = ["\n".join(line for name, line in group.items() if name in used) for group in imports]
    head = "\n\n".join(filter(None, [_docstring(graph, origin), *groups, constants]))
    return "\n\n\n".join([head, *parts]) + "\n"


def _laid_out(definition: str) -> str:
    return "\n".join(part for line in rolled(definition.split("\n")) for part in wrap(line))


def _names_in(source: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


def _docstring(graph: Graph, origin: str) -> str:
    def describe(port: Port) -> str:
        sizes = [str(n) if not isinstance(n, Free) else "any" for n in port.value.shape]
        moved = port.order != tuple(range(len(sizes)))
        layout = f", channels {'last' if graph.channels_last else 'first'}" if moved else ""
        return f"{identifier(port.name, 'x')}: {port.value.dtype} ({', '.join(sizes)}){layout}"

    lines = [f"{identifier(graph.name, 'model')}, ported from {origin}.", ""]
    lines += [f"Takes {describe(port)}." for port in graph.inputs]
    lines += [f"Returns {describe(port)}." for port in graph.outputs]
    lines += [re.sub(r"[^\w .,'-]", "", note, flags=re.ASCII) for note in graph.notes]
    return '"""' + "\n".join(textwrap.fill(line, LINE_LENGTH - 3) for line in lines) + '\n"""'
