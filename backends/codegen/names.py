"""Every name in written source comes from here, so a layer's name can never become code."""

import builtins
import keyword
import re
import unicodedata
from collections.abc import Iterable

BUILTINS = frozenset(dir(builtins)) - {"float", *keyword.kwlist}  # written source calls `float`
RESERVED = frozenset(
    {
        *keyword.kwlist,
        *BUILTINS,
        "float",
        "self",
        "name",
        "build",
        "load",
        "model",
        "i",
        "l",
        "I",
        "O",
    }
    | {"keras", "layers", "ops", "np", "math", "torch", "nn", "F", "Path", "WEIGHTS"}
)


def plain(text: str) -> str:
    """ASCII letters, digits and single underscores; empty if the text has none."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9]+", "_", letters).strip("_")


def identifier(text: str, fallback: str) -> str:
    name = plain(text) or fallback
    return f"{fallback}_{name}" if name[0].isdigit() else name


def snake_case(text: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", plain(text)).lower()


def camel_case(text: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in plain(text).split("_"))


class Namespace:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._tried: dict[str, int] = {}

    def claim(self, wanted: str, separator: str = "_") -> str:
        """`wanted`, numbered if it is taken."""
        name = wanted
        while name in self.taken:
            self._tried[wanted] = number = self._tried.get(wanted, 1) + 1
            name = f"{wanted}{separator}{number}"
        self.taken.add(name)
        return name
