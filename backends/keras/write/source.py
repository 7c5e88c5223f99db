"""The text of `model.py`: a function for each block, `build` for the model, and `load`."""

import re
from collections import Counter

from convtwin.backends.codegen import assembly, blocks, names
from convtwin.backends.codegen.blocks import Block
from convtwin.backends.codegen.definitions import Definition, define, tapped
from convtwin.backends.codegen.syntax import (
    Call,
    Expression,
    Form,
    Group,
    Literal,
    Member,
    nested,
    option,
)
from convtwin.backends.keras.write import helpers
from convtwin.layouts.graph.core import Free, Graph

WEIGHTS_FILE = "model.weights.h5"
_IMPORTS = [
    {"math": "import math", "Path": "from pathlib import Path", "Any": "from typing import Any"},
    {
        "keras": "import keras",
        "np": "import numpy as np",
        "layers": "from keras import layers",
        "ops": "from keras import ops",
    },
]
_LOAD = '''def load(path=WEIGHTS):
    """The model with its weights."""
    model = build()
    model.load_weights(path)
    return model'''


# Where an operation's name is not that of the function that is written for it.
_WRITTEN_AS = {
    **{"add": " + ", "subtract": " - ", "multiply": " * ", "truedivide": " / ", "power": " ** "},
    **{"negative": "-{", "less": " < ", "greater": " > ", "getitem": "[", "floordivide": " // "},
    **{"lessequal": " <= ", "greaterequal": " >= ", "absolute": "ops.abs", "rmsnorm": "ops.rms"},
}


def _operations_in(flat: Block) -> set[str]:
    """The `keras.ops` that the source may call, without their underscores."""
    code = "\n".join({form.template for line in flat.body for form in line.find(Form)})
    for name, source in reversed(assembly.helpers_of(helpers).items()):
        code += f"\n{source}" if re.search(rf"\b{name}\b", code) else ""
    called = {name.replace("_", "") for name in re.findall(r"ops\.(?:image\.)?(\w+)", code)}
    return called | {name for name, spelling in _WRITTEN_AS.items() if spelling in code}


class KerasSourceFile:
    def __init__(self, graph: Graph, flat: Block) -> None:
        self.graph = graph
        self._reserved = names.RESERVED | set(assembly.helpers_of(helpers)) | {"Any"}
        self._operations = _operations_in(flat)
        taken = names.Namespace()
        self._input_names = [
            taken.claim(self._apart(names.identifier(port.name, "x"), "input"))
            for port in graph.inputs
        ]
        self.root = blocks.fold(flat, self._new_namer)
        self._definitions = define(self.root, self._title, "_", self._reserved)
        # The inputs are needed at the end, so they cannot be the `x` that each line replaces.
        local = names.Namespace({*self._definitions[self.root.shape].names.taken, "x", "y"})
        for variable, name in zip(self.root.inputs, self._input_names, strict=True):
            variable.hint = local.claim("inputs" if name in ("x", "input") else name)

    def _new_namer(self) -> blocks.Namer:
        taken = names.Namespace(self._input_names)

        def name(member: Member, prefix: str, wanted: str) -> None:
            if prefix:
                full = f"{prefix}_{names.plain(wanted) or member.label}"
            else:
                full = names.identifier(wanted, member.label)
            member.full_name = taken.claim(self._apart(full, "layer"))
            member.name = member.full_name.removeprefix(f"{prefix}_" if prefix else "")

        return name

    def _apart(self, name: str, suffix: str) -> str:
        """Keras names operations `add`, `add_1`... by a global count, and no layer may clash."""
        stem = re.sub(r"_\d+$|_", "", name)
        return f"{name}_{suffix}" if stem in self._operations else name

    def _title(self, block: Block) -> str:
        word = next((part for part in reversed(block.frame.path) if part[:1].isalpha()), "")
        plain = word.rstrip("_0123456789") + "_block"
        kind = plain if block.frame.container else names.snake_case(block.frame.kind)
        return names.identifier(kind, "block") if block.frame.path else "_root"

    def text(self, taps: bool = False) -> str:
        functions = ["\n".join(self._function(d, taps)) for d in self._definitions.values()]
        constants = f'WEIGHTS = Path(__file__).with_name("{WEIGHTS_FILE}")'
        text = assembly.assemble(
            self.graph, "PyTorch", _IMPORTS, helpers, constants, [*functions, _LOAD]
        )
        return text.replace("layers\nfrom keras import ops", "layers, ops", 1)

    def _function(self, definition: Definition, taps: bool) -> list[str]:
        block, is_root = definition.block, definition.block is self.root
        variables = definition.variables(named_inputs=is_root, keep_inputs=is_root)
        uses = Counter(member for statement in block.body for member in statement.find(Member))
        local = names.Namespace(
            {*self._reserved, *variables.values(), *(d.name for d in self._definitions.values())}
        )
        local.taken |= {parameter.name for parameter in definition.parameters}
        shared = {m: local.claim(names.identifier(m.name, m.label)) for m in uses if uses[m] > 1}

        def name_of(member: Member) -> Expression:
            return Literal(member.name) if is_root else Form(f'f"{{{{name}}}}_{member.name}"')

        def made(member: Member) -> Expression:
            call = member.constructor
            assert isinstance(call, Call)
            return Call(call.function, *call.args, **call.kwargs, name=name_of(member))

        printer = definition.printer(
            variables, lambda m: Form(shared[m]) if m in shared else made(m)
        )
        if is_root:
            lines = ["def build():"]
            for number, variable in enumerate(block.inputs):
                lines += printer.lines(f"{variables[variable]} = ", self._input(number))
        else:
            head = Call(definition.name, *block.inputs, Form("name"), *definition.signature())
            lines = printer.lines("def ", head, ":", depth=0)
        for member, name in shared.items():
            lines += printer.lines(f"{name} = ", made(member))
        for statement in block.body:
            value = statement.value
            if (
                isinstance(value, Call)
                and isinstance(member := value.function, Member)
                and isinstance(copy := member.constructor, Block)
            ):
                inner = self._definitions[copy.shape]
                value = Call(
                    inner.name, *value.args, name_of(member), **inner.arguments(copy, definition)
                )
            elif taps:
                value = tapped(value)
            lines += printer.lines(
                ", ".join(variables[v] for v in statement.targets) + " = ", value
            )
        if not is_root:
            return [*lines, "    return " + ", ".join(variables[v] for v in block.outputs)]
        return [*lines, *printer.lines("return ", self._model())]

    def _input(self, number: int) -> Expression:
        value = self.graph.inputs[number].value
        shape = tuple(None if isinstance(size, Free) else size for size in value.shape)
        options = {"dtype": option(value.dtype, "float32"), "name": self._input_names[number]}
        if shape[:1] == (None,):
            return Call("keras.Input", shape[1:], **options)
        return Call("keras.Input", batch_shape=shape, **options)

    def _model(self) -> Expression:
        given, tree = self.root.inputs, self.graph.input_tree
        inputs: Expression = Group("[]", given) if given[1:] else given[0]
        if isinstance(tree, dict):
            inputs = nested(tree, given.__getitem__)
        outputs = nested(self.graph.output_tree, self.root.outputs.__getitem__)
        return Call("keras.Model", inputs, outputs, name=names.identifier(self.graph.name, "model"))
