"""The commands that give data: `export`, `sql` and `schema`."""

import os
import re
import tempfile
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options, printing
from jsonl_analytics.cli.printing import emit, print_counts, printable, tell
from jsonl_analytics.cli.work import Work, refuse_a_terminal_as_input
from jsonl_analytics.formats import commands
from jsonl_analytics.formats.options import LM_CHALLENGE, TRAFFIC
from jsonl_analytics.settings import READING


class Target(StrEnum):
    PARQUET = "parquet"
    CSV = "csv"
    JSONL = "jsonl"
    FINETUNE = "finetune"


class Keep(StrEnum):
    ALL = "all"
    MESSAGE = "message"
    TOKEN = "token"


def export(
    paths: options.Paths,
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="TARGET",
            help="A folder; for jsonl and finetune, a file.",
            rich_help_panel=options.OUTPUT,
        ),
    ],
    to: Annotated[
        Target, Option(metavar="parquet|csv|jsonl|finetune", help="What to write.")
    ] = Target.PARQUET,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export.")] = False,
    append: Annotated[
        bool, Option("--append", help="Add what is new to a Parquet export, under its stored settings.")
    ] = False,
    max_rejected: Annotated[
        str | None,
        Option(
            metavar="N|P%", help="Write nothing, and exit 1, if more than this many new records are rejected."
        ),
    ] = None,
    no_text: options.NoText = False,
    redact: Annotated[
        bool,
        Option(
            "--redact",
            help="Replace email and IP addresses, phone and card numbers, IBANs and API keys by markers.",
            rich_help_panel=options.OUTPUT,
        ),
    ] = False,
    keep: Annotated[
        Keep,
        Option(
            metavar="all|message|token",
            help="jsonl: which rows of an LM Challenge log to write.",
            rich_help_panel=LM_CHALLENGE,
        ),
    ] = Keep.ALL,
    whole_threads: Annotated[
        bool,
        Option(
            "--whole-threads",
            help="finetune: write one example a thread, not one a call.",
            rich_help_panel=TRAFFIC,
        ),
    ] = False,
    holdout: Annotated[
        str | None,
        Option(
            metavar="P%",
            help="finetune: put this share of the threads in NAME.validation.jsonl.",
            rich_help_panel=TRAFFIC,
        ),
    ] = None,
    schema: options.Schema = None,
    format: options.Format = None,
    cluster: options.Cluster = None,
    **declared: Any,
) -> None:
    """Write Parquet for BI tools, CSV for Excel, a clean copy of a log, or fine-tuning data.

    \b
    Examples:
      jsonl-analytics export logs/ -o warehouse
      jsonl-analytics export extracts/ -o warehouse --append --prices prices.csv
      jsonl-analytics export run.jsonl -o shared --to csv --no-text
      jsonl-analytics export run.jsonl -o words.jsonl.gz --to jsonl --select '$alpha' --keep message
      jsonl-analytics export extract.zip -o train.jsonl --to finetune --whole-threads --holdout 10%
    """
    for_reading, for_export = options.split(declared)
    if (no_text or for_export) and to in (Target.JSONL, Target.FINETUNE):
        raise ja.UsageError(f"--no-text and --prices do not go with --to {to}")
    if (whole_threads or holdout) and to is not Target.FINETUNE:
        raise ja.UsageError("--whole-threads and --holdout go only with --to finetune")
    if keep is not Keep.ALL and to is not Target.JSONL:
        raise ja.UsageError("--keep goes only with --to jsonl")
    if append and to is not Target.PARQUET:
        raise ja.UsageError(f"--append adds only to Parquet, and does not go with --to {to}")
    if append and (overwrite or no_text):
        raise ja.UsageError("--append goes with neither --overwrite nor --no-text")
    work_on = partial(
        Work,
        text=not no_text,
        schema=schema,
        format=format,
        executor=cluster,
        **for_reading,
    )
    ja.check_options(max_rejected=max_rejected)
    for_writing: dict[str, Any] = {"max_rejected": max_rejected, "redact": redact}
    if append:
        with work_on(**for_export, **for_writing) as work:
            appended = work.append(paths, output)
        _tell_of_logs(appended, output)
        raise typer.Exit(1 if "failed" in appended.logs["outcome"] else 0)
    if to is Target.FINETUNE:
        # The calls that these leave out are counted with their reason, so they are read too.
        calls = {name: for_reading[name] for name in ("since", "until", "model")}
        ja.check_options(since=calls["since"], until=calls["until"], holdout=holdout)
        unset: dict[str, Any] = dict.fromkeys(calls)
        with work_on(tables=commands.FINETUNE_TABLES, **unset) as work:
            logs = work.read_one(paths, *commands.TRAFFIC)
            counts = ja.mistral.write_finetune(
                logs,
                output,
                **calls,
                whole_threads=whole_threads,
                holdout=holdout,
                overwrite=overwrite,
                **for_writing,
            )
        print_counts(counts.select("outcome", "reason", "requests"))
        _tell_of_examples(counts.row(0, named=True), output, is_split=bool(holdout))
        return
    if to is Target.JSONL:
        ja.check_options(copy=output, overwrite=overwrite)
        with work_on(tables=(), source_text=True) as work:
            written = work.read_only(paths).write_jsonl(
                output, keep=keep.value, overwrite=overwrite, **for_writing
            )
    else:
        ja.check_options(folder=output, overwrite=overwrite)
        with work_on() as work:
            datasets = work.read(paths)
            work.note(datasets, for_export=True)
            written = ja.export(
                *datasets,
                folder=output,
                to=to.value,
                overwrite=overwrite,
                text=not no_text,
                **for_export,
                **for_writing,
            )
    print_counts(written)
    tell(f"wrote {output}")
    if to is Target.PARQUET and ".jsonl" in Path(output).suffixes:
        tell(f"{output} is a folder of Parquet; --to jsonl writes a copy of the log")


