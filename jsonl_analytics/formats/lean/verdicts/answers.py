"""Gathers the judges' answers into one frame, from any number of files and batch jobs."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from jsonl_analytics.core.declarations import BOOL, STRING
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.tables import CATEGORIES, known_label
from jsonl_analytics.formats.lean.verdicts.load import QUESTION, judges_by_model, name_of_file
from jsonl_analytics.formats.lean.verdicts.words import answer_in
from jsonl_analytics.frames import eager

IS_YES = (pl.col("verdict") == "YES").fill_null(False)
HAS_CATEGORY = pl.col("category").is_not_null()

_COLUMNS = (
    *("file", "line", "judge", "id", "category", "verdict"),
    *("explanation", "single_label", "unreadable", "extra"),
)
_SPELLINGS = "|".join(name.replace("_", r"[\s_/-]?") for name in CATEGORIES)
_SIGN = r"[^\pL\pN]"
_ID_AND_CATEGORY = rf"(?is)^(?P<before_category>.+{_SIGN})(?P<category>{_SPELLINGS})[\])]?$"
_LONGEST_SEPARATOR = 4


def all_answers(gold: Tables, datasets: Sequence[Tables]) -> pl.DataFrame:
    """An answer `is_unknown` if the labels lack its problem, and `is_left_out` if a condition drops that."""
    chosen_ids = eager(gold.scan("problems").select("id"))["id"]
    ids = eager(gold.unfiltered.scan("problems").select("id"))["id"] if gold.unfiltered else chosen_ids
    answers = pl.concat(_with_distinct_judges([_answers_of_whole_judges(tables, ids) for tables in datasets]))
    is_known = pl.col("id").is_in(ids.implode())
    return answers.with_columns(
        is_repeat=~pl.struct("judge", question=QUESTION).is_first_distinct(),
        is_unknown=~is_known,
        is_left_out=is_known & ~pl.col("id").is_in(chosen_ids.implode()),
    )


def _with_distinct_judges(frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Judges of one name in different datasets get their file before it."""
    uses = Counter(judge for frame in frames for judge in frame["judge"].unique())
    is_shared = pl.col("judge").is_in([judge for judge, count in uses.items() if count > 1])
    file, judge = pl.col("file").first().over("judge"), pl.col("judge")
    with_file = pl.when(file.str.ends_with(judge)).then(file).otherwise(pl.format("{}: {}", file, judge))
    renamed, taken = [], set[str]()
    for number, frame in enumerate(frames, 1):
        frame = frame.with_columns(judge=pl.when(is_shared).then(with_file).otherwise(judge))
        # Frames have no file to tell them apart.
        frame = frame.with_columns(
            judge=pl.when(judge.is_in(list(taken))).then(judge + f" {number}").otherwise(judge)
        )
        taken.update(frame["judge"].unique())
        renamed.append(frame)
    return renamed


def _answers_of_whole_judges(tables: Tables, known_ids: pl.Series) -> pl.DataFrame:
    """Refuse a condition that keeps only some of a judge's answers."""
    is_job = tables.format.name == "batch"

    def answers_of(log: Tables) -> pl.DataFrame:
        return _answers_of_job(log, known_ids) if is_job else _answers_of_verdicts(log)

    kept = answers_of(tables)
    if tables.unfiltered is None:
        return kept
    before = answers_of(tables.unfiltered)
    if is_job:
        # A job's judges are named by the models that it has before any condition.
        kept = before.join(kept, on=["file", "line"], how="semi", maintain_order="left")
    cut = kept.group_by("judge").len().join(before.group_by("judge").len(), on=["judge", "len"], how="anti")
    if cut.height:
        raise UsageError(
            f"the condition leaves out some answers of {cut['judge'].min()!s}, which would count as "
            "wrong; put it on the problems, or choose whole judges"
        )
    return kept


