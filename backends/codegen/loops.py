"""Write a run of block calls that differ only in the number that ends their name as a loop."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from convtwin.backends.codegen.syntax import INDENT

_MIN_RUN = 3
_CALL = re.compile(r'( +)(\w+ = \w+\((?:\w+, )+)f?"((?:\{name\})?\w*?)(0|[1-9]\d*)"(.*)')


def rolled(lines: Sequence[str]) -> Iterator[str]:
    def run_of(position: int) -> Any:
        found = _CALL.fullmatch(lines[position])
        return found and (*found.group(1, 2, 3, 5), int(found[4]) - position)

    for key, group in itertools.groupby(range(len(lines)), run_of):
        run = list(group)
        if not key or len(run) < _MIN_RUN:
            yield from (lines[position] for position in run)
            continue
        margin, head, name, tail, offset = key
        start, stop = run[0] + offset, run[-1] + offset + 1
        yield f"{margin}for i in range({f'{start}, ' if start else ''}{stop}):"
        yield f'{margin}{INDENT}{head}f"{name}{{i}}"{tail}'
