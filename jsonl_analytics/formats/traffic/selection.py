"""Applies the options that choose calls: a period in a time zone, some models, and no repeats."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from jsonl_analytics.core.capabilities import Effect
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats import options
from jsonl_analytics.formats.traffic.cost import MODEL
from jsonl_analytics.formats.traffic.dates import to_utc
from jsonl_analytics.query.where import filtered
from jsonl_analytics.settings import Option
from jsonl_analytics.wording import nearest, suggestion

Moment = str | date

_DATE = pl.col("request_date")
_ZONE_COLUMN = "request_date_zone"
_DAYS_BACK = re.compile(r"\s*([0-9]{1,5}) ?[dD]\s*")
_WHOLE_DAY = re.compile(r"\s*\d{4}[/-]?\d\d[/-]?\d\d\s*")


def aliases_in(zone: str | None) -> dict[str, pl.Expr]:
    """Without a zone, days and hours are those of the column's zone."""
    local = _DATE.dt.convert_time_zone(zone) if zone else _DATE
    return {
        "hour": local.dt.truncate("1h").alias("hour"),
        "day": local.dt.date().alias("day"),
        "week": local.dt.date().dt.truncate("1w").alias("week"),
        "month": local.dt.date().dt.truncate("1mo").alias("month"),
        "hour_of_day": local.dt.hour().cast(pl.Int64).alias("hour_of_day"),
        "conversation": pl.col("conversation_id"),
    }


def _in_zone(tables: Tables, name: str) -> Tables:
    zone = _zone_named(name)
    return tables.with_format(tables.format.with_aliases(aliases_in(zone))).with_context("zone", zone)


def _zone_named(name: object) -> str:
    """Give the proper spelling of a zone that is named in any letter case."""
    zones = {zone.lower(): zone for zone in available_timezones() - {"localtime", "Factory"}}
    if (zone := zones.get(str(name).strip().lower())) is not None:
        return zone
    cities = {zone.rpartition("/")[2]: zone for zone in zones.values()}
    city = nearest(str(name).rpartition("/")[2].replace(" ", "_"), cities)
    hint = f"did you mean {cities[city]}?" if city else "name one such as Europe/Paris"
    raise UsageError(f"--tz {name}: no such time zone; {hint}")


def zone_of(tables: Tables) -> tzinfo:
    return ZoneInfo(tables.context["zone"]) if "zone" in tables.context else UTC


def with_zone_column(requests: pl.LazyFrame, tables: Tables) -> pl.LazyFrame:
    """Name the zone in a user's frame. The times stay in UTC, as Polars cannot compare times of two zones."""
    zone = tables.context.get("zone")
    return requests.with_columns(pl.lit(zone).alias(_ZONE_COLUMN)) if zone else requests


def in_zone_of_frame(tables: Tables, requests: pl.LazyFrame) -> Tables:
    schema = requests.collect_schema()
    if _ZONE_COLUMN not in schema:
        zone = getattr(schema["request_date"], "time_zone", None)
        return _in_zone(tables, zone) if zone and zone != "UTC" else tables
    zones = requests.select(pl.col(_ZONE_COLUMN).unique()).collect().to_series()
    if len(zones) > 1:
        raise UsageError(f"the frame has rows of several time zones; give {_ZONE_COLUMN} one value")
    return _in_zone(tables, zones[0]) if len(zones) and zones[0] else tables


def start_of(moment: Moment, zone: tzinfo = UTC) -> datetime:
    if days_back := _DAYS_BACK.fullmatch(str(moment)):
        moment = datetime.now(zone).date() - timedelta(days=int(days_back[1]))
    if (start := to_utc(str(moment), zone)) is None or start.year > 9000:
        raise UsageError(f"{moment!r} is not a date; write it as 2026-03-01, 2026-03-01T12:00:00Z or 7d")
    return start


def end_of(moment: Moment, zone: tzinfo) -> datetime:
    """Give the first instant after a day or a time. A day need not have 24 hours."""
    start = start_of(moment, zone)
    if _WHOLE_DAY.fullmatch(str(moment)) or _DAYS_BACK.fullmatch(str(moment)):
        return start_of(start.astimezone(zone).date() + timedelta(days=1), zone)
    return start + timedelta(microseconds=1)


def _require_a_fixed_date(moment: Moment) -> None:
    if _DAYS_BACK.fullmatch(str(moment)):
        raise UsageError(
            f"an append keeps the settings that its export stores, and {moment} would move with each day; "
            "export with a date such as 2026-03-01, and count days back in report"
        )


def has_range(tables: Tables) -> bool:
    return "start" in tables.context or "end" in tables.context


def _since(tables: Tables, start: Moment) -> Tables:
    instant = start_of(start, zone_of(tables))
    tables = tables.with_context("start", max(instant, tables.context.get("start", instant)))
    return filtered(tables, _DATE.ge(instant), f"--since {start}", "no date")


def _until(tables: Tables, end: Moment) -> Tables:
    instant = end_of(end, zone_of(tables))
    tables = tables.with_context("end", min(instant, tables.context.get("end", instant)))
    return filtered(tables, _DATE.lt(instant), f"--until {end}", "no date")


def _later_start(tables: Tables, *starts: Moment) -> Moment:
    return max(starts, key=lambda start: start_of(start, zone_of(tables)))


def _earlier_end(tables: Tables, *ends: Moment) -> Moment:
    return min(ends, key=lambda end: end_of(end, zone_of(tables)))


def _of_models(tables: Tables, models: Sequence[str]) -> Tables:
    """A name that no call has is refused, as it would lower the totals without a sign."""
    whole_log = tables.unfiltered or tables
    known = whole_log.gather(lambda part: part["requests"].select(MODEL.drop_nulls().unique())).to_series()
    for model in models:
        if model not in known:
            hint = suggestion(model, known.sort()) if len(known) else "its calls name no model"
            raise UsageError(f"--model {model}: {tables.name} has no such model; {hint}")
    return filtered(tables, MODEL.is_in(models), f"--model {', '.join(models)}", "no model")


def _models_of_both(_: Tables, earlier: Sequence[str], later: Sequence[str]) -> list[str]:
    return [model for model in later if model in earlier]


def _drop_repeats(tables: Tables, _: bool) -> Tables:
    def without_repeats(part: Part) -> Part:
        # The requests come last, as the other tables' views look for the repeats among them.
        for table in reversed(list(tables.format.tables)):
            part = part.with_view(table, partial(_rows_without_repeats, table))
        return part

    parts = [part if tables.must_keep_whole(part) else without_repeats(part) for part in tables.parts]
    return replace(tables, parts=parts)


def _rows_without_repeats(table: str, part: Part) -> pl.LazyFrame:
    repeats = part["requests"].filter("is_repeat").select("record")
    return part[table].join(repeats, on="record", how="anti", maintain_order="left")


EFFECTS: Mapping[Option[Any], Effect[Any]] = {
    options.DROP_REPEATS: Effect(_drop_repeats),
    options.TZ: Effect(_in_zone, check=_zone_named),
    options.SINCE: Effect(
        _since, check=start_of, combine=_later_start, check_for_append=_require_a_fixed_date
    ),
    options.UNTIL: Effect(
        _until, check=start_of, combine=_earlier_end, check_for_append=_require_a_fixed_date
    ),
    options.MODEL: Effect(_of_models, combine=_models_of_both),
}
