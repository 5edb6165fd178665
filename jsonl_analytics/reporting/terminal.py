"""Draws reports as text. Users' text only ever goes into `Text`, in which Rich reads no markup."""

import io
import operator
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, repeat, takewhile

import polars as pl
from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from jsonl_analytics.core.quality import Quality, issue_lines, with_unread_files_apart
from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.arranging import Opening, for_people, key_metrics
from jsonl_analytics.reporting.cells import Cell, Grid
from jsonl_analytics.reporting.model import Document, MarkedText, MarkedWord, Section
from jsonl_analytics.validation.issues import FILE_ERRORS
from jsonl_analytics.wording import visible

# Blue against orange stays apart for colour-blind readers.
_GOOD, _BAD = "bold #4f9fe0", "bold #e08214"
_VERDICT_STYLES = {"better": _GOOD, "worse": _BAD, "error": _BAD}
# Each tone has a style, and a mark that stands in for it where there is no colour.
_TONES = {
    "good": (_GOOD, "[+{}+]"),
    "plain": ("", "{}"),
    "middling": ("italic #cc79a7", "[~{}~]"),
    "bad": ("underline #e08214", "[-{}-]"),
    "muted": ("dim", "[.{}.]"),
    "label": ("dim", "{}"),
    "speaker": ("bold", "{}"),
}
_LABEL_WIDTH, _VALUE_WIDTH = 26, 27
_LONGEST_WHOLE_WORD = 32
# Rich breaks a line at any kind of space, so this blank character stands in for one until the text is drawn.
_GLUE = "\u2800"
_INTERVAL = re.compile(r"\([-+]?\d[^\s()]* to [-+]?\d[^\s()]*\)")
_PIPE_WIDTH, _BRIEF_EXAMPLES, _MOST_LABELS = 120, 3, 3


def console(for_terminal: bool) -> Console:
    file = None if for_terminal else io.StringIO()
    out = Console(file=file, markup=False, emoji=False, highlight=False, force_jupyter=False)
    # Rich finds the width through any of the standard streams, which suits a pipe into a pager.
    if file is not None or not (out.is_terminal or os.isatty(2) or "COLUMNS" in os.environ):
        out.width = _PIPE_WIDTH
    return out


def document(report: Document, out: Console, is_full: bool) -> str:
    text = _rendered(_items(report, out.width, is_full), out).replace(_GLUE, " ")
    lines = text.splitlines()
    if report.kind != "validation" and not is_full:
        brackets = "Brackets hold 95% intervals. " if _INTERVAL.search(text) else ""
        footer = Text(f"{brackets}--full (full=True) shows the method and all tables.", "dim")
        lines += ["", *_rendered([footer], out).splitlines()]
    if report.gate:
        outcome = visible(report.gate.sentence)  # In a log it stays one line, for scripts.
        wrapped = textwrap.wrap(outcome, out.width, break_on_hyphens=False)
        lines += ["", *(wrapped if out.is_terminal else [outcome])]
    return "".join(line.rstrip(" ") + "\n" for line in lines)


def marked_text(shown: MarkedText, out: Console) -> str:
    def line(spans: list[MarkedWord]) -> Text:
        text = Text()
        for gap, word, tone in spans:
            style, mark = _TONES[tone]
            if out.color_system is None or out.no_color:
                text.append(gap + mark.format(word))
            else:
                text.append(gap).append(word, style)
        return text

    items = [Text("Legend:") + line(shown.legend), Text()] if shown.legend else []
    for heading, spans in shown.messages:
        # A word that opens a line of its own needs no line end before it.
        first = [span._replace(gap=span.gap.removeprefix("\n")) for span in spans[:1]]
        items += [Text(heading, "bold", no_wrap=True), line(first + spans[1:]), Text()]
    return _rendered(items, out)


def _rendered(items: Iterable[RenderableType], out: Console) -> str:
    with out.capture() as capture:
        for item in items:
            # A line of text stays one line, so that it can be searched and its path clicked.
            out.print(item, soft_wrap=isinstance(item, Text) and item.no_wrap is True)
    return "".join(line.rstrip(" ") + "\n" for line in capture.get().rstrip("\n").split("\n"))


