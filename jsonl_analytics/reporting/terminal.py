"""Draws reports as text. Users' text only ever goes into `Text`, in which Rich reads no markup."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence

import polars as pl
from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from jsonl_analytics.core.quality import Quality, issue_lines
from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.arranging import Opening, for_people, key_metrics
from jsonl_analytics.reporting.cells import Cell, Grid
from jsonl_analytics.reporting.model import Document, MarkedText, MarkedWord, Section
from jsonl_analytics.wording import visible

# Blue against orange stays apart for colour-blind readers.
VERDICT_STYLES = {"better": "bold #4f9fe0", "worse": "bold #e08214", "error": "bold #e08214"}


def _fits(grid: Grid, width: int) -> bool:
    """With each interval beside its value."""
    columns = zip(grid.headings, *grid.rows, strict=True)
    widths = (
        max(cell_len(heading), *(cell_len(cell.text) + len(cell.aside) + bool(cell.aside) for cell in own))
        for heading, *own in columns
    )
    return not grid.rows or sum(widths) + 2 * (len(grid.headings) - 1) <= width


def _cell(cell: Cell, aside_width: int, is_beside: bool) -> Text:
    text = Text.assemble((cell.text, VERDICT_STYLES.get(cell.text, "")))
    if is_beside and aside_width:
        # Padding the intervals to one width lines the values up.
        return text.append(f" {cell.aside:\xa0>{aside_width}}", "dim")
    return text.append(f"\n{cell.aside}", "dim") if cell.aside else text


def _unbroken_widths(grid: Grid, has_whole_intervals: bool) -> list[int]:
    """What each column needs if no word is to be broken."""
    widths = []
    for heading, *own in zip(grid.headings, *grid.rows, strict=True):
        pieces = " ".join([heading, *(f"{cell.text} {cell.aside}" for cell in own)]).split()
        if has_whole_intervals:
            pieces += (cell.aside for cell in own)
        widths.append(max(map(cell_len, pieces), default=0))
    return widths


def _column_widths(grid: Grid, width: int) -> Sequence[int | None]:
    """None leaves it to Rich, which narrows the widest column first even if that breaks a name."""
    room = width - 2 * (len(grid.headings) - 1)
    widths = _unbroken_widths(grid, has_whole_intervals=True)
    if sum(widths) > room:
        widths = _unbroken_widths(grid, has_whole_intervals=False)
    spare = room - sum(widths)
    if spare < 0:
        return [None] * len(widths)
    columns = zip(grid.headings, *grid.rows, strict=True)
    wanted = [max(cell_len(heading), *(cell_len(cell.text) for cell in own)) for heading, *own in columns]
    for at in sorted(range(len(widths)), key=lambda at: wanted[at] - widths[at]):
        more = min(max(wanted[at] - widths[at], 0), spare)
        widths[at] += more
        spare -= more
    return widths


def table(grid: Grid, width: int) -> Iterator[RenderableType]:
    drawn = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        show_header=any(grid.headings),
    )
    is_beside = _fits(grid, width)
    widths = [None] * len(grid.headings) if is_beside else _column_widths(grid, width)
    for heading, is_number, own in zip(grid.headings, grid.is_number, widths, strict=True):
        drawn.add_column(Text(heading), justify="right" if is_number else "left", overflow="fold", width=own)
    asides = [max(len(cell.aside) for cell in column) for column in zip(*grid.rows, strict=True)]
    for row in grid.rows:
        drawn.add_row(*(_cell(cell, own, is_beside) for cell, own in zip(row, asides, strict=True)))
    if grid.title:
        yield Text(grid.title, "bold")
    yield drawn
    if grid.note:
        yield Text(grid.note, "dim")
    yield Text()


# Blue against orange stays apart for colour-blind readers.
_STYLES = {
    "good": "bold #4f9fe0",
    "plain": "",
    "middling": "italic #cc79a7",
    "bad": "underline #e08214",
    "muted": "dim",
    "label": "dim",
    "speaker": "bold",
}
# Colour is never the only sign of an outcome.
_MARKS = {
    "good": "[+{}+]",
    "plain": "{}",
    "middling": "[~{}~]",
    "bad": "[-{}-]",
    "muted": "[.{}.]",
    "label": "{}",
    "speaker": "{}",
}
_LABEL_WIDTH, _VALUE_WIDTH = 26, 27
_PIPE_WIDTH, _BRIEF_EXAMPLES = 120, 3


def console(for_terminal: bool) -> Console:
    file = None if for_terminal else io.StringIO()
    found = Console(file=file, markup=False, emoji=False, highlight=False, force_jupyter=False)
    # Rich finds the width through any of the standard streams, which suits a pipe into a pager.
    if file is not None or not (found.is_terminal or os.isatty(2) or "COLUMNS" in os.environ):
        found.width = _PIPE_WIDTH
    return found


def rendered(items: Iterable[RenderableType], out: Console) -> str:
    with out.capture() as capture:
        for item in items:
            # A line of text stays one line, so that it can be searched and its path clicked.
            out.print(item, soft_wrap=isinstance(item, Text) and item.no_wrap is True)
    return "".join(line.rstrip(" ") + "\n" for line in capture.get().rstrip("\n").split("\n"))


def _issue_lines(issues: pl.DataFrame) -> Iterator[Text]:
    for place, severity, code, cause in issue_lines(issues):
        marked = severity, VERDICT_STYLES.get(severity, "")
        yield Text.assemble(f"{place}  ", marked, f"  {code}  {cause}", no_wrap=True)


def _quality(found: Sequence[Quality], width: int) -> Iterator[RenderableType]:
    for own in found:
        yield Text(cells.quality_line(own), "bold" if own.rejected else "", no_wrap=True)
        if own.codes.height:
            yield Text()
            yield from table(cells.code_grid(own), width)
            yield from _issue_lines(own.examples)
            if more := own.codes["issues"].sum() - own.examples.height:
                yield Text(f"… and {more:,} more", "dim")
            yield Text()
    if not found[-1].codes.height:
        yield Text()


def _figures(opening: Opening, section: Section, width: int, is_full: bool) -> Iterator[RenderableType]:
    if section.main_table:
        yield from table(cells.headline(section), width)
    elif opening.figures and not is_full:
        rows = [[Cell(label), Cell(value, interval)] for label, value, interval in opening.figures]
        yield from table(Grid("", "", ["", ""], [False, True], rows), width)
    else:
        abreast = max((width - _LABEL_WIDTH) // _VALUE_WIDTH, 1)
        metrics = () if is_full else key_metrics(section)
        for at in range(0, len(section.entries), abreast):
            yield from table(cells.headline(section, section.entries[at : at + abreast], metrics), width)


def _section(opening: Opening, section: Section, width: int, is_full: bool) -> Iterator[RenderableType]:
    yield Text(visible(section.title), "bold underline")
    yield from (Text(alert, VERDICT_STYLES["error"]) for alert in opening.alerts)
    yield from (Text(sentence, "bold") for sentence in opening.summary)
    yield Text()
    yield Text(opening.quality, no_wrap=True)
    if not is_full:
        errors = pl.concat(own.examples for own in section.quality).filter(severity="error")
        yield from _issue_lines(errors.head(_BRIEF_EXAMPLES))
    yield from map(Text, opening.caveats)
    yield Text()
    yield from _figures(opening, section, width, is_full)
    if is_full:
        yield from (Text(visible(note)) for note in section.notes)
        yield Text()
        yield from _quality(section.quality, width)
    for grid in cells.grids_of(section):
        if is_full or grid.is_main:
            yield from table(grid, width)


def _items(report: Document, width: int, is_full: bool) -> Iterator[RenderableType]:
    if report.kind == "validation":
        (section,) = report.sections
        yield from (Text(visible(sentence), "bold") for sentence in section.summary)
        yield Text()
        yield from _quality(section.quality, width)
        return
    for opening, section in for_people(report):
        yield from _section(opening, section, width, is_full)
    if not is_full:
        yield Text(
            "Any brackets hold 95% intervals. --full (full=True) has the method and every table.", "dim"
        )


def document(report: Document, out: Console, is_full: bool) -> str:
    lines = rendered(_items(report, out.width, is_full), out).replace("\xa0", " ").splitlines()
    if report.gate:
        lines += ["", visible(report.gate.sentence)]
    return "".join(line.rstrip(" ") + "\n" for line in lines)


def marked_text(shown: MarkedText, out: Console) -> str:
    def line(spans: list[MarkedWord]) -> Text:
        text = Text()
        for gap, word, tone in spans:
            if out.color_system is None or out.no_color:
                text.append(gap + _MARKS[tone].format(word))
            else:
                text.append(gap).append(word, _STYLES[tone])
        return text

    items = [Text("Legend:") + line(shown.legend), Text()] if shown.legend else []
    for heading, spans in shown.messages:
        # A word that opens a line of its own needs no line end before it.
        first = [span._replace(gap=span.gap.removeprefix("\n")) for span in spans[:1]]
        items += [Text(heading, "bold", no_wrap=True), line(first + spans[1:]), Text()]
    return rendered(items, out)
