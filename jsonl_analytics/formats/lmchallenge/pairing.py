"""Pairs the tokens of two runs by their position in the text, and tells one run from several."""

import json
from collections.abc import Collection
from functools import cached_property, partial
from typing import Any

import polars as pl

from jsonl_analytics.comparing.pairing import Coverage, LoneRow, Outline, PairCounts, Pairing, Pairs, Side
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge.definitions import CHALLENGES, CLUSTER, RESULTS
from jsonl_analytics.frames import detached, eager

_POSITION = [*CLUSTER, "token"]
_TEXT = [*_POSITION, "target"]
_COLUMNS = ["record", "line", *_POSITION, "character", "target", "selected", *RESULTS]
# A bucket takes whole messages that stand together in a log.
_NEARBY = pl.struct("user_id", pl.col("message") // 32)

_IS_SAMPLED = pl.col("message") % 8 == 0
# Shards that each number their messages from 0 may share a short one by chance.
_MOST_BY_CHANCE = 0.2


class Run:
    """A run keeps its outline, which takes a pass over the tokens, however often it is paired."""

    def __init__(self, tables: Tables, role: str) -> None:
        self.tables, self.name = tables, name_of_single_run(tables, role)

    @cached_property
    def outline(self) -> Outline:
        return Outline.of(self.tables, pl.struct(*_TEXT))


class TokenPairing(Pairing):
    """In the pairs, `selected` says that both runs select a token, and `:selected_alone` that one does."""

    def __init__(
        self, baseline: Run, candidate: Run, more_columns: Collection[str] = (), whole_messages: bool = False
    ) -> None:
        more = {name: baseline.tables.schema[name] for name in more_columns if name not in _COLUMNS}
        # A stretch of rows in step may end inside a message, which a shuffle never splits.
        old, new = (
            Side(run.tables, _columns(run.tables.schema, more), None if whole_messages else run.outline)
            for run in (baseline, candidate)
        )
        super().__init__(old, new, _NEARBY, partial(_match_tokens, (baseline.name, candidate.name)))

    def refusal(self, example: str) -> str:
        if not self.tally.paired:
            hint = "no token is in both"
        elif is_other_text(self.tally):
            hint = "most words differ, so run both models on one text"
        else:
            hint = self.common_hint()
        return f"the runs are of different text: {example}; {hint}"


def is_other_text(tally: PairCounts) -> bool:
    """Tell whether the tokens pair only by chance, as where both runs have "the" in the same place."""
    return tally.conflicting > tally.paired


def _columns(schema: pl.Schema, more: dict[str, pl.DataType]) -> list[pl.Expr]:
    # Only the baseline's further columns are used, so the candidate may lack them.
    further = (
        pl.col(name) if schema.get(name) == dtype else pl.lit(None, dtype).alias(name)
        for name, dtype in more.items()
    )
    return [pl.col(_COLUMNS), *further]


def _match_tokens(names: tuple[str, str], old: pl.DataFrame, new: pl.DataFrame) -> tuple[Pairs, PairCounts]:
    if old.select(_TEXT).equals(new.select(_TEXT)):
        return _pairs(old, new), PairCounts(old.height, coverage=Coverage(_count_selected(old)))
    # A position that is there twice pairs its first with the first, and its second with the second.
    turn = pl.int_range(pl.len()).over(_POSITION)
    left, right = (
        side.select("record", "line", *_TEXT, turn=turn).with_row_index("row") for side in (old, new)
    )
    positions = left.join(right, on=[*_POSITION, "turn"], how="full", coalesce=True, nulls_equal=True)
    is_same = (pl.col("target") == pl.col("target_right")).fill_null(False)
    paired, unpaired = positions.filter(is_same).sort("row"), positions.filter(~is_same)
    old_paired, new_paired = old[paired["row"]], new[paired["row_right"]]
    coverage = Coverage(
        _count_selected(old_paired),
        only_in_baseline=_count_selected(old) - _count_selected(old_paired),
        only_in_candidate=_count_selected(new) - _count_selected(new_paired),
    )
    example = _first_difference(names, unpaired) if unpaired.height else None
    conflicting = unpaired.drop_nulls(["record", "record_right"]).height
    return _pairs(old_paired, new_paired), PairCounts(
        paired.height, unpaired.height, coverage, example, conflicting
    )


def _count_selected(tokens: pl.DataFrame) -> int:
    return int(tokens["selected"].sum())


def _pairs(old: pl.DataFrame, new: pl.DataFrame) -> Pairs:
    shared: dict[str, pl.Series | pl.Expr] = {
        "selected": old["selected"] & new["selected"],
        ":selected_alone": pl.col("selected"),
        "target_length": old["target"].str.len_chars(),
    }
    return Pairs(old.with_columns(**shared), new.with_columns(**shared))


def _first_difference(names: tuple[str, str], unpaired: pl.DataFrame) -> LoneRow:
    ordered = unpaired.with_columns(order=pl.coalesce("record", "record_right"))
    row = ordered.sort("order", pl.col("record").is_null()).row(0, named=True)
    user = json.dumps(row["user_id"], ensure_ascii=False)
    place = f"user {user}, message {row['message']}, token {row['token']}"
    description = f"at {place}, {_what_it_has(names[0], row, '')} and {_what_it_has(names[1], row, '_right')}"
    return LoneRow(description, (row["order"], row["record"] is None))


def _what_it_has(run: str, row: dict[str, Any], suffix: str) -> str:
    if row[f"record{suffix}"] is None:
        return f"{run} has no such token"
    target = json.dumps(row[f"target{suffix}"][:60], ensure_ascii=False)
    return f"{run}:{row[f'line{suffix}']} has {target}"


def name_of_single_run(tables: Tables, role: str) -> str:
    """Refuse tables that hold several runs, or that pool them. Messages call the tables by their `role`."""
    is_empty_frame = tables.is_from_frame and not tables.counts.records
    names = [role] if is_empty_frame else [run.name for run in tables.runs()]
    rivals = files_of_same_text(tables)
    if rivals and len(names) > 1:
        raise UsageError(
            f"the {role} holds {len(names)} runs of the same text, such as {' and '.join(rivals)}; give one"
        )
    if rivals:
        raise UsageError(
            f"the {role} pools {' and '.join(rivals)}, which are runs of the same text and not shards of "
            "one run; give each model's files as a path of its own"
        )
    if len(names) > 1:
        raise UsageError(
            f"the {role} holds {len(names)} runs; give one or, if they are all one model's, pool them "
            "with --merge"
        )
    return names[0]


def files_of_same_text(tables: Tables) -> tuple[str, str] | None:
    """Name two files that hold results for the same messages, if there are any."""
    if len(tables.files) == 1 and not tables.is_from_frame:
        return None
    messages = pl.concat(tables.map_rows(_sampled_messages))
    shared = messages.filter(pl.col("file").n_unique().over("text") > 1)
    shares = shared.group_by("file").agg(shared=pl.sum("tokens"), text=pl.min("text"))
    shares = shares.join(messages.group_by("file").agg(pl.sum("tokens")), on="file")
    repeating = shares.filter(pl.col("shared") > _MOST_BY_CHANCE * pl.col("tokens")).sort("file")
    if not repeating.height:
        return None
    first, second = shared.filter(text=repeating["text"][0])["file"].unique().sort().head(2)
    return first, second


def _sampled_messages(tokens: pl.LazyFrame) -> pl.DataFrame:
    # A model's logs of different challenges may be pooled, so the challenges count as part of the text.
    carried = (challenge.carried.alias(name) for name, challenge in CHALLENGES.items())
    text = pl.struct(*CLUSTER, "token", "target", *carried).hash().bitwise_xor()
    messages = tokens.filter(_IS_SAMPLED).group_by("file", *CLUSTER).agg(text=text, tokens=pl.len())
    return detached(eager(messages.drop(CLUSTER)))