def _answers_of_verdicts(tables: Tables) -> pl.DataFrame:
    unreadable = (
        pl.when(pl.col("verdict").is_null()).then("extra").str.json_path_match("$.unreadable_verdict")
    )
    return eager(tables.scan("verdicts").with_columns(unreadable=unreadable).select(_COLUMNS))


def _answers_of_job(job: Tables, known_ids: pl.Series) -> pl.DataFrame:
    """A line that failed, or has no result, gives no answer."""
    rows = pl.concat(job.map(_read_results))
    if not rows.height:
        raise UsageError(f"{job.name}: no line of the batch job has an answer; give its output file")
    rows = _with_questions(rows, known_ids).with_columns(file_name=name_of_file(job))
    # Where the question names no category, the answer may. A label is no answer to a question that does.
    is_beside_the_point = pl.col("single_label") & HAS_CATEGORY
    rows = rows.with_columns(
        category=pl.coalesce("category", "named"),
        verdict=pl.when(is_beside_the_point).then(None).otherwise("verdict"),
        single_label=pl.when(~HAS_CATEGORY).then("single_label"),
    )
    rows = rows.with_columns(judges_by_model(rows, joins_files=True), extra=pl.lit(None, STRING))
    return rows.select(_COLUMNS)


def _read_results(part: Part) -> pl.DataFrame:
    is_answer = pl.col("side") == "response"
    said = part["messages"].filter(is_answer, pl.col("choice").fill_null(0) == 0).select("record", "content")
    called = part["tool_calls"].filter(is_answer).select("record", content="arguments")
    texts = pl.concat([said, called]).group_by("record").agg(text=pl.col("content").str.join("\n"))
    results = part["requests"].filter("answered", ~pl.col("failed"))
    results = results.join(texts, on="record", how="left", maintain_order="left")
    text = pl.col("text").fill_null("")
    rows = results.select("custom_id", "model", text, file="result_file", line="result_line").collect()
    schema = {"verdict": STRING, "explanation": STRING, "named": STRING, "single_label": BOOL}
    rows = rows.hstack(pl.DataFrame(list(map(answer_in, rows["text"])), schema, orient="row"))
    return rows.with_columns(unreadable=pl.when(pl.col("verdict").is_null()).then("text")).drop("text")


def _with_questions(rows: pl.DataFrame, known_ids: pl.Series) -> pl.DataFrame:
    """Split each `custom_id` into a problem's `id` and any `category`."""
    parts = pl.col("custom_id").str.extract_groups(_ID_AND_CATEGORY)
    rows = rows.with_columns(parts=parts).unnest("parts").with_columns(id=_problem_id(known_ids))
    spellings = rows["category"].drop_nulls().unique()
    category = pl.col("category").replace({spelt: known_label(spelt, CATEGORIES) for spelt in spellings})
    return rows.with_columns(category=pl.when(pl.col("id") != pl.col("custom_id")).then(category))


def _problem_id(known_ids: pl.Series) -> pl.Expr:
    """An id may end in a sign, so the gold ids say where: for `p1'::`, try `p1':`, then `p1'`, then `p1`."""

    def without_signs(count: str) -> pl.Expr:
        return pl.col("before_category").str.replace(rf"{_SIGN}{{{count}}}$", "")

    tries = [pl.col("custom_id"), *(without_signs(str(count)) for count in range(1, _LONGEST_SEPARATOR + 1))]
    known = (pl.when(text.is_in(known_ids.implode())).then(text) for text in tries)
    return pl.coalesce(*known, without_signs("1,"), "custom_id")


def looks_single_label(answers: pl.DataFrame) -> bool:
    """Tell whether there is about one answer a problem, and those that name a category mostly say YES."""
    named = answers.filter(HAS_CATEGORY)
    return 2 * named.filter(IS_YES).height > named.height and named.height < 2 * answers["id"].n_unique()


def has_several_labels(answers: pl.DataFrame) -> bool:
    return answers.filter(IS_YES, HAS_CATEGORY)["id"].is_duplicated().any()
