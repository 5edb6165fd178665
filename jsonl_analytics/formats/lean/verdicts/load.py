"""Turns judges' answers into tables, and finds who gave each and which are repeats."""

from collections.abc import Iterator

import polars as pl

from jsonl_analytics.core.capabilities import Findings, finding, later_repeats
from jsonl_analytics.core.declarations import PROVENANCE
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lean.tables import CATEGORIES, VERDICTS, known_label, letters_of, mend
from jsonl_analytics.formats.lean.verdicts.tables import VERDICT_TABLE, VERDICT_TAGS
from jsonl_analytics.formats.lean.verdicts.words import (
    category_of,
    is_clean,
    undressed,
    verdict_of,
    without_thinking,
)
from jsonl_analytics.frames import Frames
from jsonl_analytics.validation.issues import Fault, quote
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row

_KEYS = ("id", "category", "verdict", "judge", "model", "explanation", "detail_tags", "needs_review")
_KEY_BY_LETTERS = {letters_of(key): key for key in (*_KEYS, "error_primary")}
_PLAIN_KEYS = frozenset(_KEY_BY_LETTERS.values())
# A mark for `load`, spelt so that it is no key of a user's.
_SINGLE_LABEL = "\0single_label"
QUESTION = pl.struct("id", category=pl.when(pl.col("single_label").is_null()).then("category"))
"""A single label answers for the whole problem."""


def is_record(row: Row) -> bool:
    if "id" in row and "verdict" in row:
        return True
    keys = set(map(letters_of, row))
    return "id" in keys and ("verdict" in keys or "errorprimary" in keys)


def is_typical(row: Row) -> bool:
    """Ask for more than an id and a verdict, which any test result has."""
    plain = {letters_of(key): value for key, value in row.items()}
    verdict, category = plain.get("verdict"), plain.get("category", plain.get("errorprimary"))
    return (
        (isinstance(verdict, str) and undressed(verdict).upper() in VERDICTS)
        or (isinstance(category, str) and known_label(category, CATEGORIES) is not None)
        or not plain.keys().isdisjoint(("detailtags", "needsreview"))
        or ("errorprimary" in plain and is_clean(plain["errorprimary"]))
    )


def mend_answer(row: Row) -> Iterator[Fault]:
    for spelling in [key for key in row if key not in _PLAIN_KEYS]:
        key = _KEY_BY_LETTERS.get(letters_of(spelling))
        if key and key not in row:
            row[key] = row.pop(spelling)
    if "custom_id" in row and "response" in row and "verdict" not in row and "error_primary" not in row:
        message = "it is a line of a batch job; leave out --format, and score will read the answer in it"
        yield Fault("missing_field", "verdict", message)
        return
    if "error_primary" in row and "verdict" not in row and "category" not in row:
        yield from _mend_single_label(row)
    else:
        yield from _mend_verdict(row)
    yield from _mend_remarks(row)


def _mend_single_label(row: Row) -> Iterator[Fault]:
    """Read a row that names one category, or none for a clean problem."""
    label = row.pop("error_primary")
    row[_SINGLE_LABEL] = True
    if is_clean(label) and not row.get("error"):  # A call that failed names no category either.
        row["verdict"] = "NO"
    elif category := category_of(label):
        row |= {"category": category, "verdict": "YES"}
    else:
        row["unreadable_verdict"] = label
        message = f"{quote(label)} is none of the six categories, so it counts as wrong"
        yield Fault("unreadable_verdict", "error_primary", message)


def _mend_verdict(row: Row) -> Iterator[Fault]:
    if row.get("category") not in (*CATEGORIES, None) and is_clean(row["category"]):
        row["category"] = None
    for key, known in (("category", CATEGORIES), ("verdict", VERDICTS)):
        if key in row:
            yield from mend(row, key, known, key)
    answer = row.get("verdict")
    if verdict := verdict_of(without_thinking(answer) if isinstance(answer, str) else answer):
        row["verdict"] = verdict
    else:
        message = f"{quote(row.get('verdict'))} is neither YES nor NO, so it counts as wrong"
        yield Fault("unreadable_verdict", "verdict", message)
        _set_aside(row, "verdict")


