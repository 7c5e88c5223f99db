"""The text of `model.py`: a class for each block and for the model, and `load`."""

import keyword
import re
from collections import defaultdict
from itertools import takewhile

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
_ACCEPT_DICT = """\
        if isinstance({0}, dict):
            return self.forward(**{0})"""
# As in PyTorch's own layers, these go by position.
_SIZES = ("in_channels", "out_channels", "kernel_size", "in_features", "out_features")
_ATTRIBUTES = frozenset({*dir(nn.Module()), *keyword.kwlist, "keeps_statistics"})


class TorchSourceFile:
    def __init__(self, graph: Graph, flat: Block, for_inference: bool) -> None:
        self.graph = graph
        ranks = {weight.rank for weight in graph.weights}
        self._stores_channels_last = for_inference and 4 in ranks and 5 not in ranks
        reserved = names.RESERVED | set(assembly.helpers_of(helpers)) | {"Any"}
        self.root = blocks.fold(flat, _new_namer)
        self._definitions = define(self.root, _title, "V", reserved, _ATTRIBUTES)
        definition = self._definitions[self.root.shape]
        self.class_name = definition.name
        # A dict's keys become keywords if they can; `self` and our imports are all that is taken.
        local = names.Namespace(definition.names.taken - {*names.BUILTINS, "name", "model"})
        local.taken |= {"isinstance", "dict"}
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
                given = inner.arguments(made, definition)
                leading = takewhile(_SIZES.__contains__, (p.name for p in inner.parameters))
                made = Call(inner.name, *map(given.pop, leading), **given)
            lines += printer.lines(f"self.{member.name} = ", made, depth=2)
        if block is self.root and self._stores_channels_last:
            lines.append("        self.to(memory_format=torch.channels_last)")
        return lines

    def _forward(self, definition: Definition, taps: bool) -> list[str]:
        block, is_root = definition.block, definition.block is self.root
        variables = definition.variables(named_inputs=is_root)
        printer = definition.printer(variables, lambda member: Form(f"self.{member.name}"), "self.")
        unpacks = is_root and self.takes_dict
        by_keyword = is_root and isinstance(self.graph.input_tree, dict) and not unpacks
        given: list[Expression] = [Form("inputs_by_name")] if unpacks else [*block.inputs]
        given[1:] = [Form("{}=None", part) if by_keyword else part for part in given[1:]]
        lines = printer.lines("def ", Call("forward", Form("self"), *given), ":")
        if by_keyword:
            lines += _ACCEPT_DICT.format(variables[block.inputs[0]]).splitlines()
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
        results = [
            Form("{}.contiguous()", y) if self._stores_channels_last and port.value.rank > 2 else y
            for y, port in zip(block.outputs, self.graph.outputs, strict=True)
        ]
        outputs = nested(self.graph.output_tree, results.__getitem__)
        return [*lines, *printer.lines("return ", outputs, depth=2)]


def _new_namer() -> blocks.Namer:
    taken: dict[str, names.Namespace] = defaultdict(lambda: names.Namespace(_ATTRIBUTES))

    def name(member: Member, prefix: str, wanted: str) -> None:
        text = names.plain(wanted) or member.label
        if number := re.match(r"(\d[^_]*)_?(.*)", text):  # what a prefix left, such as `1_conv`
            text = f"{number[2] or member.label}_{number[1]}"
        member.name = taken[prefix].claim(names.identifier(text, "layer"))
        member.full_name = f"{prefix}.{member.name}" if prefix else member.name

    return name


def _title(block: Block) -> str:
    frame = block.frame
    if not frame.path and re.fullmatch(r"(functional|sequential)(_\d+)?", frame.kind):
        return "Model"  # Keras's number depends on what else the process has built
    is_anonymous = frame.kind in ("Sequential", "Functional") and frame.path
    kind = names.camel_case(re.sub(r"[_\d]+$", "", frame.path[-1]) if is_anonymous else frame.kind)
    return kind if kind[:1].isalpha() else f"Model{kind}"
