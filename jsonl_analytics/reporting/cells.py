"""Values as a person reads them. What comes out is plain text, for each output to escape in its own way."""

import re
from datetime import date, datetime
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.analysis.glossary import TERMS
from jsonl_analytics.reporting.model import Document, Entry, Quality, Section, Table
from jsonl_analytics.version import __version__
from jsonl_analytics.wording import counted

NOTHING = "–"
LONGEST_CELL = 300
_MOST_LISTED = 20

# Controls, line separators, and the marks that reorder the text around them.
_INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LABELS = {
    "user_id": "User",
    "target": "Word",
    "target_length": "Length",
    "p_value": "p",
    "n": "N",
    "id": "Id",
    "request_date": "Date (UTC)",
    **{f"p{p}": f"p{p}" for p in (50, 90, 95, 99)},
}
_OF_THE_METRIC = ("baseline", "candidate", "difference", "contribution")


def visible(text: str) -> str:
    """Spell out the characters that a terminal would obey and a page would hide."""
    return _INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shortened(text: str, length: int) -> str:
    return visible(text if len(text) <= length else text[: length - 1] + "…")


def label_of(name: str) -> str:
    return (
        TERMS[name].label
        if name in TERMS
        else _LABELS.get(name) or visible(name.replace("_", " ").capitalize())
    )


def spelt(value: Any, name: str, signed: bool = False) -> str:
    kind, sign = TERMS[name].kind if name in TERMS else "", "+" * signed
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
    if name == "p_value":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    if kind == "rate":
        return f"{value * 100:{sign}.2f}" + ("" if signed else "%")
    if abs(value) >= 1e9 or (0 < abs(value) < 0.001 and kind == "money"):
        return f"{value:{sign}.3g}"
    return f"{value:{sign},.{2 if abs(value) >= 10 else 4}f}"


class Cell(NamedTuple):
    text: str
    aside: str = ""
    """An interval."""


def cell(value: Any, name: str, low: Any = None, high: Any = None, signed: bool = False) -> Cell:
    text = spelt(value, name, signed)
    if signed and value is not None and name in TERMS and TERMS[name].kind == "rate":
        text += " pt"
    if low is None or high is None:
        return Cell(text)
    return Cell(
        text,
        f"({spelt(low, name, signed).removesuffix('%')} to {spelt(high, name, signed).removesuffix('%')})",
    )


class Grid(NamedTuple):
    title: str
    note: str
    headings: list[str]
    is_number: list[bool]
    rows: list[list[Cell]]
    meanings: list[str] | None = None
    """One for each row, where the rows are metrics."""
    is_detail: bool = False


def grid(table: Table) -> Grid:
    frame = table.frame if table.shown is None else table.shown
    names = list(table.columns or (name for name in frame.columns if not name.endswith(("_low", "_high"))))
    rows = frame.head(table.rows).to_dicts()
    more = f"The first {table.rows} of {frame.height:,} rows; JSON has them all." * (
        frame.height > table.rows
    )
    return Grid(
        visible(table.title),
        visible(f"{table.note} {more}".strip()),
        [
            label_of(name) if table.shown is None or at == 0 else visible(name)
            for at, name in enumerate(names)
        ],
        [frame.schema[name].is_numeric() for name in names],
        [[_cell_of(row, name) for name in names] for row in rows],
        is_detail=table.is_detail,
    )


def _cell_of(row: dict[str, Any], name: str) -> Cell:
    if name == "metric":
        return Cell(label_of(row[name]))
    if name in _OF_THE_METRIC and "metric" in row:
        ends = (row.get("low"), row.get("high")) if name == "difference" else (None, None)
        return cell(row[name], row["metric"], *ends, signed=name in _OF_THE_METRIC[2:])
    return cell(row[name], name, row.get(f"{name}_low"), row.get(f"{name}_high"))


def headline(section: Section, entries: list[Entry] | None = None) -> Grid:
    if section.lead:
        return grid(section.lead)._replace(
            meanings=[TERMS[name].meaning for name in section.lead.frame["metric"]]
        )
    entries = entries or section.entries
    names = [name for name in section.headline if any(e.metrics.get(name) is not None for e in entries)]
    rows = [
        [
            Cell(label_of(name)),
            *(cell(e.metrics.get(name), name, *e.intervals.get(name, (None, None))) for e in entries),
        ]
        for name in names
    ]
    headings = ["", *(visible(entry.name) for entry in entries)]
    return Grid(
        "", "", headings, [False] + [True] * len(entries), rows, [TERMS[name].meaning for name in names]
    )


def tables_of(section: Section) -> list[Grid]:
    """Those with something to show. An entry's own are named for it where there are several entries."""
    grids = [grid(table) for table in section.tables]
    for entry in section.entries:
        suffix = f": {visible(entry.name)}" * (len(section.entries) > 1)
        grids += [(own := grid(table))._replace(title=own.title + suffix) for table in entry.tables]
    return [own for own in grids if own.rows]


def quality_line(quality: Quality) -> str:
    rejected = f"{quality.rejected:,} rejected" + " and left out" * bool(quality.rejected)
    counts = f"{quality.accepted:,} accepted, {rejected}, {counted(quality.warnings, 'warning')}"
    return f"{visible(quality.name)}: {counted(quality.records, 'record')}, {counts}"


def issue_lines(issues: pl.DataFrame) -> list[tuple[str, str, str, str]]:
    """Place, severity, code and cause."""
    return [
        (
            visible(row["file"]) + (f":{row['line']}" if row["line"] else ""),
            row["severity"],
            row["code"],
            shortened(f"{row['field']}: {row['message']}" if row["field"] else row["message"], LONGEST_CELL),
        )
        for row in issues.iter_rows(named=True)
    ]


def code_grid(quality: Quality) -> Grid:
    return grid(Table("issue_counts", "", quality.codes, rows=quality.codes.height))


def provenance(report: Document) -> list[tuple[str, str]]:
    def listed(items: list[str]) -> str:
        more = f", and {len(items) - _MOST_LISTED:,} more" * (len(items) > _MOST_LISTED)
        return visible(", ".join(items[:_MOST_LISTED])) + more

    return [
        ("Inputs", listed(report.inputs)),
        *(
            [("Skipped", listed([f"{name} ({why})" for name, why in report.skipped.items()]))]
            * bool(report.skipped)
        ),
        ("Settings", listed([f"{name} = {value}" for name, value in report.settings.items()]) or "defaults"),
        ("Made with", f"jsonl-analytics {__version__}"),
    ]