def _counted(count: int, noun: str) -> str:
    """The command line uses only the public API, which `wording.counted` is no part of."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _tell_of_logs(appended: "ja.Appended", output: str) -> None:
    for file, outcome, records, rejected, detail, left_out in appended.logs.iter_rows():
        counts = _counted(records - left_out, "record")
        counts += f", {rejected:,} of them rejected" if rejected else ""
        counts += f"; left out {left_out:,} more" if left_out else ""
        if outcome == "skipped":
            line = f"skipped {file}: {detail}"
        elif outcome == "failed":
            line = f"failed on {file}: {detail}"
        elif outcome == "grown":
            line = f"added the rest of {file}: {counts} ({detail})"
        else:
            name = "" if detail == f"as {file}" else f" {detail}"
            line = f"added {file}{name}: {counts}"
        emit(printable(line) + "\n")
    for note in appended.notes:
        tell(note)
    tell(f"wrote {output}" if appended.changed else f"nothing is new, so {output} stays as it is")


def _tell_of_examples(written: dict[str, Any], output: str, is_split: bool) -> None:
    of_all = f"of the {written['requests']:,} examples"
    if count := written["repeating_a_prefix"]:
        risk = "" if is_split else ", so a random split would leak; see --whole-threads and --holdout"
        tell(f"{count:,} {of_all} start with another one{risk}")
    for name, what in (
        ("ending_on_a_call", "end on a tool call"),
        ("with_undefined_tools", "call an undefined tool"),
    ):
        if written[name]:
            tell(
                f"{written[name]:,} {of_all} {what}, against Mistral's rules; --whole-threads leaves them out"
            )
    tell(f"wrote {output}")
    if written["validation_file"]:
        tell(f"wrote {written['validation_file']}, with {written['held_out']:,} {of_all}")
        if written["held_out"] in (0, written["requests"]):
            tell("one of the two files is empty: there are few threads, or they all open alike")


def prune(
    folder: Annotated[str, Argument(metavar="EXPORT", help="The folder of a Parquet export.")],
    where: Annotated[
        list[str] | None,
        Option(metavar="SQL", help="Take out the records that meet this condition. Repeat for 'and'."),
    ] = None,
    until: Annotated[
        str | None,
        Option(metavar="DATE", help="Take out API calls up to and including this date, or 90d: 90 days ago."),
    ] = None,
    rejects: Annotated[
        bool, Option("--rejects", help="Blank the text of all rejected lines, and keep their count.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say how many would go.")] = False,
) -> None:
    """Take records out of an export for good, with their rows in every table.

    \b
    Examples:
      jsonl-analytics prune warehouse --until 90d
      jsonl-analytics prune warehouse --where "metadata.customer = 'acme'" --rejects --dry-run
    """
    with Work():
        pruned = ja.prune(folder, where=where or (), until=until, rejects=rejects, dry_run=dry_run)
    if where or until:
        for format, gone, left in pruned.records.iter_rows():
            records = _counted(gone + left, f"{format} record")
            emit(f"{'would prune' if dry_run else 'pruned'} {gone:,} of {records}\n")
    if rejects:
        lines = _counted(pruned.rejects, "rejected line")
        emit(f"{'would blank' if dry_run else 'blanked'} {lines}\n")
    for note in pruned.notes:
        tell(note)
    tell(f"wrote {folder}" if pruned.changed else f"{folder} stays as it is")


_MOST_PRINTED = 1000


def sql(
    words: Annotated[
        list[str],
        Argument(metavar="[QUERY] PATH...", help="A query in Polars' SQL, and the logs or exports."),
    ],
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write a .csv, .jsonl or .parquet file.",
            rich_help_panel=options.OUTPUT,
        ),
    ] = None,
    json: options.Json = False,
    schema: options.Schema = None,
    format: options.Format = None,
    cluster: options.Cluster = None,
    **declared: Any,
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
    for_reading, for_sql = options.split(declared)
    with Work(
        schema=schema,
        format=format,
        executor=cluster,
        tables=(),
        for_query=query,
        **for_reading,
    ) as work:
        datasets = work.read(paths)
        work.note(datasets)
        limit = None if json or output or not query else _MOST_PRINTED + 1
        rows = ja.sql(query, *datasets, limit=limit, output=output, **for_sql)
    if (declared["where"] or declared["select"]) and _counts_unselected_tokens(query or ""):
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


def schema(
    paths: Annotated[
        list[str] | None,
        Argument(metavar="[PATH...]", help="Files, folders or archives; - is standard input."),
    ] = None,
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the schema to this file.",
            rich_help_panel=options.OUTPUT,
        ),
    ] = None,
    format: Annotated[
        str | None,
        Option(
            metavar="NAME", help="Print the schema of a built-in format instead.", rich_help_panel=READING
        ),
    ] = None,
    cluster: options.Cluster = None,
) -> None:
    """Work out a JSON Schema from all the records, to tighten and then pass as --schema.

    \b
    Examples:
      jsonl-analytics schema results.jsonl -o schema.json
      jsonl-analytics schema --format mistral
    """
    paths = paths or []
    refuse_a_terminal_as_input(paths)
    with tempfile.TemporaryDirectory(prefix="jsonl-analytics-") as folder:
        file = Path(folder, "schema.json")
        ja.infer_schema(*paths, format=format, output=output or file, executor=cluster, processes=True)
        if output:
            tell(f"wrote {output}")
        else:
            emit(file.read_text("utf-8"))
