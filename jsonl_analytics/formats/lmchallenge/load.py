"""Turns a chunk of an LM Challenge log into tables, and checks the order of its rows."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.core.capabilities import Findings, finding
from jsonl_analytics.core.ingest import count_codes
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lmchallenge.tables import PLACE, RIVALS, USUAL_CHOICES
from jsonl_analytics.frames import Frames, by_record, eager
from jsonl_analytics.validation.columns import columns, in_record_order
from jsonl_analytics.validation.issues import flag
from jsonl_analytics.validation.ledger import Ledger

_POSITIVE_LOGP = pl.format("a log probability should be at most 0, found {}", "logp")
_NO_TARGET = pl.format('the target "{}" is not a candidate, so it is a miss', pl.col("target").str.head(60))
_OUT_OF_ORDER = pl.format(
    "message {}, token {} follows message {}, token {} of the same user; are logs concatenated or shuffled?",
    "message",
    "token",
    "earlier_message",
    "earlier_token",
)
_SAME_USER = pl.col("user_id").eq_missing(pl.col("user_id").shift()) & pl.col("record").shift().is_not_null()


def load(ledger: Ledger, wanted: Collection[str]) -> Frames:
    decoded = columns(ledger)
    tokens = decoded.scalars.rename({"user": "user_id"}).with_columns(
        selected=pl.col("select").fill_null(True), target_length=pl.col("target").str.len_chars()
    )
    frames: Frames = {}
    issues = [flag(tokens.filter(pl.col("logp") > 0), "positive_logp", "logp", _POSITIVE_LOGP)]
    if tokens["has_completions"].any():
        lists = decoded.lists["completions"].rename({"position": "prefix_length"})
        entries = decoded.entries["completions"]
        tokens = _with_completion_results(tokens, lists, entries)
        if "completions" in wanted:
            frames["completions"] = _suggestions(lists.sort("record", "prefix_length"), entries)
    if tokens["has_results"].any():
        candidates = _candidates_of(in_record_order(decoded.lists["results"]), tokens)
        pairs = _beside_target(candidates)
        tokens = _with_reranking_results(tokens, candidates, pairs)
        contests = tokens.filter("has_results")
        issues.append(flag(contests.filter(has_target=False), "target_not_in_results", "results", _NO_TARGET))
        frames |= {"_rivals": _rivals_among(pairs), "_contests": contests}
        if "candidates" in wanted:
            frames["candidates"] = candidates
    out_of_order, edges = _order_in_chunk(tokens)
    return frames | {"tokens": tokens, "_edges": edges, "issues": pl.concat([*issues, out_of_order])}


def restore(part: Part) -> Frames:
    """Work out the internal tables from an export's."""
    tokens = eager(part["tokens"].select(*PLACE, "correct_before"))
    frames = {"_edges": _order_in_chunk(tokens)[1]}
    if tokens["correct_before"].count():
        candidates = eager(part["candidates"].drop("candidate"))
        has_target = pl.col("record").is_in(candidates["record"].filter(candidates["is_target"]).implode())
        frames["_contests"] = tokens.drop_nulls("correct_before").with_columns(has_target=has_target)
        frames["_rivals"] = _rivals_among(_beside_target(candidates))
    return frames


def _with_completion_results(tokens: pl.DataFrame, lists: pl.DataFrame, entries: pl.Series) -> pl.DataFrame:
    lists = lists.hstack(by_record(lists, tokens.select("record", "target")))
    predictions = lists.filter(pl.col("prefix_length") == 0)
    used = predictions.select(pl.col("entry").unique())
    ranks = predictions.join(
        _suggestions(used, entries), left_on=["entry", "target"], right_on=["entry", "completion"]
    )
    rest = lists["target"].str.slice(lists["prefix_length"])
    choices = (entries.list.get(at, null_on_oob=True) for at in range(USUAL_CHOICES))
    hits = lists.filter(pl.any_horizontal(choice.gather(lists["entry"]) == rest for choice in choices))
    ranked = tokens.hstack(by_record(tokens, ranks.select("record", "rank")))
    return with_completions(ranked, hits, pl.col("has_completions"))


def with_completions(tokens: pl.DataFrame, hits: pl.DataFrame, carried: pl.Expr) -> pl.DataFrame:
    """Fill in what completion saves. `hits` has `record` and `prefix_length` of each list that completes."""
    earliest = by_record(tokens, hits.group_by("record").agg(pl.min("prefix_length")))["prefix_length"]
    saved = (pl.col("target_length").cast(pl.Int64) - earliest).clip(0).fill_null(0)
    return tokens.with_columns(
        completed=pl.when(carried).then(earliest.is_not_null()),
        characters_completed=pl.when(carried).then(saved),
    )


def _suggestions(lists: pl.DataFrame, entries: pl.Series) -> pl.DataFrame:
    ranks = pl.int_ranges(1, pl.col("completion").list.len() + 1)
    filled = lists.with_columns(completion=entries.gather(lists["entry"]))
    return filled.with_columns(rank=ranks).explode("rank", "completion")


def _candidates_of(results: pl.DataFrame, tokens: pl.DataFrame) -> pl.DataFrame:
    names = {"item_0": "candidate", "item_1": "error_score", "item_2": "lm_score", "item_3": "combined_score"}
    targets = by_record(results, tokens.select("record", "target"))["target"]
    matches = (results["item_0"] == targets).arg_true()
    first = matches.filter(results["record"].gather(matches).is_first_distinct())
    is_target = pl.repeat(False, results.height, eager=True).scatter(first, True)
    return results.drop("line").rename(names).with_columns(is_target=is_target)


