"""Draws reports as HTML that needs no script and no network. Jinja escapes every value."""

import secrets
from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from jsonl_analytics.core.quality import Quality, issue_lines
from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.arranging import for_people
from jsonl_analytics.reporting.cells import Grid
from jsonl_analytics.reporting.model import Chart, Document, MarkedText
from jsonl_analytics.wording import visible


def page(report: Document) -> str:
    return _render("page", report=report, sections=for_people(report), is_page=True)


def fragment(report: Document) -> str:
    """Draw a report for a notebook cell, with all but the first screen folded. Its styles stay within it."""
    return _render("report", report=report, sections=for_people(report), is_page=False)


def dataset(title: str, logs: Sequence[Quality], tables: Grid) -> str:
    return _render("dataset", title=title, logs=logs, tables=tables)


def marked_text(shown: MarkedText) -> str:
    return _render("shown", shown=shown)


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.html").render(**values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jsonl_analytics.reporting"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    environment.globals.update(cells=cells, issue_lines=issue_lines, svg=_svg)
    return environment


def _svg(chart: Chart) -> Markup:
    from jsonl_analytics.reporting import vega  # Altair is slow to import.

    return Markup(vega.to_svg(chart, secrets.token_hex(3)))  # Vega escapes the text in it.
