"""LM Challenge logs: one row a token, with the payload of one or more challenges."""

from collections.abc import Mapping

import polars as pl

from jsonl_analytics.loaders.format import (
    BOOL,
    EXTRA,
    FLOAT,
    INT,
    PROVENANCE,
    RECORD,
    STRING,
    Column,
    Findings,
    Format,
    Frames,
    Part,
    Parts,
    Table,
    checker,
    finding,
    gather,
    has_most,
    text,
)
from jsonl_analytics.validation.columns import columns, in_record_order
from jsonl_analytics.validation.issues import flag
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rows import Rules

COMPLETION_CHOICES = 2

TOKENS = Table(
    "One row a token. A result is null where the row lacks that challenge.",
    PROVENANCE
    | {
        "run": Column(STRING, "The run: the file's name, or `merged`."),
        "user_id": Column(STRING, "`user` in the log.", is_identity=True),
        "message": Column(INT, "Number of the message within its user."),
        "token": Column(INT, "Number of the token within its message."),
        "character": Column(INT, "Offset of the token within its message."),
        "target": text("The token that was really typed."),
        "target_length": Column(INT, "Length of `target`, in code points."),
        "selected": Column(BOOL, "`select` in the log; true if absent."),
        "has_logp": Column(BOOL, "The row has `logp`, even a null one."),
        "logp": Column(FLOAT, "Natural log probability of the target. Null if unscored."),
        "rank": Column(INT, "Place of the target among the next-word predictions, from 1. Null for a miss."),
        "completed": Column(BOOL, "After some prefix, the rest was among the first 2 completions."),
        "characters_completed": Column(INT, "Characters that the earliest such completion saves."),
        "verbatim": text("The corrupted text that the candidates correct."),
        "candidate_count": Column(INT, "Length of `results`."),
        "correct_before": Column(BOOL, "The target has strictly the highest error score."),
        "correct_after": Column(BOOL, "The same by the run's fitted mixture. Null if unselected."),
        "correct_heldout": Column(BOOL, "The same by a mixture fitted on other messages."),
        "correct_logged": Column(BOOL, "The same by the logged combined score, if each candidate has one."),
        "extra": EXTRA,
    },
)
COMPLETIONS = Table(
    "One row a suggested completion.",
    {
        "record": RECORD,
        "prefix_length": Column(INT, "Characters already typed. 0 is next-word prediction."),
        "rank": Column(INT, "Place among the suggestions, from 1."),
        "completion": text("The suggested rest of the token."),
    },
    on_demand=True,
)
CANDIDATES = Table(
    "One row a reranking candidate.",
    {
        "record": RECORD,
        "position": Column(INT, "Index in `results`, from 0."),
        "candidate": text("The candidate."),
        "is_target": Column(BOOL, "This is the first candidate that equals the target."),
        "error_score": Column(FLOAT, "The error model's score."),
        "lm_score": Column(FLOAT, "The language model's score. Null if unscored."),
        "combined_score": Column(FLOAT, "The optional fourth element."),
    },
    on_demand=True,
)
_RIVALS = Table(
    "The candidates that could beat the target under some mixture, beside the target's scores.",
    {"record": RECORD}
    | {name: Column(FLOAT, name) for name in ("error_score", "lm_score", "target_error", "target_lm")},
)
_PLACE = ("record", "line", "user_id", "message", "token")
_EDGES = Table(
    "Each user's first and last row in a chunk.",
    {name: TOKENS.columns[name] for name in (*_PLACE, "file")} | {"is_first": Column(BOOL, "is_first")},
)


def _load(ledger: Ledger, with_children: bool) -> Frames:
    decoded = columns(ledger)
    tokens = decoded.scalars.rename({"user": "user_id"}).with_columns(
        selected=pl.col("select").fill_null(True), target_length=pl.col("target").str.len_chars()
    )
    payloads = {"completions": "has_completions", "candidates": "has_results"}
    tables: Frames = {name: pl.DataFrame() for name, has in payloads.items() if not tokens[has].any()}
    issues = [_positive_logps(tokens)]
    if tokens["has_completions"].any():
        lists = decoded.lists["completions"].rename({"position": "prefix_length"})
        entries = decoded.entries["completions"]
        tokens = _with_completion_results(tokens, lists, entries)
        if with_children:
            tables["completions"] = _suggestions(lists.sort("record", "prefix_length"), entries)
    if tokens["has_results"].any():
        candidates = _candidates(in_record_order(decoded.lists["results"]), tokens)
        contests = _beside_target(candidates)
        tokens = _with_reranking_results(tokens, candidates, contests)
        lost = tokens.filter(pl.col("has_results") & pl.col("found").is_null())
        message = pl.format('the target "{}" is not a candidate, so it is a miss', _short("target"))
        issues.append(flag(lost, "target_not_in_results", "results", message))
        tables["_rivals"] = _rivals(contests)
        if with_children:
            tables["candidates"] = candidates
    by_user = _grouped_by_user(tokens)
    issues.append(flag(_out_of_order(by_user), "out_of_order", "token", _OUT_OF_ORDER))
    return tables | {"tokens": tokens, "_edges": _edges(by_user), "issues": pl.concat(issues)}


