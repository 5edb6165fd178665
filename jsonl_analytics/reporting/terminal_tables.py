"""Draws a grid as text that fits the terminal's width."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from jsonl_analytics.reporting.cells import Cell, Grid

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