def _items(report: Document, width: int, is_full: bool) -> Iterator[RenderableType]:
    if report.kind == "validation":
        (section,) = report.sections
        yield from (_prose(visible(sentence), "bold") for sentence in section.summary)
        yield Text()
        yield from _quality(with_unread_files_apart(section.quality), width)
        return
    for opening, section in for_people(report):
        yield from _section(opening, section, width, is_full)


def _prose(sentence: str, style: str = "") -> Text:
    return Text(_INTERVAL.sub(lambda interval: _glued(interval[0]), sentence), style)


def _glued(text: str) -> str:
    return text.replace(" ", _GLUE)


def _section(opening: Opening, section: Section, width: int, is_full: bool) -> Iterator[RenderableType]:
    yield Text(visible(section.title), "bold underline")
    yield from (_prose(alert, _BAD) for alert in opening.alerts)
    yield from (_prose(sentence, "bold") for sentence in opening.summary)
    yield Text()
    yield Text(opening.quality)
    if not is_full:
        errors = pl.concat(log.examples for log in section.quality).filter(severity="error")
        errors = errors.filter(~pl.col("code").is_in(FILE_ERRORS))  # The remarks below name those files.
        yield from _issue_lines(errors.head(_BRIEF_EXAMPLES))
    yield from map(_prose, opening.caveats)
    yield Text()
    yield from _figures(opening, section, width, is_full)
    if is_full:
        yield from (_prose(visible(note)) for note in section.notes)
        yield Text()
        yield from _quality(section.quality, width, has_counts=len(section.quality) > 1)
    for grid in cells.grids_of(section):
        if is_full or grid.is_main:
            yield from _table(grid, width)