def _beside_target(candidates: pl.DataFrame) -> pl.DataFrame:
    """Give the other candidates of each token whose target is a candidate, with the target's scores."""
    scores = candidates.select("record", "error_score", "lm_score", "combined_score")
    targets = scores.filter(candidates["is_target"]).rename(
        {"error_score": "target_error", "lm_score": "target_lm", "combined_score": "target_combined"}
    )
    beside = scores.hstack(by_record(scores, targets))
    return beside.filter(~candidates["is_target"] & pl.col("target_error").is_not_null())


def _with_reranking_results(
    tokens: pl.DataFrame, candidates: pl.DataFrame, pairs: pl.DataFrame
) -> pl.DataFrame:
    counts = candidates.group_by("record").agg(
        candidate_count=pl.len(), has_target=pl.col("is_target").any(), combined=pl.count("combined_score")
    )

    def wins(score: str, target_score: str) -> pl.Expr:
        # A tie is a miss, as in LM Challenge: candidate order must not decide accuracy.
        beaten = pairs["record"].filter(pairs[score] >= pairs[target_score]).unique()
        return pl.col("has_target") & ~pl.col("record").is_in(beaten.implode())

    count, carried = pl.col("candidate_count").fill_null(0), pl.col("has_results")
    tokens = tokens.join(counts, on="record", how="left", maintain_order="left")
    return tokens.with_columns(pl.col("has_target").fill_null(False)).with_columns(
        candidate_count=pl.when(carried).then(count),
        correct_before=pl.when(carried).then(wins("error_score", "target_error")),
        correct_logged=pl.when(pl.col("combined") == count).then(wins("combined_score", "target_combined")),
    )


def _rivals_among(pairs: pl.DataFrame) -> pl.DataFrame:
    """Drop the rivals that the target, or another rival, clearly beats on both scores."""
    error, lm = pl.col("error_score"), pl.col("lm_score")
    above_target = (lm > pl.col("target_lm")).fill_null(lm.is_not_null())
    rivals = pairs.select(*RIVALS.columns).filter((error >= pl.col("target_error")) | above_target)
    if rivals.select(((error > error.shift()) & (pl.col("record").diff() == 0)).any()).item():
        rivals = rivals.sort("record", error, descending=[False, True], maintain_order=True)
    # One rising number for the record and the coarse LM score lets a single running maximum serve all.
    level = pl.col("record") * 2**22 + (lm.clip(-1000, 1000).fill_null(-1001) * 1024).floor().cast(pl.Int64)
    return rivals.filter(level == level.cum_max())


def _order_in_chunk(tokens: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give the issues of rows that are out of order, and the `_edges` table for `order_across_chunks`."""
    by_user = _grouped_by_user(tokens)
    edges = by_user.filter(pl.col("is_first") | pl.col("is_first").shift(-1, fill_value=True))
    return flag(_out_of_order(by_user), "out_of_order", "token", _OUT_OF_ORDER), edges


def order_across_chunks(run: Tables) -> Findings:
    late = _late_openers(run.gather(lambda part: part["_edges"]))
    return Findings([finding(late, "out_of_order", "token", _OUT_OF_ORDER)])


def with_order_checked_by(key: pl.Expr, log: Tables) -> Tables:
    """Check the order again within each value of a key, as every run in one log starts the text anew."""
    if not log.counts.warnings["out_of_order"]:
        return log

    def of_part(part: Part) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        user_of_run = pl.struct(run=key, user="user_id").struct.json_encode()
        tokens = eager(part["tokens"].with_columns(user_id=user_of_run).select(PLACE))
        return *_order_in_chunk(tokens), eager(part["issues"].filter(pl.col("code") != "out_of_order"))

    checked = list(log.stream(of_part))
    across = _late_openers(pl.concat(edges for _, edges, _ in checked))
    parts = []
    for part, (within, _, others) in zip(log.parts, checked, strict=True):
        late = pl.concat([within, flag(across, "out_of_order", "token", _OUT_OF_ORDER)])
        of_files = (
            late.filter(segment.holds_record()).with_columns(file=pl.lit(segment.file))
            for segment in part.segments
        )
        issues = pl.concat([others, *of_files], how="diagonal").with_columns(log.format.rules.severity())
        part = part.with_view("issues", partial(_in_record_order, issues))
        parts.append(replace(part, issue_counts=count_codes(issues)))
    return replace(log, parts=parts)


def _in_record_order(issues: pl.DataFrame, _: Part) -> pl.LazyFrame:
    return issues.lazy().sort("record", nulls_last=True, maintain_order=True)


def _late_openers(edges: pl.DataFrame) -> pl.DataFrame:
    """Give each user's first row in a chunk, where it does not follow their last row in the chunks before."""
    openers = edges["record"].filter(edges["is_first"])
    return _out_of_order(_grouped_by_user(edges.sort("record"))).filter(
        pl.col("record").is_in(openers.implode())
    )


def _grouped_by_user(rows: pl.DataFrame) -> pl.DataFrame:
    """Put each user's rows together and in order, with `is_first` on the first of them."""
    rows = rows.select(PLACE).with_columns(is_first=~_SAME_USER)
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
