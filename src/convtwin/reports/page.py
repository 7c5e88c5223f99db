"""A report as one self-contained HTML page."""

from functools import cache
from html import escape

import jinja2

from convtwin.layouts.errors import printable
from convtwin.reports import outline
from convtwin.reports.chart import chart
from convtwin.reports.model import Report
from convtwin.reports.pictures import pictures


def page(report: Report) -> str:
    a, b = report.frameworks
    template = templates().get_template("page.html")
    return template.render(
        report=report,
        labels=(a, b) if a != b else ("First model", "Second model"),
        outline=outline,
        chart=chart(report.layers),
        pictures=pictures,
    )


def framed(html: str, text: str, height: int) -> str:
    """For a notebook. Only a frame keeps styles from leaking either way without a script.

    Jupyter removes frames from a notebook that someone else ran, so the text comes along.
    """
    return (
        f'<iframe sandbox title="convtwin" srcdoc="{escape(html)}" '
        f'style="width:100%;height:{height}px;border:0;resize:vertical"></iframe>'
        f"<details><summary>As text</summary><pre>{escape(text)}</pre></details>"
    )


@cache
def templates(*packages: str) -> jinja2.Environment:
    """The templates of these packages and of reports, with every value escaped."""
    loaders = [jinja2.PackageLoader(package) for package in (*packages, "convtwin.reports")]
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Markup, as from a macro, has been through here already.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
