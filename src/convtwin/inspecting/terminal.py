"""A survey for Rich. Every name goes in as `Text`, so none is read as markup."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from convtwin.inspecting.survey import Row, Survey
from convtwin.layouts.errors import printable

_NAMED = 3
_LEGEND = (
    "Shapes are of each output, without the batch. Field is the receptive field in input cells: "
    '"all" is the whole input, and "?" could not be followed.'
)


def render(survey: Survey) -> Group:
    return Group(*_parts(survey))


def _parts(survey: Survey) -> Iterator[RenderableType]:
    title = f"{printable(survey.name)} ({survey.framework}): {survey.parameters:,} parameters\n"
    yield Text(title, "bold")
    yield _table(survey.rows)
    yield Text(_LEGEND, "dim")
    twin = "PyTorch" if survey.framework == "Keras" else "Keras"
    if survey.pitfalls:
        yield Text(f"\nPitfalls for a port to {twin} by hand; convert sees to them", "bold")
    elif not survey.problems:
        yield Text(f"\nNo pitfall was found for a port to {twin}.")
    for pitfall in survey.pitfalls:
        yield from _entry(pitfall.title, pitfall.layers, pitfall.advice, "yellow")
    places: dict[str, dict[str, None]] = {}
    for problem in survey.problems:
        places.setdefault(f"{problem.what} {problem.why}.", {})[str(problem.site)] = None
    if places:
        yield Text("\nconvert will refuse this model", "bold")
    for reason, sites in places.items():
        yield from _entry("Unsupported", list(sites), reason, "red")


def _entry(title: str, layers: Sequence[str], text: str, colour: str) -> Iterator[RenderableType]:
    more = f" and {len(layers) - _NAMED} more" if layers[_NAMED:] else ""
    yield Text.assemble((title, colour), printable(f" in {', '.join(layers[:_NAMED])}{more}"))
    yield Padding(Text(printable(text)), (0, 0, 0, 2), expand=False)


def _table(rows: Sequence[Row]) -> Table:
    table = Table(
        *(Column(name, overflow="fold") for name in ("Layer", "Kind")),
        *(Column(name, no_wrap=True) for name in ("PyTorch", "Keras")),
        *(Column(name, justify="right", no_wrap=True) for name in ("Params", "Field")),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=0,
    )
    for row in rows:
        names = (Text(printable(name)) for name in (row.name, row.kind))
        parameters = f"{row.parameters:,}" if row.parameters else ""
        shapes = ("x".join(map(str, shape)) for shape in (row.torch_shape, row.keras_shape))
        table.add_row(*names, *shapes, parameters, row.field)
    return table
