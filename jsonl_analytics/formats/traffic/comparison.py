"""Compares two bills. These are totals and no samples, so nothing is tested."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from jsonl_analytics.comparing.method import Request
from jsonl_analytics.comparing.runs import ComparedDataset, named_apart, runs_of
from jsonl_analytics.core.declarations import FLOAT
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.commands import PERIODS
from jsonl_analytics.formats.traffic import periods, usage
from jsonl_analytics.formats.traffic.tables import TERMS
from jsonl_analytics.query.grouping import By, Keys, resolved
from jsonl_analytics.stats.paired import RUNS
from jsonl_analytics.wording import counted

_METRICS = [name for name in usage.METRICS if name not in ("first_request", "last_request")]


class Sides(NamedTuple):
    old: Tables
    new: Tables
    logs: list[Tables]
    caveats: list[str]


def check(request: Request, candidates: int) -> None:
    if request.fail_if_worse:
        raise UsageError(
            '--fail-if-worse does not apply to totals; for a budget, use report --fail-if "cost > 50"'
        )
    request.refuse(("rank_by", "allow", "common"), "API traffic")
    if candidates > 1 or bool(candidates) == bool(request.runs):
        raise UsageError(
            "compare takes two files or folders of API traffic, or one with --runs day, week or month"
        )


def sides_of(inputs: Sequence[ComparedDataset], split: str | None) -> Sides:
    if split is None:
        old, new = named_apart([source.tables for source in inputs])
        return Sides(old, new, [old, new], list(_on_unequal_spans(old, new)))
    logs = inputs[0].tables
    unit, _, baseline = (piece.strip() for piece in split.partition("="))
    if unit in PERIODS:
        chosen = periods.two_periods(logs, unit, baseline)
        old, new = (periods.calls_in(logs, period) for period in chosen)
        return Sides(old, new, [logs], list(_on_coverage(logs, chosen)))
    runs = runs_of(inputs, split)
    if len(runs.candidates) > 1:
        raise UsageError(
            f"--runs {split}: that gives more than two runs; choose two with --where, or use report --by"
        )
    return Sides(runs.baseline, runs.candidates[0], runs.logs, [])


def _on_unequal_spans(old: Tables, new: Tables) -> Iterator[str]:
    all_days = list(map(periods.days_with_calls, (old, new)))
    if all(all_days) and len({days[-1] - days[0] for days in all_days}) > 1:
        spans = (
            f"{run.name} spans {counted((days[-1] - days[0]).days + 1, 'day')} ({days[0]} to {days[-1]})"
            for run, days in zip((old, new), all_days, strict=True)
        )
        yield f"{', and '.join(spans)}."


def _on_coverage(logs: Tables, chosen: Sequence[periods.Period]) -> Iterator[str]:
    covered = periods.covered_days(logs)
    for period in chosen:
        if pl.select(periods.is_partial(period.unit, pl.lit(period.first_day), covered)).item():
            yield f"The log covers {period.name} only in part."
    if count := periods.undated_calls(logs):
        yield f"Both periods leave out {counted(count, 'request')} without a time."


def differences(sides: Sides, by: By = None) -> pl.DataFrame:
    """Give a row for each metric, in each group if there are any."""
    by = resolved(by, with_both(sides))
    keys = Keys.of(by, sides.old)
    old, new = (
        groups.rename(dict(zip(groups.columns, keys.names, strict=False)))
        .cast(dict.fromkeys(_METRICS, FLOAT))
        .unpivot(_METRICS, index=keys.names, variable_name="metric", value_name=side)
        .with_columns(pl.lit(True).alias(f"has {side}"))
        for side, groups in zip(RUNS, (usage.usage(run, by) for run in (sides.old, sides.new)), strict=True)
    )
    both = old.join(
        new,
        on=[*keys.names, "metric"],
        how="full",
        coalesce=True,
        nulls_equal=True,
        maintain_order="left_right",
    )
    # A group without calls has used nothing, but has no rate.
    nothing = pl.when(
        ~pl.col("metric").is_in([name for name in _METRICS if TERMS[name].kind == "rate"])
    ).then(0.0)
    both = both.with_columns(
        pl.when(f"has {side}").then(side).otherwise(nothing).alias(side) for side in RUNS
    )
    difference = pl.col("candidate") - pl.col("baseline")
    return keys.labelled(both.select(*keys.names, "metric", *RUNS, difference=difference))


def with_both(sides: Sides) -> Tables:
    """A key, such as a path in the metadata, may be in the calls of only one side."""
    return replace(sides.old, parts=[*sides.old.parts, *sides.new.parts])
