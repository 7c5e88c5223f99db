"""docs/operations.md lists what the readers read. Run this file to write its lists again."""

import re
from collections import defaultdict
from pathlib import Path

from convtwin.backends.keras.read import registry as keras_registry
from convtwin.backends.torch.read import registry as torch_registry

PAGE = Path(__file__).parents[2] / "docs" / "operations.md"


def _torch_name(function):
    name = function.__name__
    if name in ("__get__", "__set__"):
        name = function.__self__.__name__
    name = re.sub("^(linalg|special)_", r"\1.", name)
    return re.sub(r"[123]d(?=$|_)", "Nd", name).strip("_")


def _table(heading, groups):
    rows = [f"| {kind} | {', '.join(f'`{n}`' for n in sorted(names))} |" for kind, names in groups]
    return "\n".join([f"| Kind | {heading} |", "|---|---|", *rows])


def _torch_table():
    groups = defaultdict(set)
    for function, reader in torch_registry.READERS.items():
        is_operator = re.fullmatch(r"__(?!get|set)\w+__", function.__name__)
        if not is_operator:
            family = getattr(reader, "func", reader).__module__.rpartition(".")[2]
            groups[family.title()].add(_torch_name(function))
    return _table("Functions", sorted(groups.items()))


def _keras_table():
    return _table(
        "Names", [("Layers", keras_registry._LAYERS), ("Operations", keras_registry._OPERATIONS)]
    )


def current_page():
    text = PAGE.read_text()
    for name, table in (("torch", _torch_table()), ("keras", _keras_table())):
        head, _, rest = text.partition(f"<!-- {name} -->\n")
        text = f"{head}<!-- {name} -->\n{table}\n{rest[rest.index('<!-- end -->') :]}"
    return text


def test_page_is_current():
    assert PAGE.read_text() == current_page(), f"Run: python {__file__}"


if __name__ == "__main__":
    PAGE.write_text(current_page())
