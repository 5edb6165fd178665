"""Labelled problems for a person to read, with what the judges said of each."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from jsonl_analytics.formats.lean.analysis import CLEAN, has_lists, table_of
from jsonl_analytics.formats.lean_verdicts.analysis import disputes
from jsonl_analytics.formats.lean_verdicts.analysis.cells import Answers
from jsonl_analytics.frames import eager
from jsonl_analytics.reporting.model import MarkedText, MarkedWord
from jsonl_analytics.stats.source import Source
from jsonl_analytics.wording import counted, shortened, visible

_LONGEST_LINE, _MOST_LINES, _LONGEST_REASON = 2000, 200, 400
_LEGEND = [
    MarkedWord(" ", "agrees with the label", "good"),
    MarkedWord(" ", "disputes it", "bad"),
    MarkedWord(" ", "missing or unreadable", "middling"),
]

Row = dict[str, Any]


def laid_out(gold: Source, answers: Answers | None, worst: bool, limit: int | None) -> MarkedText:
    problems = table_of(gold, "problems")
    if answers is not None:
        disputed = disputes.disputed(answers).with_row_index("place").select("record", "judges", "place")
        problems = problems.join(disputed.lazy(), on="record", how="left", maintain_order="left")
    if worst:
        problems = problems.sort("place", nulls_last=True, maintain_order=True)
    rows = eager(problems.slice(0, limit))
    is_shown = pl.col("record").is_in(rows["record"].implode())

    lists = {}
    if has_lists(gold):
        lists["Also"] = _by_record(eager(table_of(gold, "secondary_categories").filter(is_shown)), "category")
        lists["Tags"] = _by_record(eager(table_of(gold, "tags").filter(is_shown)), "tag")
    said = {}
    if answers is not None:
        for judge in answers.judges:
            cells = disputes.lenient_cells(answers, judge).filter(is_shown)
            said[judge] = cells.rows_by_key("record", named=True)

    shown = []
    for row in rows.iter_rows(named=True):
        words = list(_problem(row, {name: own.get(row["record"], []) for name, own in lists.items()}))
        for judge, by_record in said.items():
            words += _judgement(judge, by_record.get(row["record"], []))
        shown.append((_heading(row, len(said)), words))
    return MarkedText(_LEGEND if said else [], shown)


def _by_record(rows: pl.DataFrame, column: str) -> dict[int, list[str]]:
    return dict(rows.group_by("record").agg(column).rows())


def _heading(row: Row, judges: int) -> str:
    heading = f"{row['id']} ({row['source']})"
    if row.get("judges"):
        heading += f", disputed by {row['judges']} of {counted(judges, 'judge')}"
    return visible(heading)


def _lines(label: str, text: str | None) -> Iterator[MarkedWord]:
    """Text of several lines keeps them, and their indentation."""
    lines = (text or "").strip("\r\n").expandtabs(4).splitlines()
    if lines:
        yield MarkedWord("\n", f"{label}:", "label")
    if len(lines) == 1:
        yield MarkedWord(" ", shortened(lines[0], _LONGEST_LINE), "plain")
        return
    for line in lines[:_MOST_LINES]:
        yield MarkedWord("\n", "  " + shortened(line, _LONGEST_LINE), "plain")
    if len(lines) > _MOST_LINES:
        yield MarkedWord("\n", f"  … and {counted(len(lines) - _MOST_LINES, 'more line')}", "label")


def _problem(row: Row, lists: dict[str, list[str]]) -> Iterator[MarkedWord]:
    yield from _lines("Problem", row["problem_nl"])
    yield from _lines("Lean", row["lean_code"])
    yield from _lines("Label", row["error_primary"] or CLEAN)
    for name, items in lists.items():
        yield from _lines(name, ", ".join(items))
    yield from _lines("Why", row["gold_explanation"])


def _judgement(judge: str, cells: list[Row]) -> Iterator[MarkedWord]:
    """Each YES, and each answer that contradicts the label, with the judge's reason for those."""
    yield MarkedWord("\n", visible(f"{judge}:"), "speaker")
    readable = [cell for cell in cells if cell["verdict"]]
    wrong = [cell for cell in readable if cell["verdict"] != cell["expected"]]
    for cell in readable:
        if cell["verdict"] == "YES" or cell in wrong:
            answer = f"{cell['verdict']} to {cell['category']}" if cell["category"] else cell["verdict"]
            yield MarkedWord(" ", answer, "bad" if cell in wrong else "good")
    if readable and not wrong and all(cell["verdict"] == "NO" for cell in readable):
        yield MarkedWord(" ", "NO" if len(readable) == len(cells) else f"{len(readable)} NO", "good")
    for status in ("missing", "unreadable"):
        if count := sum(cell["status"] == status for cell in cells):
            yield MarkedWord(" ", f"{count} {status}", "middling")
    for reason in dict.fromkeys(cell["explanation"] for cell in wrong if cell["explanation"]):
        yield MarkedWord("\n", "  " + shortened(" ".join(reason.split()), _LONGEST_REASON), "label")
