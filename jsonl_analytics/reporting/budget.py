"""Decides whether a report passes `--fail-if`, a condition on its metrics."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.query.fields import UnknownKeyError
from jsonl_analytics.query.where import run_on_frame
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.model import Entry, Section
from jsonl_analytics.stats.gates import LEAST_SHARE, UNPRICED, Gate, why_incomplete
from jsonl_analytics.wording import counted, first_few

_OPTION, _MOST_REASONS = "--fail-if", 20


class _Judged(NamedTuple):
    """These are the rows that a condition judges: an entry's total, or each of its groups."""

    name: str
    section: Section
    rows: pl.DataFrame
    keys: Sequence[str]


def gate_of(
    conditions: Sequence[str],
    sections: list[Section],
    runs: list[Tables],
    is_grouped: bool,
    allowed: Collection[str],
) -> Gate:
    judged = [_judged(section, entry, is_grouped) for section in sections for entry in section.entries]
    reasons: list[str] = []
    grounds = []
    for condition in conditions:
        fitting = _with_bills_added_up(condition, _fitting(condition, judged))
        for one in fitting:
            place = f"in {one.name}, " if len(judged) > 1 else ""
            reasons += (place + failure for failure in _failures(condition, one, allowed))
        count = sum(one.rows.height for one in fitting)
        among = f" for any of {counted(count, 'group' if is_grouped else 'log')}" if count > 1 else ""
        grounds.append(f"{condition} does not hold{among}")
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS:] = [f"and {len(reasons) - _MOST_REASONS:,} more"]
    if (undated := sum(section.undated_calls for section in sections)) and "missing_date" not in allowed:
        calls = counted(undated, "request")
        reasons.append(f"the dates leave out {calls} without a time (--allow missing_date accepts that)")
    if rejected := sum(run.counts.rejected for run in runs):
        grounds.append(f"that leaves out {counted(rejected, 'rejected record')}")
    return Gate([*reasons, *(reason for run in runs for reason in _losses(run, allowed))], "; ".join(grounds))


def _judged(section: Section, entry: Entry, is_grouped: bool) -> _Judged:
    groups = entry.groups or next((table for table in entry.tables if table.keys), None)
    if is_grouped and groups:
        return _Judged(entry.name, section, groups.frame, groups.keys)
    # What only the other entries have is null for this one.
    row = {name: None for other in section.entries for name in other.as_row()} | entry.as_row()
    return _Judged(entry.name, section, pl.DataFrame([row]).cast({pl.Null: pl.Float64}), ())


def _fitting(condition: str, judged: list[_Judged]) -> list[_Judged]:
    """Among several kinds of log, a condition need only fit one."""
    fitting = []
    refusal = UsageError(f"{_OPTION} {condition}: the report has no metrics")
    for one in judged:
        try:
            run_on_frame(condition, one.rows.clear(), _OPTION)
            fitting.append(one)
        except UnknownKeyError as error:
            refusal = error
    if not fitting:
        raise refusal
    return fitting


def _with_bills_added_up(condition: str, judged: list[_Judged]) -> list[_Judged]:
    """Extracts and batch jobs are one bill, as far as the condition's metrics can be added."""
    bills = [one for one in judged if one.section.unpriced_calls]
    if len(bills) < 2 or any(one.keys != bills[0].keys for one in bills):
        return judged
    _, section, rows, keys = bills[0]
    sums = [
        name for name in rows.columns if section.terms[name].kind in ("count", "money") and name not in keys
    ]
    if not set(run_on_frame(condition, rows.clear(), _OPTION)[1]) <= {*sums, *keys}:
        return judged
    rows = pl.concat((one.rows.select(*keys, *sums) for one in bills), how="vertical_relaxed")
    totals = [pl.when(pl.col(name).count() > 0).then(pl.sum(name)) for name in sums]
    rows = rows.group_by(keys, maintain_order=True).agg(totals) if keys else rows.select(totals)
    gaps = [gap for one in bills if (gap := one.section.unpriced_calls)]
    causes = "; ".join(dict.fromkeys(gap.cause for gap in gaps if gap.cause))
    section = replace(section, unpriced_calls=gaps[0]._replace(cause=causes))
    return [
        _Judged("all the traffic", section, rows, keys),
        *(one for one in judged if not one.section.unpriced_calls),
    ]


def _failures(condition: str, judged: _Judged, allowed: Collection[str]) -> Iterator[str]:
    rows = judged.rows.fill_nan(None)
    holds, names = run_on_frame(condition, rows, _OPTION)
    metrics = [name for name in names if name not in judged.keys]
    if not metrics:
        raise UsageError(f"{_OPTION} {condition}: it names no metric")
    gap = judged.section.unpriced_calls if "cost" in metrics else None
    for row, is_true in zip(rows.iter_rows(named=True), holds, strict=True):
        group = " and ".join(f"{key} {_spelt(row[key])}" for key in judged.keys)
        for_group = f" for {group}" if group else ""
        calls_left_out = sum(row[count] for count in gap.counts) if gap else 0
        if is_true:
            values = ", ".join(f"{name} is {_spelt(row[name])}" for name in metrics)
            yield f"{condition} holds{for_group} ({values})"
        elif unknown := [name for name in metrics if row[name] is None]:
            cause = f" ({gap.cause})" if gap and calls_left_out else ""
            yield f"{first_few(unknown)} is unknown{for_group}{cause}"
        elif is_true is None:
            yield f"{condition} cannot be worked out{for_group}"
        elif gap and calls_left_out and UNPRICED not in allowed:
            calls = f"{counted(calls_left_out, 'request')} in whole or in part{for_group}"
            yield f"the cost leaves out {calls} ({gap.cause}; --allow {UNPRICED} accepts that)"


def _spelt(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else "(none)" if value is None else spelt(value)


def _losses(run: Tables, allowed: Collection[str]) -> Iterator[str]:
    yield from why_incomplete(run, run.name)
    if run.counts.accepted < LEAST_SHARE * run.counts.records:
        yield f"validation rejected {run.counts.rejected:,} of {run.counts.records:,} records of {run.name}"
    if (skipped := run.counts.warnings["skipped_log"]) and "skipped_log" not in allowed:
        yield f"{counted(skipped, 'log')} could not be read (--allow skipped_log accepts that)"
