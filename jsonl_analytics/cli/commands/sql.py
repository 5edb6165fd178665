"""The `sql` command."""

import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options, printing
from jsonl_analytics.cli.streams import tell
from jsonl_analytics.cli.work import Work

_MOST_PRINTED = 1000


def sql(
    words: Annotated[
        list[str],
        Argument(metavar="[QUERY] PATH...", help="A query in Polars' SQL, and the logs or exports."),
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write a .csv, .jsonl or .parquet file.")
    ] = None,
    json: options.Json = False,
    where: options.Where = None,
    join: options.Join = None,
    select: options.Select = None,
    merge: options.Merge = False,
    prices: options.Prices = None,
    drop_repeats: options.DropRepeats = False,
    since: options.Since = None,
    until: options.Until = None,
    model: options.Model = None,
    tz: options.Zone = None,
    schema: options.Schema = None,
    format: options.Format = None,
    cluster: options.Cluster = None,
) -> None:
    """Query the tables that an export would hold. Without a query, list them and their columns.

    \b
    Examples:
      jsonl-analytics sql extract.zip
      jsonl-analytics sql "SELECT model, COUNT(*) AS calls FROM requests GROUP BY model" extract.zip
      jsonl-analytics sql "SELECT * FROM user_metrics" run.jsonl -o users.csv
    """
    query, paths = _query_and_paths(words)
    if json and output:
        raise ja.UsageError("choose --json or --output")
    ja.check_options(rows=output)
    with Work(
        since=since,
        until=until,
        model=model or (),
        tz=tz,
        schema=schema,
        format=format,
        merge=merge,
        where=where or (),
        join=join,
        select=select or (),
        drop_repeats=drop_repeats,
        executor=cluster,
        tables=(),
        for_query=query,
    ) as work:
        datasets = work.read(paths)
        work.note(datasets)
        limit = None if json or output or not query else _MOST_PRINTED + 1
        rows = ja.sql(query, *datasets, prices=prices, limit=limit, output=output)
    if (where or select) and _counts_unselected_tokens(query or ""):
        tell("tokens holds the unselected ones too; add WHERE selected to leave them out")
    if output:
        printing.print_counts(rows)
    elif json:
        printing.print_json(rows)
    elif query is None:
        printing.print_columns(rows)
    else:
        printing.print_rows(rows.head(_MOST_PRINTED))
        if rows.height > _MOST_PRINTED:
            tell(f"these are the first {_MOST_PRINTED:,} rows; --json or --output gives them all")


def _query_and_paths(words: list[str]) -> tuple[str | None, list[str]]:
    """A query has several words, and a path that has them too exists."""
    first, *paths = words
    if os.path.lexists(first) or len(first.split()) == 1:
        return None, words
    if not paths:
        raise ja.UsageError(f"{first}: no such file; after a query, name the logs to run it on")
    return first.strip() or None, paths


def _counts_unselected_tokens(query: str) -> bool:
    return bool(re.search(r"(?i)\b(from|join)\s+tokens\b", query)) and "selected" not in query
