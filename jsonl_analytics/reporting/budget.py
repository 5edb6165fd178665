"""Decides whether a report passes `--fail-if`, a condition on its metrics."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.query.fields import UnknownKeyError
from jsonl_analytics.query.where import run_on_frame
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.model import Entry, Section
from jsonl_analytics.stats.gates import LEAST_SHARE, UNPRICED, Gate, contradictions, unread_files
from jsonl_analytics.wording import counted, first_few

_MOST_REASONS = 20


class _Judged(NamedTuple):
    """These are the rows that a condition judges: an entry's total, or each of its groups."""

    section: Section
    entry: Entry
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
        count, refusals = 0, []
        for one in judged:
            try:
                failures = list(_failures(condition, one, allowed))
            except UnknownKeyError as error:
                refusals.append((one, error))
                continue
            count += one.rows.height
            reasons += (
                f"in {one.entry.name}, {failure}" if len(judged) > 1 else failure for failure in failures
            )
        if len(refusals) == len(judged):
            raise (
                refusals[0][1]
                if refusals
                else UsageError(f"--fail-if {condition}: the report has no metrics")
            )
        # Among several kinds of log, a metric need only fit one kind.
        for one, _ in refusals:
            if sum(other.section is one.section for other, _ in refusals) < len(one.section.entries):
                reasons.append(f"{one.entry.name} lacks a metric of {condition}")
        among = f" for any of {counted(count, 'group' if is_grouped else 'log')}" if count > 1 else ""
        grounds.append(f"{condition} does not hold{among}")
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS:] = [f"and {len(reasons) - _MOST_REASONS:,} more"]
    if rejected := sum(run.counts.rejected for run in runs):
        grounds.append(f"that leaves out {counted(rejected, 'rejected record')}")
    return Gate([*reasons, *(reason for run in runs for reason in _losses(run, allowed))], "; ".join(grounds))


def _judged(section: Section, entry: Entry, is_grouped: bool) -> _Judged:
    groups = entry.groups or next((table for table in entry.tables if table.keys), None)
    if is_grouped and groups:
        return _Judged(section, entry, groups.frame, groups.keys)
    rows = pl.DataFrame([entry.as_row()]).with_columns(pl.col(pl.Null).cast(pl.Float64))
    return _Judged(section, entry, rows, ())


def _failures(condition: str, judged: _Judged, allowed: Collection[str]) -> Iterator[str]:
    rows = judged.rows.fill_nan(None)
    holds, names = run_on_frame(condition, rows, "--fail-if")
    metrics = [name for name in names if name not in judged.keys]
    if not metrics:
        raise UsageError(f"--fail-if {condition}: it names no metric")
    gap = judged.section.gap_in_cost if "cost" in metrics else None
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
    if unread := unread_files(run.counts.errors):
        yield f"{run.name} has {unread}"
    yield from (f"in {run.name}, {message}" for message in contradictions(run))
    if run.counts.accepted < LEAST_SHARE * run.counts.records:
        yield f"validation rejected {run.counts.rejected:,} of {run.counts.records:,} records of {run.name}"
    if (skipped := run.counts.warnings["skipped_log"]) and "skipped_log" not in allowed:
        yield f"{counted(skipped, 'log')} could not be read (--allow skipped_log accepts that)"
