"""Tell what a model spec names. Arguments are parsed, and never evaluated."""

import ast
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convtwin.layouts.errors import ConvtwinError

FORMS = "a file, path.py:Name, package.module:Name, torchvision:NAME, timm:NAME or keras:NAME"
_ARGUMENTS = r"\s*(?P<arguments>\(.*)?"
_ZOO = re.compile(rf"(?P<home>torchvision|timm|keras):\s*(?P<name>[^(]*?){_ARGUMENTS}", re.I | re.S)
_CODE = re.compile(rf"(?P<home>.+?\.py|[\w.]+)::?\s*(?P<name>[\w.]+){_ARGUMENTS}", re.I | re.S)


@dataclass(frozen=True)
class Spec:
    text: str


@dataclass(frozen=True)
class File(Spec):
    path: Path


@dataclass(frozen=True)
class Call(Spec):
    home: str
    name: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


class Code(Call):
    """`home` is a Python file or a module. An empty `name` is the `load` of a written port."""

    @property
    def is_file(self) -> bool:
        return self.home.lower().endswith(".py")


class Zoo(Call):
    """`home` is torchvision, timm or keras."""


def parse(text: str) -> Spec:
    """
    >>> parse("torchvision:resnet18(num_classes=10)").kwargs
    {'num_classes': 10}
    """
    path = os.path.expanduser(text)
    if text and os.path.exists(path):
        for script in (path, os.path.join(path, "model.py")):
            if script.lower().endswith(".py") and os.path.isfile(script):
                return Code(text, script, "")
        return File(text, Path(path))
    if found := _ZOO.fullmatch(text.strip()):
        return Zoo(text, found["home"].lower(), found["name"], *_literals(text, found["arguments"]))
    if found := _CODE.fullmatch(path.strip()):
        code = Code(text, found["home"], found["name"], *_literals(text, found["arguments"]))
        if code.is_file and not os.path.isfile(code.home):
            raise ConvtwinError(f"{code.home} does not exist.")
        return code
    raise ConvtwinError(f"{text or repr(text)} does not exist. A model is {FORMS}.")


def _literals(text: str, arguments: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
    try:
        match ast.parse(f"f{arguments or '()'}", mode="eval").body:
            case ast.Call(ast.Name(), args, keywords) if all(k.arg for k in keywords):
                named = {str(k.arg): ast.literal_eval(k.value) for k in keywords}
                return tuple(map(ast.literal_eval, args)), named
    except SyntaxError, ValueError, TypeError, RecursionError:
        pass
    raise ConvtwinError(
        f"The arguments in {text} must be literals, as in \"net.py:Net(10, act='relu')\". "
        "For anything else, write a function that builds the model, and name that."
    )
