"""Draws reports as text. Users' text only ever goes into `Text`, in which Rich reads no markup."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence

import polars as pl
from rich.console import Console, RenderableType
from rich.text import Text

from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.arranging import for_people
from jsonl_analytics.reporting.cells import Cell, Grid
from jsonl_analytics.reporting.model import Document, MarkedText, MarkedWord, Quality, Section
from jsonl_analytics.reporting.opening import Opening, key_metrics
from jsonl_analytics.reporting.terminal_tables import VERDICT_STYLES, table
from jsonl_analytics.wording import visible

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
    for place, severity, code, cause in cells.issue_lines(issues):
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
