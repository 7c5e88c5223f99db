"""Names for a block's variables: `x`, `y` and `z` in turn, and a telling one for what waits."""

from collections.abc import Set

from convtwin.backends.codegen.blocks import Block
from convtwin.backends.codegen.names import Namespace, plain
from convtwin.backends.codegen.syntax import Member, Variable

PASSING = ("x", "y", "z")
_LONGEST = 24


def name_variables(
    block: Block, taken: Set[str], named_inputs: bool, keep_inputs: bool
) -> dict[Variable, str]:
    """With `named_inputs` each input is called by its hint; `keep_inputs` never reassigns one."""
    body = block.body
    born = {v: now for now, statement in enumerate(body) for v in statement.targets}
    last = {v: now for now, statement in enumerate(body) for v in statement.find(Variable)}
    last.update(dict.fromkeys([*block.outputs, *(block.inputs if keep_inputs else ())], len(body)))
    waiting = [v for v in born if last.get(v, 0) > born[v] + 1]
    hints = _hints(block)
    own = Namespace({*taken, *PASSING, *(v.hint for v in block.inputs if named_inputs)})
    names: dict[Variable, str] = {}
    busy_until: dict[str, int] = {}

    def assign(variable: Variable, now: int, name: str = "") -> None:
        # What waits while something later waits too, as a skip connection does, gets a name.
        waits_long = variable in waiting and any(now < born[v] < last[variable] for v in waiting)
        free = [name for name in PASSING if busy_until.get(name, -1) <= now and not waits_long]
        names[variable] = name or (free[0] if free else own.claim(hints.get(variable, "features")))
        busy_until[names[variable]] = last.get(variable, now + 1)

    for variable in block.inputs:
        assign(variable, -1, variable.hint if named_inputs else "")
    for variable, now in born.items():
        assign(variable, now, "" if variable in last else "_")
    return names


def _hints(block: Block) -> dict[Variable, str]:
    """A variable without a hint goes by the latest layer with weights, or block, that led to it."""
    hints: dict[Variable, str] = {}
    for statement in block.body:
        found = [
            member.name
            for member in statement.find(Member)[:1]
            if (member.weights and not member.auxiliary) or isinstance(member.constructor, Block)
        ]
        found += [hints[v] for v in statement.find(Variable) if v in hints]
        for target in statement.targets:
            hint = plain(target.hint or next(iter(found), ""))
            if hint[:1].isalpha() and len(hint) <= _LONGEST:
                hints[target] = hint
    return hints
