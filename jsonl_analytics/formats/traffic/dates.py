"""Reads a time, such as a `request_date`, in its many spellings."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NUMBER = re.compile(r"[0-9]{9,19}(\.[0-9]+)?")
_SLASHED = re.compile(r"^(\d{4})/(\d\d)/(\d\d)")
_ZONE_NAME = re.compile(r" ?(UTC|GMT)$")


def to_utc(value: str | float, zone: tzinfo = UTC) -> datetime | None:
    """Read a date that has its year first, or a Unix time. Give None for anything else.

    A time that names no zone is taken to be in `zone`.
    """
    if not isinstance(value, str):
        return _from_epoch(value)
    if value[4:5] != "-" or value[-1] not in "Z0123456789":
        value = _ZONE_NAME.sub("Z", _SLASHED.sub(r"\1-\2-\3", value.strip().upper()))
        if _NUMBER.fullmatch(value):
            return _from_epoch(float(value) if "." in value else int(value))
    try:
        moment = datetime.fromisoformat(value)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def _from_epoch(number: float) -> datetime | None:
    """Try seconds down to nanoseconds. At most one of those units gives a date from 2001 to 2128."""
    for per_second in (1, 10**3, 10**6, 10**9):
        if 10**9 * per_second <= number < 5 * 10**9 * per_second:
            seconds, rest = divmod(number, per_second)
            return _EPOCH + timedelta(0, seconds, rest * 10**6 / per_second)
    return None
