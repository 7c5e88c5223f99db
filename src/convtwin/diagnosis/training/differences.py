"""A finding of the training comparison."""

from convtwin.diagnosis.ledger import Ledger
from convtwin.diagnosis.wording.names import name_of
from convtwin.layouts.graph.core import Node
from convtwin.reports.model import Cause


def add_difference(
    ledger: Ledger,
    cause: Cause,
    nodes: tuple[Node | None, Node | None],
    values: tuple[str, str],
    fixes: tuple[str, str],
    why: str = "",
) -> None:
    (first, second), known = ledger.labels, ledger.findings.values()
    names = [name_of(ledger.a, nodes[0]), name_of(ledger.b, nodes[1])]
    if cause is Cause.DROPOUT or all((x.cause, x.a, x.b) != (cause, *names) for x in known):
        forced = all(node and getattr(node.op, "forced", False) for node in nodes)
        when = "At inference and in training" if forced else "In training"
        detail = f"{when}, {first} has {values[0]}; {second} has {values[1]}. {why}".strip()
        fix = f"Fix in {second}: {fixes[1]}\nFix in {first}: {fixes[0]}"
        ledger.add(cause, nodes, detail, fix, values)