def _short(column: str) -> pl.Expr:
    return pl.col(column).str.head(60)


def _positive_logps(tokens: pl.DataFrame) -> pl.DataFrame:
    message = pl.format("a log probability should be at most 0, found {}", "logp")
    return flag(tokens.filter(pl.col("logp") > 0), "positive_logp", "logp", message)


def _of_record(children: pl.DataFrame, parents: pl.DataFrame) -> pl.DataFrame:
    """Each child's parent, or nulls. Record numbers in a part are dense, so indexing beats a join."""
    records = pl.concat([parents["record"], children["record"]])
    first, last = (records.min(), records.max()) if len(records) else (0, 0)
    assert isinstance(first, int) and isinstance(last, int)
    rows = pl.repeat(None, last - first + 1, dtype=pl.UInt32, eager=True)
    rows.scatter(parents["record"] - first, pl.int_range(parents.height, dtype=pl.UInt32, eager=True))
    return parents.drop("record").select(pl.all().gather(rows.gather(children["record"] - first)))


def with_completions(tokens: pl.LazyFrame, hits: pl.LazyFrame, carried: pl.Expr) -> pl.LazyFrame:
    """`hits` has `record`, `prefix_length` and `target` of each list that offers the rest of the target."""
    saved = (pl.col("target").str.len_chars().cast(pl.Int64) - pl.col("prefix_length")).clip(0)
    earliest = hits.select("record", saved=saved).group_by("record").max()
    return (
        tokens.join(earliest, on="record", how="left", maintain_order="left")
        .with_columns(
            completed=pl.when(carried).then(pl.col("saved").is_not_null()),
            characters_completed=pl.when(carried).then(pl.col("saved").fill_null(0)),
        )
        .drop("saved")
    )


def _suggestions(lists: pl.DataFrame, entries: pl.Series) -> pl.DataFrame:
    ranks = pl.int_ranges(1, pl.col("completion").list.len() + 1)
    filled = lists.with_columns(completion=entries.gather(lists["entry"]))
    return filled.with_columns(rank=ranks).explode("rank", "completion")


def _with_completion_results(tokens: pl.DataFrame, lists: pl.DataFrame, entries: pl.Series) -> pl.DataFrame:
    lists = lists.hstack(_of_record(lists, tokens.select("record", "target")))
    predictions = lists.filter(pl.col("prefix_length") == 0)
    used = predictions.select(pl.col("entry").unique())
    ranks = predictions.join(
        _suggestions(used, entries), left_on=["entry", "target"], right_on=["entry", "completion"]
    )
    ranks = ranks.select("record", "rank")
    rest = lists["target"].str.slice(lists["prefix_length"])
    choices = (
        entries.list.get(at, null_on_oob=True).gather(lists["entry"]) for at in range(COMPLETION_CHOICES)
    )
    hits = lists.filter(pl.any_horizontal(choice == rest for choice in choices))
    ranked = tokens.lazy().join(ranks.lazy(), on="record", how="left", maintain_order="left")
    return with_completions(ranked, hits.lazy(), pl.col("has_completions")).collect(engine="in-memory")


def _candidates(results: pl.DataFrame, tokens: pl.DataFrame) -> pl.DataFrame:
    names = {"item_0": "candidate", "item_1": "error_score", "item_2": "lm_score", "item_3": "combined_score"}
    matches = (
        results["item_0"] == _of_record(results, tokens.select("record", "target"))["target"]
    ).arg_true()
    first = matches.filter(results["record"].gather(matches).is_first_distinct())
    is_target = pl.repeat(False, results.height, eager=True).scatter(first, True)
    return results.drop("line").rename(names).with_columns(is_target=is_target)


def _beside_target(candidates: pl.DataFrame) -> pl.DataFrame:
    """Every other candidate of a token whose target is a candidate, with the target's scores."""
    scores = candidates.select("record", "error_score", "lm_score", "combined_score")
    targets = scores.filter(candidates["is_target"]).rename(
        {"error_score": "target_error", "lm_score": "target_lm", "combined_score": "target_combined"}
    )
    beside = scores.hstack(_of_record(scores, targets))
    return beside.filter(~candidates["is_target"] & pl.col("target_error").is_not_null())


