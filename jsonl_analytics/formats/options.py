"""Declares the options of the formats, and lists them with the common ones of `settings.py`.

A format says in its `effects` what an option does to it. The command line builds its flags from this
module, so it imports no format.
"""

from datetime import date
from pathlib import Path
from typing import Any

from jsonl_analytics.settings import JOIN, MERGE, REDACT, SCHEMA, WHERE, Option

LM_CHALLENGE, TRAFFIC, EVALUATIONS = "LM Challenge logs", "API traffic", "Evaluations under a schema"

SELECT = Option[list[str]](
    "select",
    "selection",
    "Count only tokens that match this lmc grep pattern. Repeat for 'and'.",
    metavar="PATTERN",
    is_repeatable=True,
    heading=LM_CHALLENGE,
    commands=("report", "export", "compare", "show", "sql"),
    is_text=True,
)
COMPLETION_CHOICES = Option[int](
    "completion_choices",
    "the number of completion choices",
    "How many completions a user sees. The default is 2.",
    value_type=int,
    metavar="N",
    least=1,
    heading=LM_CHALLENGE,
    commands=("report",),
    is_for_reading=False,
    changes_rows=False,
    usual=2,
    needs_tables=("completions",),
)
_OF_TRAFFIC: dict[str, Any] = {"heading": TRAFFIC, "commands": ("report", "export", "compare", "show", "sql")}
PRICES = Option[Any](
    "prices",
    "a price table",
    "A CSV or TOML price table, or LiteLLM's JSON price file.",
    value_type=Path,
    metavar="FILE",
    **_OF_TRAFFIC,
    is_for_reading=False,
    changes_rows=False,
)
DROP_REPEATS = Option[bool](
    "drop_repeats",
    "dropping repeats",
    "Leave out API calls that are duplicates of an earlier call.",
    value_type=bool,
    **_OF_TRAFFIC,
)
TZ = Option[str](
    "tz",
    "a time zone",
    "The time zone of days, hours and dates, if not UTC.",
    metavar="ZONE",
    **_OF_TRAFFIC,
    changes_rows=False,
    usual="UTC",
    ignores_case=True,
    invalidates=("since", "until", "where"),
)
SINCE = Option[str | date](
    "since",
    "a range of dates",
    "Only API calls from this date or time, or from 7d: seven days ago.",
    metavar="DATE",
    **_OF_TRAFFIC,
)
UNTIL = Option[str | date](
    "until",
    "a range of dates",
    "Only API calls up to and including this date or time.",
    metavar="DATE",
    **_OF_TRAFFIC,
)
MODEL = Option[list[str]](
    "model",
    "choosing a model",
    "Only calls to this model. May be repeated.",
    metavar="NAME",
    is_repeatable=True,
    **_OF_TRAFFIC,
)
_OF_AVERAGES: dict[str, Any] = {
    "heading": EVALUATIONS,
    "commands": ("report", "compare"),
    "is_for_reading": False,
    "changes_rows": False,
}
ITEM = Option[list[str]](
    "item",
    "averaging by item",
    "Rows with the same value of this key are tries at one question. Repeat for several keys.",
    metavar="KEY",
    is_repeatable=True,
    **_OF_AVERAGES,
)
PASS_AT = Option[list[int]](
    "pass_at",
    "pass@k",
    "With --item: add pass@K of each boolean or 0/1 field. May be repeated.",
    value_type=int,
    metavar="K",
    least=1,
    is_repeatable=True,
    **_OF_AVERAGES,
)
MACRO = Option[str](
    "macro",
    "a macro average",
    "Average the means of this key's groups, so each counts once.",
    metavar="KEY",
    **_OF_AVERAGES,
)

_OF_FORMATS = (
    SELECT,
    PRICES,
    COMPLETION_CHOICES,
    DROP_REPEATS,
    TZ,
    SINCE,
    UNTIL,
    MODEL,
    ITEM,
    PASS_AT,
    MACRO,
)
OPTIONS: dict[str, Option[Any]] = {
    option.name: option for option in (MERGE, SCHEMA, REDACT, *_OF_FORMATS, JOIN, WHERE)
}
"""They are applied in this order. Joins come before conditions, which may use their columns."""
