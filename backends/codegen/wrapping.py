"""Break long lines at brackets, in ways that `ruff format` leaves as they are."""

import itertools
import re

from convtwin.backends.codegen.syntax import INDENT, LINE_LENGTH

_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")


def wrap(line: str) -> list[str]:
    if len(line) <= LINE_LENGTH:
        return [line]
    margin, outline = line[: len(line) - len(line.lstrip())], _outline(line)
    if operation := re.fullmatch(r"(.+ = )(.+ .+\w)", outline):
        cut = operation.end(1)
        return [line[:cut] + "(", *wrap(margin + INDENT + line[cut:]), margin + ")"]
    spans = [found.span() for found in re.finditer("#+", outline)]
    if not spans:
        return [line]
    start, stop = max(spans, key=lambda span: span[1] - span[0])
    is_call = bool(re.search(r"[\w)]\($", line[:start]))
    body = margin + INDENT + line[start:stop]
    # Left to itself, the formatter would break later brackets; a last comma tells it not to.
    later_fits = any(start < other <= LINE_LENGTH for other, _ in spans)
    items = _items(line[start:stop])
    if is_call and len(body) <= LINE_LENGTH and not later_fits:
        inner = [body]
    elif is_call or len(items) > 1:
        inner = [part for item in items for part in wrap(f"{margin}{INDENT}{item},")]
    else:
        inner = wrap(body)
    return [line[:start], *inner, margin + line[stop:]]


def _outline(text: str) -> str:
    """The text with strings blanked, and `#` for each character within brackets."""
    text = _STRING.sub(lambda found: "s" * len(found[0]), text)
    depths = itertools.accumulate((c in "([{") - (c in ")]}") for c in text)
    return "".join("#" if d > (c in "([{") else c for c, d in zip(text, depths, strict=True))


def _items(text: str) -> list[str]:
    commas = [-1, *(i for i, c in enumerate(_outline(text)) if c == ","), len(text)]
    return [item for a, b in itertools.pairwise(commas) if (item := text[a + 1 : b].strip())]
