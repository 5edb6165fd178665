"""Days and hours in a time zone, and the calls of a period or a model."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.traffic.cost import MODEL
from jsonl_analytics.formats.traffic.dates import to_utc
from jsonl_analytics.query.where import filtered
from jsonl_analytics.wording import nearest, suggestion

Moment = str | date
_DATE = pl.col("request_date")
_ZONE_COLUMN = "request_date_zone"
_WHOLE_DAY = re.compile(r"\s*\d{4}[/-]?\d\d[/-]?\d\d\s*")


def aliases_in(zone: str | None) -> dict[str, pl.Expr]:
    """Without a zone, that of the column."""
    local = _DATE.dt.convert_time_zone(zone) if zone else _DATE
    return {
        "hour": local.dt.truncate("1h").alias("hour"),
        "day": local.dt.date().alias("day"),
        "week": local.dt.date().dt.truncate("1w").alias("week"),
        "month": local.dt.date().dt.truncate("1mo").alias("month"),
        "hour_of_day": local.dt.hour().cast(pl.Int64).alias("hour_of_day"),
        "conversation": pl.col("conversation_id"),
    }


def zone_named(given: object) -> str:
    """In any letter case."""
    known = {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}
    if (name := known.get(str(given).strip().lower())) is not None:
        return name
    cities = {name.rpartition("/")[2]: name for name in known.values()}
    close = nearest(str(given).rpartition("/")[2].replace(" ", "_"), cities)
    hint = f"did you mean {cities[close]}?" if close else "name one such as Europe/Paris"
    raise UsageError(f"--tz {given}: no such time zone; {hint}")


def in_zone(tables: Tables, given: str) -> Tables:
    zone = zone_named(given)
    return tables.with_format(tables.format.with_aliases(aliases_in(zone))).with_context("zone", zone)


def zone_of(tables: Tables) -> tzinfo:
    return ZoneInfo(tables.context["zone"]) if "zone" in tables.context else UTC


def start_of(given: Moment, zone: tzinfo = UTC) -> datetime:
    if (moment := to_utc(str(given), zone)) is None or moment.year > 9000:
        raise UsageError(f"{given!r} is not a date; write it as 2026-03-01 or 2026-03-01T12:00:00Z")
    return moment


def end_of(given: Moment, zone: tzinfo) -> datetime:
    """The first moment after it. A day need not have 24 hours."""
    start = start_of(given, zone)
    if _WHOLE_DAY.fullmatch(str(given)):
        return start_of(start.astimezone(zone).date() + timedelta(days=1), zone)
    return start + timedelta(microseconds=1)


def since(tables: Tables, given: Moment) -> Tables:
    return filtered(tables, _DATE.ge(start_of(given, zone_of(tables))), f"--since {given}", "no date")


def until(tables: Tables, given: Moment) -> Tables:
    return filtered(tables, _DATE.lt(end_of(given, zone_of(tables))), f"--until {given}", "no date")


def _require_models(tables: Tables, models: Sequence[str]) -> None:
    """A name that no call has is refused, as it would lower the totals without a sign."""
    whole = tables.unfiltered or tables
    known = whole.gather(lambda part: part["requests"].select(MODEL.drop_nulls().unique())).to_series()
    for model in models:
        if model not in known:
            hint = suggestion(model, known.sort()) if len(known) else "its calls name no model"
            raise UsageError(f"--model {model}: {tables.name} has no such model; {hint}")


def of_models(tables: Tables, models: Sequence[str]) -> Tables:
    _require_models(tables, models)
    return filtered(tables, MODEL.is_in(models), f"--model {', '.join(models)}", "no model")


def later_start(tables: Tables, *starts: Moment) -> Moment:
    return max(starts, key=lambda start: start_of(start, zone_of(tables)))


def earlier_end(tables: Tables, *ends: Moment) -> Moment:
    return min(ends, key=lambda end: end_of(end, zone_of(tables)))


def models_of_both(_: Tables, earlier: Sequence[str], later: Sequence[str]) -> list[str]:
    return [model for model in later if model in earlier]


def with_zone_column(requests: pl.LazyFrame, tables: Tables) -> pl.LazyFrame:
    """The times stay in UTC, as Polars cannot compare times of two zones."""
    zone = tables.context.get("zone")
    return requests.with_columns(pl.lit(zone).alias(_ZONE_COLUMN)) if zone else requests


def zone_of_frame(requests: pl.LazyFrame) -> str | None:
    schema = requests.collect_schema()
    if _ZONE_COLUMN not in schema:
        zone: str | None = getattr(schema["request_date"], "time_zone", None)
        return None if zone == "UTC" else zone
    zones = requests.select(pl.col(_ZONE_COLUMN).unique()).collect().to_series()
    if len(zones) > 1:
        raise UsageError(f"the frame has rows of several time zones; give {_ZONE_COLUMN} one value")
    return next(iter(zones), None)
