"""The `export` command."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options
from jsonl_analytics.cli.printing import print_counts
from jsonl_analytics.cli.streams import emit, printable, tell
from jsonl_analytics.cli.work import Work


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
        Path, Option("--output", "-o", metavar="TARGET", help="A folder; for jsonl and finetune, a file.")
    ],
    to: Annotated[
        Target, Option(metavar="parquet|csv|jsonl|finetune", help="What to write.")
    ] = Target.PARQUET,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export.")] = False,
    append: Annotated[
        bool, Option("--append", help="Add what is new to a Parquet export, under its stored settings.")
    ] = False,
    no_text: options.NoText = False,
    where: options.Where = None,
    join: options.Join = None,
    select: options.Select = None,
    keep: Annotated[
        Keep, Option(metavar="all|message|token", help="jsonl: which rows of an LM Challenge log to write.")
    ] = Keep.ALL,
    merge: options.Merge = False,
    prices: options.Prices = None,
    drop_repeats: options.DropRepeats = False,
    since: options.Since = None,
    until: options.Until = None,
    model: options.Model = None,
    tz: options.Zone = None,
    whole_threads: Annotated[
        bool, Option("--whole-threads", help="finetune: write one example a thread, not one a call.")
    ] = False,
    holdout: Annotated[
        str | None,
        Option(metavar="P%", help="finetune: put this share of the threads in NAME.validation.jsonl."),
    ] = None,
    schema: options.Schema = None,
    format: options.Format = None,
    cluster: options.Cluster = None,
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
    if (no_text or prices) and to in (Target.JSONL, Target.FINETUNE):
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
        merge=merge,
        where=where or (),
        join=join,
        select=select or (),
        drop_repeats=drop_repeats,
        tz=tz,
        executor=cluster,
    )
    calls: dict[str, Any] = {"since": since, "until": until, "model": model or ()}
    if append:
        with work_on(prices=prices, **calls) as work:
            appended = work.append(paths, output)
        _tell_of_logs(appended, output)
        raise typer.Exit(1 if "failed" in appended.logs["outcome"] else 0)
    if to is Target.FINETUNE:
        ja.check_options(since=since, until=until, holdout=holdout)
        with work_on(tables=["bodies"]) as work:
            logs = work.read_one(paths, "mistral", "batch")
            counts = ja.mistral.write_finetune(
                logs, output, **calls, whole_threads=whole_threads, holdout=holdout, overwrite=overwrite
            )
        print_counts(counts.select("outcome", "reason", "requests"))
        _tell_of_examples(counts.row(0, named=True), output, is_split=bool(holdout))
        return
    if to is Target.JSONL:
        ja.check_options(copy=output, overwrite=overwrite)
        with work_on(tables=(), source_text=True, **calls) as work:
            written = work.read_only(paths).write_jsonl(output, keep=keep.value, overwrite=overwrite)
    else:
        ja.check_options(folder=output, overwrite=overwrite)
        with work_on(**calls) as work:
            datasets = work.read(paths)
            work.note(datasets, for_export=True)
            written = ja.export(
                *datasets, folder=output, to=to.value, overwrite=overwrite, text=not no_text, prices=prices
            )
    print_counts(written)
    tell(f"wrote {output}")
    if to is Target.PARQUET and ".jsonl" in output.suffixes:
        tell(f"{output} is a folder of Parquet; --to jsonl writes a copy of the log")


def _tell_of_logs(appended: "ja.Appended", output: Path) -> None:
    for file, outcome, records, rejected, detail in appended.logs.iter_rows():
        counts = f"{records:,} record{'' if records == 1 else 's'}"
        counts += f", {rejected:,} of them rejected" if rejected else ""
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


def _tell_of_examples(written: dict[str, Any], output: Path, is_split: bool) -> None:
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
