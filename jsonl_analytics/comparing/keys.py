"""Pairs the rows of two runs by keys, or else their items, each of which has any number of tries."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from jsonl_analytics.comparing.pairing import Coverage, LoneRow, PairCounts, Pairing, Pairs, Side
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.query.averaging import key_as_text, spelt_keys
from jsonl_analytics.query.grouping import Keys
from jsonl_analytics.wording import counted

# The shuffle holds a row for each value of its key, so rows go by a short hash of theirs.
_SHORT_HASHES = 4096


class KeyPairing(Pairing):
    """The keys must tell each run's rows apart, which only a shuffle can check.

    The pairs have each run's `columns`, and its keys as `key 0`, `key 1` and so on, those of `item` first.
    An item's rows meet in one bucket. The baseline has the group keys.

    With `item` and no `on`, it is the items that are paired. The two frames of the pairs then have all the
    tries of those items, and both have the group keys.
    """

    def __init__(
        self,
        runs: tuple[Tables, Tables],
        on: Sequence[str],
        columns: tuple[Sequence[pl.Expr], Sequence[pl.Expr]],
        groups: Keys,
        item: Sequence[str] = (),
    ) -> None:
        if not on and not item:
            raise UsageError("name the key that pairs the rows, such as --on id")
        baseline, candidate = runs
        options = dict.fromkeys(item, "--item") | {name: "--on" for name in on if name not in item}
        group_keys = [key.alias(name) for key, name in zip(groups.expressions, groups.names, strict=True)]
        of_candidate = [_if_it_has(candidate, key, baseline, is_needed=not on) for key in group_keys]
        bucket_keys = key_names(len(item) or len(options))
        self.noun = "row" if on else "item"
        super().__init__(
            Side(baseline, [*_place_and_keys(baseline, options), *columns[0], *group_keys]),
            Side(candidate, [*_place_and_keys(candidate, options), *columns[1], *of_candidate]),
            bucket_key=pl.struct(bucket_keys).hash() % _SHORT_HASHES,
            match=partial(_match_rows, list(options), on)
            if on
            else partial(_match_items, item, groups.names),
        )

    def require_partners(self, common: bool) -> None:
        if not self.tally.paired:
            example = self.tally.example and self.tally.example.description
            raise UsageError(f"no {self.noun} of one run has a partner in the other, such as {example}")
        super().require_partners(common)

    def refusal(self, example: str) -> str:
        _, only_old, only_new = self.tally.coverage
        has_rejects = any(side.run.counts.rejected for side in self._sides)
        cause = ", perhaps as validation rejected some" if has_rejects else ""
        return (
            f"{counted(only_old, self.noun)} of the baseline and {counted(only_new, self.noun)} of the "
            f"candidate have no partner{cause}, such as {example}; {self.common_hint()}"
        )


def key_names(count: int) -> list[str]:
    return [f"key {at}" for at in range(count)]


def _place_and_keys(run: Tables, options: dict[str, str]) -> list[pl.Expr]:
    keys = (key_as_text(option, name, run) for name, option in options.items())
    return [
        pl.format("{}:{}", "file", "line").alias("place"),
        *map(pl.Expr.alias, keys, key_names(len(options))),
    ]


def _if_it_has(candidate: Tables, key: pl.Expr, baseline: Tables, is_needed: bool) -> pl.Expr:
    """Give a group key on the candidate's rows, in the baseline's type, or else nulls."""
    ((name, dtype),) = baseline.schema.to_frame().select(key).schema.items()
    has_it = all(candidate.schema.get(column) == baseline.schema[column] for column in key.meta.root_names())
    return key if is_needed and has_it else pl.lit(None, dtype).alias(name)


def _match_rows(
    names: Sequence[str], on: Sequence[str], old: pl.DataFrame, new: pl.DataFrame
) -> tuple[Pairs, PairCounts]:
    keys = key_names(len(names))
    for side in (old, new):
        _require_keys(side, names)
        _require_distinct_keys(side, names, on)
    paired = old.join(new.select(keys).with_row_index("partner"), on=keys, maintain_order="left")
    return Pairs(paired.drop("partner"), new[paired["partner"]]), _tally(old, new, paired.height, names)


def _match_items(
    names: Sequence[str], groups: list[str], old: pl.DataFrame, new: pl.DataFrame
) -> tuple[Pairs, PairCounts]:
    keys = key_names(len(names))
    for side in (old, new):
        _require_keys(side, names)
    old_items, new_items = (side.filter(pl.struct(keys).is_first_distinct()) for side in (old, new))
    paired = old_items.join(new_items, on=keys, how="semi", maintain_order="left")
    old, new = (side.join(paired, on=keys, how="semi", maintain_order="left") for side in (old, new))
    for group in groups:
        # An item is in the baseline's group, unless its tries lie in several, as turns do.
        of_old = old.group_by(keys).agg(of_old=pl.first(group), is_whole=pl.n_unique(group) == 1)
        is_whole = pl.col("is_whole") & (pl.n_unique(group).over(keys) == 1)
        new = new.join(of_old, on=keys, maintain_order="left")
        new = new.with_columns(pl.when(is_whole).then("of_old").otherwise(group).alias(group))
        new = new.drop("of_old", "is_whole")
    return Pairs(old, new), _tally(old_items, new_items, paired.height, names)


def _tally(old: pl.DataFrame, new: pl.DataFrame, paired: int, names: Sequence[str]) -> PairCounts:
    example = None
    for side, other in ((new, old), (old, new)):
        if side.height > paired:
            lone = side.join(other, on=key_names(len(names)), how="anti", maintain_order="left")
            example = LoneRow(f"{first_keys(names, lone)} at {lone['place'][0]}")
    only_old, only_new = old.height - paired, new.height - paired
    return PairCounts(paired, only_old + only_new, Coverage(paired, only_old, only_new), example)


def _require_keys(rows: pl.DataFrame, names: Sequence[str]) -> None:
    for key, name in zip(key_names(len(names)), names, strict=True):
        if rows[key].has_nulls():
            place = rows.filter(pl.col(key).is_null())["place"][0]
            raise UsageError(f"{place}: the record has no {name} to be paired by; --where can leave it out")


def _require_distinct_keys(rows: pl.DataFrame, names: Sequence[str], on: Sequence[str]) -> None:
    keys = key_names(len(names))
    repeated = rows.filter(pl.struct(keys).is_duplicated())
    if repeated.height:
        twins = repeated.join(repeated.head(1), on=keys, how="semi", maintain_order="left")
        first, second = twins["place"].head(2)
        as_items = " ".join(f"--item {name}" for name in names)
        raise UsageError(
            f"--on {', '.join(on)}: it does not tell the rows apart, as {first_keys(names, repeated)} stands "
            f"at {first} and at {second}; if they are tries at one question, give {as_items} in place of "
            "--on; otherwise add a key to --on, or narrow the rows with --where"
        )


def first_keys(names: Sequence[str], rows: pl.DataFrame) -> str:
    return spelt_keys(names, rows.select(key_names(len(names))).row(0))