def _figures(opening: Opening, section: Section, width: int, is_full: bool) -> Iterator[RenderableType]:
    if section.main_table:
        yield from _table(cells.headline(section), width)
    elif opening.figures and not is_full:
        rows = [[Cell(label), Cell(value, interval)] for label, value, interval in opening.figures]
        yield from _table(Grid(["", ""], [False, True], rows), width)
    else:
        abreast = max((width - _LABEL_WIDTH) // _VALUE_WIDTH, 1)
        metrics = () if is_full else key_metrics(section)
        for at in range(0, len(section.entries), abreast):
            side_by_side = replace(section, entries=section.entries[at : at + abreast])
            yield from _table(cells.headline(side_by_side, metrics), width)


def _quality(logs: Sequence[Quality], width: int, has_counts: bool = True) -> Iterator[RenderableType]:
    for log in logs:
        if has_counts:
            yield Text(cells.quality_line(log), "bold" if log.rejected else "")
        if log.codes.height:
            if has_counts:
                yield Text()
            yield from _table(cells.code_grid(log), width)
            yield from _issue_lines(log.examples)
            if more := log.codes["issues"].sum() - log.examples.height:
                yield Text(f"… and {more:,} more", "dim")
            yield Text()
    if has_counts and not logs[-1].codes.height:
        yield Text()


def _issue_lines(issues: pl.DataFrame) -> Iterator[Text]:
    for place, severity, code, cause in issue_lines(issues.sort("file", "line", maintain_order=True)):
        marked = severity, _VERDICT_STYLES.get(severity, "")
        yield Text.assemble(f"{place}  ", marked, f"  {code}  {cause}", no_wrap=True)


def _table(grid: Grid, width: int) -> Iterator[RenderableType]:
    """Draw a table. The columns that do not fit go on in another below, after the rows' labels."""
    widths, labels = _least_widths(grid), _label_count(grid)
    fitting = max(sum(total <= width + 2 for total in accumulate(each + 2 for each in widths)), labels + 1)
    if fitting >= len(widths):
        yield from _whole_table(grid, width)
        return
    yield from _whole_table(_only(grid, range(fitting))._replace(note=""), width)
    rest = _only(grid, [*range(labels), *range(fitting, len(widths))])
    yield from _table(rest._replace(title="", key_count=labels), width)


def _label_count(grid: Grid) -> int:
    """Count the columns that name a row: its keys, or its first names, as in `Task  Metric`."""
    ranks = int(grid.is_number[:2] == [True, False])
    names = len(list(takewhile(operator.not_, grid.is_number[ranks:])))
    if names > _MOST_LABELS or ranks + names == len(grid.is_number):
        names = 1  # The others are what the table says of a row.
    return max(grid.key_count, ranks + names, 1)


def _least_widths(grid: Grid) -> list[int]:
    """A column can wrap between words, and before an interval, but never inside a number or an interval."""
    words = _widths(grid, lambda cell: [word[:_LONGEST_WHOLE_WORD] for word in cell.text.split()])
    unbroken = (
        max((cell_len(text) for cell in column for text in cell), default=0) if is_number else 0
        for is_number, *column in zip(grid.is_number, *grid.rows, strict=True)
    )
    return list(map(max, words, unbroken))


def _only(grid: Grid, columns: Sequence[int]) -> Grid:
    return grid._replace(
        headings=[grid.headings[at] for at in columns],
        is_number=[grid.is_number[at] for at in columns],
        rows=[[row[at] for at in columns] for row in grid.rows],
        bold={(row, columns.index(at)) for row, at in grid.bold if at in columns},
    )


def _whole_table(grid: Grid, width: int) -> Iterator[RenderableType]:
    drawn = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        show_header=any(grid.headings),
    )
    room = width - 2 * (len(grid.headings) - 1)
    in_one_line = _widths(grid, lambda cell: [f"{cell.text} {cell.interval}" if cell.interval else cell.text])
    is_beside = not grid.rows or sum(in_one_line) <= room
    widths: Sequence[int | None] = [None] * len(grid.headings) if is_beside else _column_widths(grid, room)
    for heading, is_number, column_width in zip(grid.headings, grid.is_number, widths, strict=True):
        drawn.add_column(
            Text(heading), justify="right" if is_number else "left", overflow="fold", width=column_width
        )
    interval_widths = [max(len(cell.interval) for cell in column) for column in zip(*grid.rows, strict=True)]
    for at, row in enumerate(grid.rows):
        texts = list(map(_cell, row, interval_widths, repeat(is_beside)))
        for column, text in enumerate(texts):
            if (at, column) in grid.bold:
                text.stylize("bold")
        drawn.add_row(*texts)
    if grid.title:
        yield Text(grid.title, "bold")
    yield drawn
    if grid.note:
        yield Text(grid.note, "dim")
    yield Text()


def _cell(cell: Cell, interval_width: int, is_beside: bool) -> Text:
    text = Text.assemble((cell.text, _VERDICT_STYLES.get(cell.text, "")))
    if is_beside and interval_width:
        # Padding the intervals to one width lines the values up.
        return text.append(f" {_glued(cell.interval):{_GLUE}>{interval_width}}", "dim")
    return text.append(f"\n{_glued(cell.interval)}", "dim") if cell.interval else text


def _column_widths(grid: Grid, room: int) -> list[int]:
    """Share out the room. Left to itself, Rich narrows the widest column even if that breaks a number."""
    widths = _least_widths(grid)
    texts = [at for at, is_number in enumerate(grid.is_number) if not is_number]
    while sum(widths) > room and any(widths[at] > 1 for at in texts):
        widths[max(texts, key=widths.__getitem__)] -= 1
    spare, wanted = max(room - sum(widths), 0), _widths(grid, lambda cell: [cell.text])
    for at in sorted(range(len(widths)), key=lambda at: wanted[at] - widths[at]):
        more = min(max(wanted[at] - widths[at], 0), spare)
        widths[at] += more
        spare -= more
    return widths


def _widths(grid: Grid, pieces_of: Callable[[Cell], list[str]]) -> list[int]:
    """Measure the widest piece in each column, counting its heading as a cell."""
    columns = zip(map(Cell, grid.headings), *grid.rows, strict=True)
    return [
        max((cell_len(piece) for cell in column for piece in pieces_of(cell)), default=0)
        for column in columns
    ]
