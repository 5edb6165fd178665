"""Turns values and tables into plain text for people, which each output then escapes in its own way."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any, NamedTuple

from jsonl_analytics.core.declarations import P_VALUES, Glossary
from jsonl_analytics.core.quality import UNREAD_FILES, Quality
from jsonl_analytics.reporting.model import CrossTable, Document, ReportTable, Section
from jsonl_analytics.reporting.prose import money
from jsonl_analytics.version import __version__
from jsonl_analytics.wording import counted, shortened, visible

_LONGEST_CELL, _MOST_LISTED = 300, 20
# In a row that names a `metric`, these columns are in that metric's unit.
_LEVELS, _CHANGES = ("baseline", "candidate", "value"), ("difference", "contribution")


class Cell(NamedTuple):
    text: str
    interval: str = ""


class Grid(NamedTuple):
    """A grid is a table whose cells are text."""

    headings: list[str]
    is_number: list[bool]
    rows: list[list[Cell]]
    title: str = ""
    note: str = ""
    meanings: list[str] | None = None
    """Where the rows are metrics, each has its meaning here."""
    is_detail: bool = False
    is_main: bool = False
    bold: Collection[tuple[int, int]] = ()
    """These cells, by the numbers of their row and column, are in bold."""
    key_count: int = 0
    """The user grouped by this many of the first columns."""


def spelt(value: Any, name: str = "", kind: str = "", signed: bool = False) -> str:
    """Spell a value for a column of this name, whose term is of this kind."""
    sign = "+" if signed else ""
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%d %H:%M")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, int):
        return str(value) if name in ("line", "record") else f"{value:,}"
    if not isinstance(value, float):
        text = str(value)
        return shortened(text if text.strip() else f'"{text}"', _LONGEST_CELL)
    if name in P_VALUES:
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    if kind == "rate":
        return f"{value * 100:{sign}.2f}" + ("" if signed else "%")
    if kind == "money":
        return (sign if value > 0 else "") + money(value)
    if kind == "count" and value.is_integer():
        return f"{value:{sign if value else ''},.0f}"
    if abs(value) >= 1e9 or (0 < abs(value) < 0.001 and kind == "mean"):
        return f"{value:{sign}.3g}"
    return f"{value:{sign},.{2 if abs(value) >= 10 else 4}f}"


def brief_number(value: float) -> str:
    """Spell a number of any size for a cell that holds several."""
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def brief_percent(count: int, total: int) -> str:
    """Spell a share as a whole percentage that is never rounded to none or all."""
    text = f"{count / total:.0%}"
    if text == "100%" and count < total:
        return ">99%"
    return "<1%" if text == "0%" and count else text


def cell(value: Any, name: str, terms: Glossary, ends: Sequence[Any] = (), signed: bool = False) -> Cell:
    kind = terms[name].kind
    text = spelt(value, name, kind, signed)
    if signed and value is not None and kind == "rate":
        text += " pt"
    if not ends or None in ends:
        return Cell(text)
    low, high = (spelt(end, name, kind, signed).removesuffix("%") for end in ends)
    return Cell(text, f"({low} to {high})")


def grid(table: ReportTable, terms: Glossary | None = None) -> Grid:
    terms, frame, note = terms or Glossary(), table.frame, table.note
    names = list(table.columns or (name for name in frame.columns if not name.endswith(("_low", "_high"))))
    headings = [terms[name].label for name in names]
    if isinstance(table, CrossTable):
        headings[1:] = map(visible, names[1:])
    if frame.height > table.rows:
        note += f" The first {table.rows} of {frame.height:,} rows; JSON has them all."
    rows = []
    for row in frame.head(table.rows).to_dicts():
        labels = {key: _label(row.pop(key)) for key in table.keys}
        rows.append([labels[name] if name in labels else _cell_of(row, name, terms) for name in names])
    for at, name in table.stars:
        starred = rows[at][names.index(name)]
        rows[at][names.index(name)] = starred._replace(text=f"{starred.text}*")
    bold = {(at, names.index(name)) for at, name in table.bold}
    is_number = [frame.schema[name].is_numeric() for name in names]
    is_main = table.is_main or bool(table.keys)
    key_count = max((names.index(key) + 1 for key in table.keys if key in names), default=0)
    title, note = visible(table.title), visible(note.strip())
    return Grid(
        headings,
        is_number,
        rows,
        title,
        note,
        is_detail=table.is_detail,
        is_main=is_main,
        bold=bold,
        key_count=key_count,
    )


def _label(value: Any) -> Cell:
    """Spell a group's key. A number is not rounded, or two groups could look the same."""
    return Cell(str(value) if type(value) in (int, float) else spelt(value))


def _cell_of(row: dict[str, Any], name: str, terms: Glossary) -> Cell:
    if name == "metric":
        return Cell(terms[row[name]].label)
    if "metric" in row and name in _LEVELS + _CHANGES:
        ends = (row.get("low"), row.get("high")) if name in ("difference", "value") else ()
        return cell(row[name], row["metric"], terms, ends, signed=name in _CHANGES)
    return cell(row[name], name, terms, (row.get(f"{name}_low"), row.get(f"{name}_high")))


def headline(section: Section, metrics: Sequence[str] = ()) -> Grid:
    """Give the section's main table, or else a row for each metric with the entries side by side."""
    terms, entries, table = section.terms, section.entries, section.main_table
    if table:
        if not table.columns or table.columns[0] != "metric":
            return grid(table, terms)
        return grid(table, terms)._replace(meanings=[terms[name].meaning for name in table.frame["metric"]])
    names, rows = section.measured(metrics or section.headline), []
    for name in names:
        values = (
            cell(entry.metrics.get(name), name, terms, entry.intervals.get(name, ())) for entry in entries
        )
        rows.append([Cell(terms[name].label), *values])
    headings = ["", *(visible(entry.name) for entry in entries)]
    return Grid(
        headings, [False] + [True] * len(entries), rows, meanings=[terms[name].meaning for name in names]
    )


def grids_of(section: Section) -> list[Grid]:
    """Give the tables that have rows. Where there are several entries, a table's title names its entry."""
    pieces = [piece for table in section.tables for piece in table.for_people]
    for entry in section.entries:
        suffix = f": {entry.name}" if len(section.entries) > 1 else ""
        for table in entry.tables:
            pieces += (replace(piece, title=piece.title + suffix) for piece in table.for_people)
    return [grid(piece, section.terms) for piece in pieces if piece.rows and piece.frame.height]


def quality_line(log: Quality) -> str:
    if log.name == UNREAD_FILES and not log.records:
        return UNREAD_FILES
    records, warnings = counted(log.records, "record"), counted(log.warnings, "warning")
    lost = f"{log.rejected:,} rejected and left out" if log.rejected else "0 rejected"
    counts = f"{log.name}: {records}, {log.accepted:,} accepted, {lost}, {warnings}"
    return visible("; ".join([counts, *log.notes]))


def code_grid(quality: Quality) -> Grid:
    return grid(ReportTable("issue_counts", "", quality.codes, rows=quality.codes.height))


def provenance(report: Document) -> list[tuple[str, str]]:
    lines = {
        "Inputs": _listed(report.inputs),
        "Skipped": _listed([f"{name} ({why})" for name, why in report.skipped.items()]),
        "Settings": _listed([f"{name} = {value}" for name, value in report.settings.items()]) or "defaults",
        "Made with": f"jsonl-analytics {__version__}",
    }
    return [(name, value) for name, value in lines.items() if value]


def _listed(items: list[str]) -> str:
    text = visible(", ".join(items[:_MOST_LISTED]))
    return f"{text}, and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else text