def _with_reranking_results(
    tokens: pl.DataFrame, candidates: pl.DataFrame, contests: pl.DataFrame
) -> pl.DataFrame:
    counts = candidates.group_by("record").agg(
        candidate_count=pl.len(), found=pl.col("is_target").any(), combined=pl.col("combined_score").count()
    )

    def wins(score: str, target_score: str) -> pl.Expr:
        # A tie is a miss, as in LM Challenge: candidate order must not decide accuracy.
        beaten = contests["record"].filter(contests[score] >= contests[target_score]).unique()
        return pl.col("found").is_not_null() & ~pl.col("record").is_in(beaten.implode())

    count, carried = pl.col("candidate_count").fill_null(0), pl.col("has_results")
    return (
        tokens.join(counts, on="record", how="left", maintain_order="left")
        .with_columns(found=pl.when("found").then(True))
        .with_columns(
            candidate_count=pl.when(carried).then(count),
            correct_before=pl.when(carried).then(wins("error_score", "target_error")),
            # The fit takes this from "could be right" to "is right", by the rivals.
            correct_after=pl.when(carried).then(pl.col("found").is_not_null()),
            correct_logged=pl.when(pl.col("combined") == count).then(
                wins("combined_score", "target_combined")
            ),
        )
    )


def _rivals(contests: pl.DataFrame) -> pl.DataFrame:
    """Drop the rivals that the target, or another rival, clearly beats on both scores."""
    error, lm = pl.col("error_score"), pl.col("lm_score")
    above_target = (lm > pl.col("target_lm")).fill_null(lm.is_not_null())
    rivals = contests.select(*_RIVALS.columns).filter((error >= pl.col("target_error")) | above_target)
    if rivals.select(((error > error.shift()) & (pl.col("record").diff() == 0)).any()).item():
        rivals = rivals.sort("record", error, descending=[False, True], maintain_order=True)
    # One rising number for the record and the coarse LM score lets a single running maximum serve all.
    level = pl.col("record") * 2**22 + (lm.clip(-1000, 1000).fill_null(-1001) * 1024).floor().cast(pl.Int64)
    return rivals.filter(level == level.cum_max())


_SAME_USER = pl.col("user_id").eq_missing(pl.col("user_id").shift()) & pl.col("record").shift().is_not_null()
_OUT_OF_ORDER = pl.format(
    "message {}, token {} follows message {}, token {} of the same user; are logs concatenated or shuffled?",
    "message",
    "token",
    "earlier_message",
    "earlier_token",
)


def _grouped_by_user(rows: pl.DataFrame) -> pl.DataFrame:
    """Each user's rows together and in order, with `is_first` on the first of them."""
    rows = rows.select(_PLACE).with_columns(is_first=~_SAME_USER)
    if rows["user_id"].filter(rows["is_first"]).is_unique().all():
        return rows
    return rows.sort("user_id", maintain_order=True).with_columns(is_first=~_SAME_USER)


def _out_of_order(by_user: pl.DataFrame) -> pl.DataFrame:
    message, earlier = pl.col("message"), pl.col("earlier_message")
    back = (message < earlier) | ((message == earlier) & (pl.col("token") <= pl.col("earlier_token")))
    return by_user.with_columns(
        earlier=pl.col("record").shift(),
        earlier_message=message.shift(),
        earlier_token=pl.col("token").shift(),
    ).filter(~pl.col("is_first") & back)


def _edges(by_user: pl.DataFrame) -> pl.DataFrame:
    return by_user.filter(pl.col("is_first") | pl.col("is_first").shift(-1, fill_value=True))


def _reconcile(parts: Parts, _assets: Mapping[str, str]) -> Findings:
    edges = gather(parts, lambda part: part["_edges"]).sort("record")
    openers = edges["record"].filter(edges["is_first"])
    late = _out_of_order(_grouped_by_user(edges)).filter(pl.col("record").is_in(openers.implode()))
    return Findings([finding(late, "out_of_order", "token", _OUT_OF_ORDER)])


def _restore(part: Part) -> Frames:
    tokens = part["tokens"].collect(engine="in-memory")
    candidates = part["candidates"].drop("candidate").collect(engine="in-memory")
    tables = {"_edges": _edges(_grouped_by_user(tokens)), "_rivals": _rivals(_beside_target(candidates))}
    if tokens["correct_before"].count():
        found = pl.col("record").is_in(candidates["record"].filter(candidates["is_target"]).implode())
        unfitted = pl.when(pl.col("correct_before").is_not_null()).then(found)
        tables["tokens"] = tokens.with_columns(correct_after=unfitted).drop("correct_heldout", "run")
    return tables


_CHECKER = checker("lmchallenge")

FORMAT = Format(
    name="lmchallenge",
    title="LM Challenge",
    rules=Rules(_CHECKER, is_record=lambda row: has_most(row, _CHECKER.schema["required"])),
    tables={
        "tokens": TOKENS,
        "completions": COMPLETIONS,
        "candidates": CANDIDATES,
        "_rivals": _RIVALS,
        "_edges": _EDGES,
    },
    load=_load,
    reconcile=_reconcile,
    restore=_restore,
    name_column="run",
    separate_runs=True,
)
