"""Values as a person reads them. What comes out is plain text, for each output to escape in its own way."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any, NamedTuple

from jsonl_analytics.core.glossary import P_VALUES, Glossary
from jsonl_analytics.core.quality import Quality
from jsonl_analytics.reporting.model import Document, Entry, ReportTable, Section
from jsonl_analytics.reporting.prose import money
from jsonl_analytics.version import __version__
from jsonl_analytics.wording import counted, shortened, visible

NOTHING = "–"
LONGEST_CELL = 300
_MOST_LISTED = 20

_OF_THE_METRIC = ("baseline", "candidate", "difference", "contribution")


def spelt(value: Any, name: str = "", kind: str = "", signed: bool = False) -> str:
    sign = "+" if signed else ""
    if value is None:
        return NOTHING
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
        return shortened(text if text.strip() else f'"{text}"', LONGEST_CELL)
    if name in P_VALUES:
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    if kind == "rate":
        return f"{value * 100:{sign}.2f}" + ("" if signed else "%")
    if kind == "money":
        return money(value)
    if abs(value) >= 1e9 or (0 < abs(value) < 0.001 and kind == "mean"):
        return f"{value:{sign}.3g}"
    return f"{value:{sign},.{2 if abs(value) >= 10 else 4}f}"


class Cell(NamedTuple):
    text: str
    aside: str = ""
    """An interval."""


def cell(value: Any, name: str, terms: Glossary, ends: Sequence[Any] = (), signed: bool = False) -> Cell:
    kind = terms[name].kind
    text = spelt(value, name, kind, signed)
    if signed and value is not None and kind == "rate":
        text += " pt"
    if not ends or None in ends:
        return Cell(text)
    low, high = (spelt(end, name, kind, signed).removesuffix("%") for end in ends)
    return Cell(text, f"({low} to {high})")


class Grid(NamedTuple):
    title: str
    note: str
    headings: list[str]
    is_number: list[bool]
    rows: list[list[Cell]]
    meanings: list[str] | None = None
    """One for each row, where the rows are metrics."""
    is_detail: bool = False
    is_main: bool = False


def grid(table: ReportTable, terms: Glossary | None = None) -> Grid:
    terms = terms or Glossary()
    frame = table.frame if table.shown is None else table.shown
    names = list(table.columns or (name for name in frame.columns if not name.endswith(("_low", "_high"))))
    headings = [terms[name].label for name in names]
    if table.shown is not None:
        headings[1:] = map(visible, names[1:])
    note = table.note
    if frame.height > table.rows:
        note += f" The first {table.rows} of {frame.height:,} rows; JSON has them all."
    rows = []
    for row in frame.head(table.rows).to_dicts():
        values = {name: value for name, value in row.items() if name not in table.keys}
        rows.append(
            [_cell_of(values, name, terms) if name in values else _label(row[name]) for name in names]
        )
    is_number = [frame.schema[name].is_numeric() for name in names]
    is_main = table.is_main or bool(table.keys)
    title, note = visible(table.title), visible(note.strip())
    return Grid(title, note, headings, is_number, rows, is_detail=table.is_detail, is_main=is_main)


def _label(value: Any) -> Cell:
    """A number is not rounded, or two groups could look the same."""
    return Cell(str(value) if type(value) in (int, float) else spelt(value))


def _cell_of(row: dict[str, Any], name: str, terms: Glossary) -> Cell:
    if name == "metric":
        return Cell(terms[row[name]].label)
    if name in _OF_THE_METRIC and "metric" in row:
        ends = (row.get("low"), row.get("high")) if name == "difference" else ()
        return cell(row[name], row["metric"], terms, ends, signed=name in _OF_THE_METRIC[2:])
    return cell(row[name], name, terms, (row.get(f"{name}_low"), row.get(f"{name}_high")))


def headline(section: Section, entries: list[Entry] | None = None, metrics: Sequence[str] = ()) -> Grid:
    terms = section.terms
    if section.main_table:
        lead = section.main_table
        if not lead.columns or lead.columns[0] != "metric":
            return grid(lead, terms)
        meanings = [terms[name].meaning for name in lead.frame["metric"]]
        return grid(lead, terms)._replace(meanings=meanings)
    entries = entries or section.entries
    rows, meanings = [], []
    for name in metrics or section.headline:
        if any(entry.metrics.get(name) is not None for entry in entries):
            values = (cell(e.metrics.get(name), name, terms, e.intervals.get(name, ())) for e in entries)
            rows.append([Cell(terms[name].label), *values])
            meanings.append(terms[name].meaning)
    headings = ["", *(visible(entry.name) for entry in entries)]
    return Grid("", "", headings, [False] + [True] * len(entries), rows, meanings)


def grids_of(section: Section) -> list[Grid]:
    """Those with something to show. An entry's own are named for it where there are several entries."""
    pieces = [piece for table in section.tables for piece in table.pieces or [table]]
    for entry in section.entries:
        suffix = f": {entry.name}" if len(section.entries) > 1 else ""
        for table in entry.tables:
            pieces += (replace(piece, title=piece.title + suffix) for piece in table.pieces or [table])
    grids = (grid(piece, section.terms) for piece in pieces)
    return [own for own in grids if own.rows]


def counts_line(name: str, records: int, accepted: int, rejected: int, warnings: int) -> str:
    lost = f"{rejected:,} rejected and left out" if rejected else "0 rejected"
    counts = f"{counted(records, 'record')}, {accepted:,} accepted, {lost}, {counted(warnings, 'warning')}"
    return visible(f"{name}: {counts}")


def quality_line(own: Quality) -> str:
    counts = counts_line(own.name, own.records, own.accepted, own.rejected, own.warnings)
    return "; ".join([counts, *map(visible, own.notes)])


def code_grid(quality: Quality) -> Grid:
    return grid(ReportTable("issue_counts", "", quality.codes, rows=quality.codes.height))


def _listed(items: list[str]) -> str:
    text = visible(", ".join(items[:_MOST_LISTED]))
    return f"{text}, and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else text


def provenance(report: Document) -> list[tuple[str, str]]:
    facts = {
        "Inputs": _listed(report.inputs),
        "Skipped": _listed([f"{name} ({why})" for name, why in report.skipped.items()]),
        "Settings": _listed([f"{name} = {value}" for name, value in report.settings.items()]) or "defaults",
        "Made with": f"jsonl-analytics {__version__}",
    }
    return [(name, value) for name, value in facts.items() if value]