def _mend_remarks(row: Row) -> Iterator[Fault]:
    if review := verdict_of(row.get("needs_review")):
        row["needs_review"] = review == "YES"
    if isinstance(tags := row.get("detail_tags"), str):
        row["detail_tags"] = tags = [tag.strip() for tag in tags.split(",") if tag.strip()]
    usable = {
        "explanation": isinstance(row.get("explanation"), str),
        "needs_review": isinstance(row.get("needs_review"), bool),
        "detail_tags": isinstance(tags, list) and all(isinstance(tag, str) for tag in tags),
    }
    # A fault beside the verdict must not cost the judge its answer.
    for key in usable:
        if row.get(key) is not None and not usable[key]:
            yield Fault("unusable_value", key, f"{quote(row[key])} is of no use here and was read as null")
            _set_aside(row, key)


def _set_aside(row: Row, key: str) -> None:
    """Move a value to a key that the schema does not know, so that `extra` keeps it."""
    if (value := row.pop(key, None)) is not None:
        row[f"unreadable_{key}"] = value


def load(ledger: Ledger) -> Frames:
    keys = ("judge", "id", "category", "verdict", "explanation", "needs_review")
    verdicts: list[tuple[object, ...]] = []
    tags: list[tuple[object, ...]] = []
    for record, line, row in ledger.rows():
        is_single_label = True if row.pop(_SINGLE_LABEL, None) else None
        verdicts.append((record, line, *map(row.get, keys), False, ledger.rules.extra(row), is_single_label))
        tags += [(record, *entry) for entry in enumerate(row.get("detail_tags") or ())]
    return {
        "verdicts": VERDICT_TABLE.frame(verdicts, without=["file"]),
        "verdict_tags": VERDICT_TAGS.frame(tags),
    }


def reconcile(tables: Tables) -> Findings:
    model = pl.col("extra").str.json_path_match("$.model")
    columns = (*PROVENANCE, "judge", "id", "category", "single_label")
    as_read = tables.gather(lambda part: part["verdicts"].select(*columns, model=model))
    answers = _with_default_judges(as_read, tables) if as_read["model"].count() else as_read
    repeats = later_repeats(answers.with_columns(question=QUESTION), "judge", "question")
    is_repeat = pl.col("record").is_in(repeats["record"].implode())
    changed = answers.filter(is_repeat | (pl.col("judge") != as_read["judge"]))
    message = pl.format("already answered at {}, and the first answer counts", "earlier_place")
    return Findings(
        [finding(repeats, "repeated_answer", "id", message)],
        updates={"verdicts": changed.select("record", "judge", is_repeat=is_repeat)},
    )


def _with_default_judges(answers: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    """Name by their models the judges of rows that name none, which go by their file's name so far."""
    rows = answers.with_columns(file_name=name_of_file(tables))
    has_no_judge = pl.col("judge") == pl.col("file_name")
    # The rows that an earlier append named by their model still count among the file's models.
    rows = rows.with_columns(model=pl.when(has_no_judge | (pl.col("judge") == pl.col("model"))).then("model"))
    return rows.with_columns(judge=pl.when(has_no_judge).then(judges_by_model(rows)).otherwise("judge"))


def name_of_file(tables: Tables) -> pl.Expr:
    names = {segment.file: segment.name for part in tables.parts for segment in part.segments}
    return pl.col("file").replace(names)


def judges_by_model(answers: pl.DataFrame, joins_files: bool = False) -> pl.Series:
    """In a file of several models, each is a judge. Any other answer goes by its `file_name`.

    `joins_files` makes one judge of a model's files that share no question, as of a job and its retry.
    """
    model, file_name = pl.col("model"), pl.col("file_name")
    # One model may have answered the same questions in two files, as under two prompts.
    has_several = model.is_not_null() & (model.drop_nulls().n_unique().over(file_name) > 1)
    rows = answers.with_columns(has_several=has_several)
    questions = rows.filter(pl.col("has_several") | joins_files).unique(
        ["file_name", "model", "id", "category"]
    )
    twice = questions.filter(pl.struct("model", "id", "category").is_duplicated())["model"]
    is_twice = model.is_in(twice.implode())
    is_continued = ~is_twice & (file_name.n_unique().over(model) > 1) & joins_files
    name = (
        pl.when("has_several", is_twice).then(pl.format("{}: {}", file_name, model))
        .when(pl.col("has_several") | is_continued).then(model)
        .otherwise(file_name)
    )  # fmt: skip
    return rows.select(judge=name).to_series()
