"""The text of `model.py`: a class for each block and for the model, and `load`."""

import keyword
from collections import defaultdict

from torch import nn

from convtwin.backends.codegen import assembly, blocks, names
from convtwin.backends.codegen.blocks import Block
from convtwin.backends.codegen.definitions import Definition, define, tapped
from convtwin.backends.codegen.syntax import Call, Expression, Form, Literal, Member, nested
from convtwin.backends.torch.write import helpers
from convtwin.layouts.graph import trees
from convtwin.layouts.graph.core import Free, Graph

WEIGHTS_FILE = "weights.pt"
_IMPORTS = [
    {"Path": "from pathlib import Path", "Any": "from typing import Any"},
    {"torch": "import torch", "F": "import torch.nn.functional as F", "nn": "from torch import nn"},
]
_LOAD = '''def load(path=WEIGHTS):
    """The model with its weights, ready for inference."""
    model = {}()
    model.load_state_dict(torch.load(path, weights_only=True))
    return model.eval()'''
_TRAIN = """
    def train(self, mode=True):
        super().train(mode)
        for module in self.modules():
            if getattr(module, "keeps_statistics", False):
                module.eval()
        return self"""
_ATTRIBUTES = frozenset({*dir(nn.Module()), *keyword.kwlist})


class TorchSourceFile:
    def __init__(self, graph: Graph, flat: Block) -> None:
        self.graph = graph
        reserved = names.RESERVED | set(assembly.helpers_of(helpers)) | {"Any", "t"}
        self.root = blocks.fold(flat, _new_namer)
        self._definitions = define(self.root, _title, "V", reserved, _ATTRIBUTES)
        definition = self._definitions[self.root.shape]
        self.class_name = definition.name
        # A dict's keys become keywords if they can; `self` and our imports are all that is taken.
        local = names.Namespace(definition.names.taken - {*names.BUILTINS, "name", "model", "t"})
        for variable in self.root.inputs:
            variable.hint = local.claim(names.identifier(variable.hint, "x"))
        tree = graph.input_tree
        self.takes_dict = isinstance(tree, dict) and tree != {
            variable.hint: number for number, variable in enumerate(self.root.inputs)
        }

    def text(self, taps: bool = False) -> str:
        classes = ["\n".join(self._class(d, taps)) for d in self._definitions.values()]
        if any("keep_statistics(" in text for text in classes):
            classes[-1] += "\n" + _TRAIN
        constants = f'WEIGHTS = Path(__file__).with_name("{WEIGHTS_FILE}")'
        parts = [*classes, _LOAD.format(self.class_name)]
        return assembly.assemble(self.graph, "Keras", _IMPORTS, helpers, constants, parts)

    def _class(self, definition: Definition, taps: bool) -> list[str]:
        return [
            f"class {definition.name}(nn.Module):",
            *self._init(definition),
            "",
            *self._forward(definition, taps),
        ]

    def _init(self, definition: Definition) -> list[str]:
        block = definition.block
        printer = definition.printer({}, lambda member: member.constructor)
        head = Call("__init__", Form("self"), *definition.signature())
        lines = [*printer.lines("def ", head, ":"), "        super().__init__()"]
        constructed = {part for member in block.members for part in member.walk()}
        in_forward = {
            definition.parameter_of[part].name: None
            for statement in block.body
            for part in statement.find(Literal)
            if part in definition.parameter_of and part not in constructed
        }
        lines += [f"        self.{name} = {name}" for name in in_forward]
        for member in block.members:
            made = member.constructor
            if isinstance(made, Block):
                inner = self._definitions[made.shape]
                made = Call(inner.name, **inner.arguments(made, definition))
            lines += printer.lines(f"self.{member.name} = ", made, depth=2)
        return lines

    def _forward(self, definition: Definition, taps: bool) -> list[str]:
        block, is_root = definition.block, definition.block is self.root
        variables = definition.variables(named_inputs=is_root)
        printer = definition.printer(variables, lambda member: Form(f"self.{member.name}"), "self.")
        unpacks = is_root and self.takes_dict
        given: list[Expression] = [Form("inputs_by_name")] if unpacks else [*block.inputs]
        lines = printer.lines("def ", Call("forward", Form("self"), *given), ":")
        for path, number in trees.walk(self.graph.input_tree) if unpacks else ():
            found = Form("inputs_by_name" + "[{}]" * len(path), *path)
            lines += printer.lines(f"{variables[block.inputs[number]]} = ", found, depth=2)
        for port, variable in zip(self.graph.inputs, block.inputs, strict=True) if is_root else ():
            shape = tuple(None if isinstance(size, Free) else size for size in port.value.shape)
            lines += printer.lines("", Call("check_shape", variable, shape), depth=2)
        for statement in block.body:
            value = (
                tapped(statement.value) if taps and not statement.find(Block) else statement.value
            )
            start = ", ".join(variables[v] for v in statement.targets) + " = "
            lines += printer.lines(start, value, depth=2)
        if not is_root:
            return [*lines, "        return " + ", ".join(variables[v] for v in block.outputs)]
        outputs = nested(self.graph.output_tree, block.outputs.__getitem__)
        return [*lines, *printer.lines("return ", outputs, depth=2)]


def _new_namer() -> blocks.Namer:
    taken: dict[str, names.Namespace] = defaultdict(lambda: names.Namespace(_ATTRIBUTES))

    def name(member: Member, prefix: str, wanted: str) -> None:
        text = names.plain(wanted) or member.label
        member.name = taken[prefix].claim(f"_{text}" if text[0].isdigit() else text)
        member.full_name = f"{prefix}.{member.name}" if prefix else member.name

    return name


def _title(block: Block) -> str:
    kind = "Block" if block.frame.container else names.camel_case(block.frame.kind)
    return kind if kind[:1].isalpha() else f"Model{kind}"
