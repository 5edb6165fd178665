"""Draws a report as Markdown."""

import re
from collections.abc import Iterator

from jsonl_analytics.core.quality import issue_lines
from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.arranging import Opening, for_people
from jsonl_analytics.reporting.cells import Cell, Grid
from jsonl_analytics.reporting.model import Document, Section
from jsonl_analytics.wording import visible

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# Markup, an underscore that could open emphasis, and what turns text into a link.
_SPECIAL = re.compile(r"[&<>\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def document(report: Document) -> str:
    blocks = [f"# {_text(report.title)}"]
    if report.gate:
        blocks.append(f"**{_text(report.gate.sentence)}**")
    for opening, section in for_people(report):
        blocks += _section(opening, section)
    provenance = [f"- {name}: {_text(value)}" for name, value in cells.provenance(report)]
    return "\n\n".join([*blocks, "## About this report", "\n".join(provenance)]) + "\n"


def _section(opening: Opening, section: Section) -> Iterator[str]:
    yield f"## {_text(section.title)}"
    yield from _opening(opening)
    if section.entries or section.main_table:
        yield "### All the figures"
        yield from _table(cells.headline(section))
    yield from map(_text, section.notes)
    yield "### Data quality"
    for quality in section.quality:
        yield _text(cells.quality_line(quality))
        if quality.codes.height:
            yield from _table(cells.code_grid(quality))
            lines = issue_lines(quality.examples)
            yield "\n".join(f"- {_text(place)}, {code}: {_text(cause)}" for place, _, code, cause in lines)
    for grid in cells.grids_of(section):
        yield f"### {_text(grid.title)}"
        yield from _table(grid)


def _opening(opening: Opening) -> Iterator[str]:
    yield from (f"> **{_text(alert)}**" for alert in opening.alerts)
    yield f"**{_text(' '.join(opening.summary))}**"
    if opening.grid:
        yield from _table(opening.grid)
    elif opening.figures:
        row = [Cell(figure.value, figure.interval) for figure in opening.figures]
        yield from _table(Grid([figure.label for figure in opening.figures], [True] * len(row), [row]))
    yield "\n".join(f"- {_text(line)}" for line in (f"{opening.quality}.", *opening.caveats))


def _table(grid: Grid) -> Iterator[str]:
    headings, is_number = grid.headings, grid.is_number
    rows = [[f"{cell.text} {cell.interval}".strip() for cell in row] for row in grid.rows]
    if grid.meanings:
        headings, is_number = [*headings, "Meaning"], [*is_number, False]
        rows = [[*row, meaning] for row, meaning in zip(rows, grid.meanings, strict=True)]
    rows = [list(map(_text, row)) for row in rows]
    for row, column in grid.bold:
        rows[row][column] = f"**{rows[row][column]}**"
    lines = [map(_text, headings), ("---:" if right else "---" for right in is_number), *rows]
    yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if grid.note:
        yield _text(grid.note)


def _text(text: str) -> str:
    return _SPECIAL.sub(lambda match: _ENTITIES.get(match[0], "\\" + match[0]), visible(text))
