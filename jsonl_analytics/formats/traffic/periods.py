"""Tells which days, weeks and months a log covers only in part, and picks two of them to compare."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.commands import PERIODS
from jsonl_analytics.formats.traffic.cost import NEEDS_A_PRICE
from jsonl_analytics.formats.traffic.selection import end_of, start_of, zone_of


class Period(NamedTuple):
    unit: str
    first_day: date

    @classmethod
    def around(cls, unit: str, day: date) -> "Period":
        return cls(unit, pl.Series([day]).dt.truncate(PERIODS[unit]).item())

    @property
    def next_day(self) -> date:
        day: date = pl.Series([self.first_day]).dt.offset_by(PERIODS[self.unit]).item()
        return day

    @property
    def name(self) -> str:
        names = {"day": "%Y-%m-%d", "week": "the week of %Y-%m-%d", "month": "%Y-%m"}
        return self.first_day.strftime(names[self.unit])


def days_with_calls(logs: Tables) -> list[date]:
    days = logs.gather(lambda part: part["requests"].select(logs.format.aliases["day"].unique()))
    return days.to_series().drop_nulls().unique().sort().to_list()


def undated_calls(logs: Tables) -> int:
    """Count those that may have cost something."""
    is_undated = pl.col("request_date").is_null() & NEEDS_A_PRICE
    return int(logs.gather(lambda part: part["requests"].select(is_undated.sum())).to_series().sum())


def covered_days(logs: Tables) -> tuple[date, date] | None:
    """Give the first day that the log covers in whole, and the day after the last.

    A log is taken to run from the day of its first call to that of its last, within `--since` and `--until`.
    """
    days, zone = days_with_calls(logs.unfiltered or logs), zone_of(logs)
    if not days:
        return None
    first, now = days[0], datetime.now(UTC)
    end = min(end_of(days[-1], zone), now, logs.context.get("end", now))
    if since := logs.context.get("start"):
        first = max(first, (since - timedelta(microseconds=1)).astimezone(zone).date() + timedelta(days=1))
    return first, end.astimezone(zone).date()


def is_partial(unit: str, first_day: pl.Expr, covered: tuple[date, date] | None) -> pl.Expr:
    if covered is None:
        return pl.lit(None, pl.Boolean)
    return (first_day < covered[0]) | (first_day.dt.offset_by(PERIODS[unit]) > covered[1])


def two_periods(logs: Tables, unit: str, baseline: str) -> tuple[Period, Period]:
    """The second is the latest that has calls and has ended. The first is `baseline`, or the one before."""
    option, zone = f"--runs {unit}", zone_of(logs)
    with_calls = {Period.around(unit, day) for day in days_with_calls(logs)}
    ended = [period for period in with_calls if period.next_day <= datetime.now(zone).date()]
    if not ended:
        raise UsageError(f"{option}: {logs.name} has no dated calls in a {unit} that has ended")
    new = max(ended)
    if not baseline:
        old = Period.around(unit, new.first_day - timedelta(days=1))
    else:
        is_a_month = len(baseline) == len("2026-03") and unit == "month"
        old = Period.around(
            unit, start_of(f"{baseline}-01" if is_a_month else baseline, zone).astimezone(zone).date()
        )
    if old == new:
        raise UsageError(f"{option}={baseline}: that is the latest {unit}, so name another as the baseline")
    if old not in with_calls:
        earlier = sorted(period.first_day for period in with_calls if period < new)
        hint = f"; name a baseline, as in {option}={earlier[-1]}" if earlier else ""
        raise UsageError(f"{option}: there are no calls in {old.name} to compare {new.name} with{hint}")
    return old, new


def calls_in(logs: Tables, period: Period) -> Tables:
    is_inside = logs.format.aliases[period.unit] == period.first_day
    return replace(
        logs, name=period.name, parts=[part.filtered("requests", is_inside) for part in logs.parts]
    )
