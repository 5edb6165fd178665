"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jsonl_analytics as ja

Paths = Annotated[
    list[str],
    Argument(metavar="PATH...", help="Files, folders, globs, archives or exports; - is standard input."),
]
Output = Annotated[
    Path | None,
    Option(
        "--output", "-o", metavar="FILE", help="Write an .html, .md or .json report, or a .csv or .tex table."
    ),
]
Full = Annotated[bool, Option("--full", help="Print every table, and not just the first screen.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Format = Annotated[
    str | None,
    Option(
        "--format",
        metavar="NAME",
        help="lmchallenge, lean, lean-verdicts, mistral or batch. Detected by default.",
    ),
]
Merge = Annotated[bool, Option("--merge", help="Pool files, as shards of one run.")]
Select = Annotated[
    list[str] | None,
    Option(
        "--select",
        metavar="PATTERN",
        help="Count only tokens that match this lmc grep pattern. Repeat for 'and'.",
    ),
]
DropRepeats = Annotated[
    bool, Option("--drop-repeats", help="Leave out Mistral requests that repeat an earlier one.")
]
Prices = Annotated[
    Path | None, Option("--prices", metavar="FILE", help="A CSV or TOML price table, for Mistral costs.")
]
NoText = Annotated[bool, Option("--no-text", help="Leave users' text out, for sharing.")]
Common = Annotated[
    bool, Option("--common", help="Where the runs' text differs, use the part that they share.")
]
Allow = Annotated[
    list[str] | None,
    Option("--allow", metavar="CODE", help="Do not fail on this warning. May be repeated."),
]
Cluster = Annotated[
    str | None, Option("--cluster", metavar="ADDRESS", help="Run on the Dask scheduler at this address.")
]
Where = Annotated[
    list[str] | None,
    Option("--where", metavar="SQL", help="Count only records that meet this condition. Repeat for 'and'."),
]
Join = Annotated[
    list[Path] | None,
    Option(
        "--join",
        metavar="FILE",
        help="Add facts from a CSV, JSONL or Parquet table whose first column is the key.",
    ),
]
Schema = Annotated[
    str | None,
    Option(
        "--schema", metavar="FILE|infer", help="Read any records, under this JSON Schema or an inferred one."
    ),
]
Since = Annotated[
    str | None, Option("--since", metavar="DATE", help="Only API calls from this date or time.")
]
Until = Annotated[
    str | None, Option("--until", metavar="DATE", help="Only those up to and including this one.")
]
Model = Annotated[
    list[str] | None, Option("--model", metavar="NAME", help="Only calls to this model. May be repeated.")
]
Zone = Annotated[
    str | None,
    Option("--tz", metavar="ZONE", help="The time zone of days, hours and those dates, if not UTC."),
]
By = Annotated[
    list[str] | None,
    Option(
        "--by",
        metavar="KEY",
        help="Add a table by a column, a key in extra or a path (metadata.team). Repeat to cross.",
    ),
]
SingleLabel = Annotated[
    bool, Option("--single-label", help="Each Lean judge names one category a problem; the others are NO.")
]


def keys_of(by: list[str] | None) -> list[str] | None:
    return [key.strip() for key in ",".join(by).split(",")] if by else None


def refuse(dataset: "ja.Dataset", **given: object) -> None:
    for option, value in given.items():
        if value:
            raise ja.UsageError(f"--{option.replace('_', '-')} does not apply to the {dataset.format} format")
