"""Finds where the judges and the labels part, and lays those problems out for a person."""

from collections.abc import Iterator

import polars as pl

from jsonl_analytics.core.declarations import INT
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lean.analysis import CLEAN, confusion, has_lists
from jsonl_analytics.formats.lean.tables import CATEGORIES
from jsonl_analytics.formats.lean.verdicts.answers import IS_YES
from jsonl_analytics.formats.lean.verdicts.cells import Answers
from jsonl_analytics.frames import eager
from jsonl_analytics.reporting.model import MarkedText, MarkedWord
from jsonl_analytics.validation.rules import Row
from jsonl_analytics.wording import counted, shortened, visible

_LONGEST_LINE, _MOST_LINES, _LONGEST_REASON = 2000, 200, 400
_LEGEND = [
    MarkedWord(" ", "agrees with the label", "good"),
    MarkedWord(" ", "disputes it", "bad"),
    MarkedWord(" ", "missing or unreadable", "middling"),
]


def disputed(answers: Answers) -> pl.DataFrame:
    """Give the problems whose label some readable answer contradicts, those of most judges first."""
    against = pl.concat(
        _lenient_cells(answers, judge)
        .filter(pl.col("verdict") != pl.col("expected"))
        .select("record", "category", "verdict", judge=pl.lit(judge))
        for judge in answers.judges
    )
    labels = answers.gold.scan("problems").select(
        "record", "id", label=pl.col("error_primary").fill_null(CLEAN)
    )
    against = against.join(eager(labels), on="record").with_columns(votes=pl.len().over("record", "category"))
    # Finding a second error is a milder dispute than denying the label itself.
    denies = ~IS_YES | (pl.col("label") == CLEAN)
    by_problem = (
        against.sort("votes", "category", descending=[True, False])
        .group_by("record", "id", "label")
        .agg(
            judges=pl.n_unique("judge").cast(INT),
            denying=pl.when(denies).then("judge").drop_nulls().n_unique(),
            votes=pl.max("votes"),
            suggested=pl.when(IS_YES).then("category").first(ignore_nulls=True),
        )
    )
    ranked = by_problem.sort("judges", "denying", "votes", "record", descending=[True, True, True, False])
    return ranked.drop("denying", "votes")


def _lenient_cells(answers: Answers, judge: str) -> pl.DataFrame:
    """Naming a secondary category disputes nothing."""
    view = answers.natural_view(judge)
    return answers.cells(judge, "lenient" if view == "category" and has_lists(answers.gold) else view)


def confusion_of(answers: Answers, judge: str) -> pl.DataFrame:
    """Count the problems by their `label` and the judge's `answer`, which may be `several` or `none`."""
    counts = (
        answers.cells(judge, "category")
        .group_by("record")
        .agg(
            yes=IS_YES.sum(),
            no=(pl.col("verdict") == "NO").sum(),
            named=pl.when(IS_YES).then("category").max(),
            label=pl.when(pl.col("expected") == "YES").then("category").max().fill_null(CLEAN),
        )
    )
    answer = (
        pl.when(pl.col("yes") == 1).then("named")
        .when(pl.col("yes") > 1).then(pl.lit("several"))
        .when(pl.col("no") == len(CATEGORIES)).then(pl.lit(CLEAN))
        .otherwise(pl.lit("none"))
    )  # fmt: skip
    return confusion(counts.select("label", answer=answer))


def laid_out(gold: Tables, answers: Answers | None, worst: bool, limit: int | None) -> MarkedText:
    problems = gold.scan("problems")
    if answers is not None:
        disputes = disputed(answers).with_row_index("place").select("record", "judges", "place")
        problems = problems.join(disputes.lazy(), on="record", how="left", maintain_order="left")
    if worst:
        problems = problems.sort("place", nulls_last=True, maintain_order=True)
    rows = eager(problems.slice(0, limit))
    is_shown = pl.col("record").is_in(rows["record"].implode())

    lists = {}
    if has_lists(gold):
        for label, table, column in (("Also", "secondary_categories", "category"), ("Tags", "tags", "tag")):
            items = eager(gold.scan(table).filter(is_shown))
            lists[label] = dict(items.group_by("record").agg(column).rows())
    cells = {}
    if answers is not None:
        for judge in answers.judges:
            cells[judge] = _lenient_cells(answers, judge).filter(is_shown).rows_by_key("record", named=True)

    shown = []
    for problem in rows.iter_rows(named=True):
        words = list(_problem_words(problem, lists))
        for judge, by_record in cells.items():
            words += _judge_words(judge, by_record.get(problem["record"], []))
        shown.append((_heading(problem, len(cells)), words))
    return MarkedText(_LEGEND if cells else [], shown)


def _heading(problem: Row, judges: int) -> str:
    heading = f"{problem['id']} ({problem['source']})"
    if problem.get("judges"):
        heading += f", disputed by {problem['judges']} of {counted(judges, 'judge')}"
    return visible(heading)


def _problem_words(problem: Row, lists: dict[str, dict[int, list[str]]]) -> Iterator[MarkedWord]:
    yield from _lines("Problem", problem["problem_nl"])
    yield from _lines("Lean", problem["lean_code"])
    yield from _lines("Label", problem["error_primary"] or CLEAN)
    for label, by_record in lists.items():
        yield from _lines(label, ", ".join(by_record.get(problem["record"], [])))
    yield from _lines("Why", problem["gold_explanation"])


def _lines(label: str, text: str | None) -> Iterator[MarkedWord]:
    """Lay out a labelled text. One of several lines keeps its line breaks and indentation."""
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


def _judge_words(judge: str, cells: list[Row]) -> Iterator[MarkedWord]:
    """Show each YES, and each answer that contradicts the label, with the judge's reason for those."""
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
