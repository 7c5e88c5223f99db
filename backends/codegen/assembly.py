"""Put a file together from its definitions, with just the imports and helpers that it uses."""

import ast
import functools
import inspect
import re
import textwrap
from collections.abc import Sequence
from types import ModuleType

from convtwin.backends.codegen.names import identifier
from convtwin.backends.codegen.syntax import LINE_LENGTH
from convtwin.layouts.graph.core import Free, Graph, Port


@functools.cache
def helpers_of(module: ModuleType) -> dict[str, str]:
    """The source of each function and class in a module of helpers."""
    source = inspect.getsource(module)
    return {
        node.name: ast.get_source_segment(source, node) or ""
        for node in ast.parse(source).body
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
    parts = list(definitions)
    for name, source in reversed(helpers_of(helpers).items()):
        if any(re.search(rf"(?<![\w.]){name}\(", part) for part in parts):
            parts.insert(0, source)
    used = {
        n.id for n in ast.walk(ast.parse("\n".join([constants, *parts]))) if isinstance(n, ast.Name)
    }
    groups = ["\n".join(line for name, line in group.items() if name in used) for group in imports]
    head = "\n\n".join(filter(None, [_docstring(graph, origin), *groups, constants]))
    return "\n\n\n".join([head, *parts]) + "\n"


def _docstring(graph: Graph, origin: str) -> str:
    def describe(port: Port) -> str:
        sizes = [str(n) if not isinstance(n, Free) else "any" for n in port.value.shape]
        moved = port.order != tuple(range(len(sizes)))
        layout = f", channels {'last' if graph.channels_last else 'first'}" if moved else ""
        return f"{identifier(port.name, 'x')}: {port.value.dtype} ({', '.join(sizes)}){layout}"

    lines = [f"{identifier(graph.name, 'model')}, ported from {origin}.", ""]
    lines += [f"Takes {describe(port)}." for port in graph.inputs]
    lines += [f"Returns {describe(port)}." for port in graph.outputs]
    lines += [textwrap.fill(note, LINE_LENGTH) for note in graph.notes]
    return '"""' + "\n".join(lines) + '\n"""'
