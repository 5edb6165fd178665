"""A chunk of an LM Challenge log as tables."""

from collections.abc import Collection

import polars as pl

from jsonl_analytics.formats.lmchallenge.candidates import (
    beside_target,
    candidates_of,
    rivals_among,
    with_reranking_results,
)
from jsonl_analytics.formats.lmchallenge.completions import suggestions, with_completion_results
from jsonl_analytics.formats.lmchallenge.order import order_in_chunk
from jsonl_analytics.formats.lmchallenge.tables import PLACE
from jsonl_analytics.frames import Frames, eager
from jsonl_analytics.tables.part import Part
from jsonl_analytics.validation.fast.columns import columns, in_record_order
from jsonl_analytics.validation.issues import flag
from jsonl_analytics.validation.ledger import Ledger


def load(ledger: Ledger, wanted: Collection[str]) -> Frames:
    decoded = columns(ledger)
    tokens = decoded.scalars.rename({"user": "user_id"}).with_columns(
        selected=pl.col("select").fill_null(True), target_length=pl.col("target").str.len_chars()
    )
    frames: Frames = {}
    message = pl.format("a log probability should be at most 0, found {}", "logp")
    issues = [flag(tokens.filter(pl.col("logp") > 0), "positive_logp", "logp", message)]
    if tokens["has_completions"].any():
        lists = decoded.lists["completions"].rename({"position": "prefix_length"})
        entries = decoded.entries["completions"]
        tokens = with_completion_results(tokens, lists, entries)
        if "completions" in wanted:
            frames["completions"] = suggestions(lists.sort("record", "prefix_length"), entries)
    if tokens["has_results"].any():
        candidates = candidates_of(in_record_order(decoded.lists["results"]), tokens)
        pairs = beside_target(candidates)
        tokens = with_reranking_results(tokens, candidates, pairs)
        contests = tokens.filter("has_results")
        message = pl.format(
            'the target "{}" is not a candidate, so it is a miss', pl.col("target").str.head(60)
        )
        issues.append(
            flag(contests.filter(~pl.col("has_target")), "target_not_in_results", "results", message)
        )
        frames |= {"_rivals": rivals_among(pairs), "_contests": contests}
        if "candidates" in wanted:
            frames["candidates"] = candidates
    out_of_order, edges = order_in_chunk(tokens)
    return frames | {"tokens": tokens, "_edges": edges, "issues": pl.concat([*issues, out_of_order])}


def restore(part: Part) -> Frames:
    tokens = eager(part["tokens"].select(*PLACE, "correct_before"))
    frames = {"_edges": order_in_chunk(tokens)[1]}
    if tokens["correct_before"].count():
        candidates = eager(part["candidates"].drop("candidate"))
        has_target = pl.col("record").is_in(candidates["record"].filter(candidates["is_target"]).implode())
        frames["_contests"] = tokens.drop_nulls("correct_before").with_columns(has_target=has_target)
        frames["_rivals"] = rivals_among(beside_target(candidates))
    return frames
