"""The commands and their options. `ja` imports Polars only on first use, so `--help` is quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options
from jsonl_analytics.cli.streams import emit, tell
from jsonl_analytics.cli.work import Work, print_counts

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


class Target(StrEnum):
    PARQUET = "parquet"
    CSV = "csv"
    FINETUNE = "finetune"


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jsonl-analytics {ja.__version__}")
        raise typer.Exit


@app.callback()
def program(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Validate, measure and export LM Challenge logs, Lean error labels and Mistral extracts.

    \b
    Examples:
      jsonl-analytics report run.jsonl.gz
      jsonl-analytics compare old.jsonl new.jsonl -o comparison.html
      jsonl-analytics export logs/ -o warehouse

    Exit codes: 0 success, 1 a failed check, 2 misuse or unreadable input.
    """


@app.command()
def report(
    paths: options.Paths,
    output: options.Output = None,
    json: options.Json = False,
    by: Annotated[
        list[str] | None,
        Option(
            "--by",
            metavar="KEY",
            help="Add a table by user, length, source, day or any column. Repeat to cross keys.",
        ),
    ] = None,
    select: options.Select = None,
    completion_choices: Annotated[
        int | None, Option(metavar="N", min=1, help="How many completions a user is taken to see, if not 2.")
    ] = None,
    merge: options.Merge = False,
    prices: options.Prices = None,
    drop_repeats: options.DropRepeats = False,
    no_text: options.NoText = False,
    format: options.Format = None,
    cluster: options.Cluster = None,
) -> None:
    """Print the metrics of some logs. Bad rows are counted and left out.

    \b
    Examples:
      jsonl-analytics report run.jsonl.gz --by user
      jsonl-analytics report logs/ -o report.html
      jsonl-analytics report extract.zip --prices prices.csv --json
    """
    ja.check_options(output=output)
    keys = [key.strip() for key in ",".join(by).split(",")] if by else None
    if completion_choices == 2:
        completion_choices = None  # The default, which any format takes.
    tables = ["completions"] if completion_choices else []
    with Work(
        format=format,
        merge=merge,
        select=select or (),
        drop_repeats=drop_repeats,
        executor=cluster,
        tables=tables,
    ) as work:
        datasets = work.read(paths)
        if json or output:
            work.note(datasets)
        work.deliver(
            ja.report(
                *datasets, by=keys, prices=prices, text=not no_text, completion_choices=completion_choices
            ),
            output,
            json,
        )


@app.command()
def validate(
    paths: options.Paths,
    json: options.Json = False,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    allow: options.Allow = None,
    max_rejected: Annotated[
        str | None, Option(metavar="N|P%", help="Pass with up to this many rejected records.")
    ] = None,
    rejects: Annotated[
        Path | None, Option(metavar="FILE", help="Write the rejected lines here, byte for byte.")
    ] = None,
    merge: options.Merge = False,
    format: options.Format = None,
    cluster: options.Cluster = None,
) -> None:
    """Check every record, and exit 1 on any error.

    \b
    Examples:
      jsonl-analytics validate run.jsonl
      jsonl-analytics validate logs/ --max-rejected 0.1% --rejects bad.jsonl
      jsonl-analytics validate extract.zip --strict --allow repeated_request
    """
    ja.check_options(max_rejected=max_rejected, allow=allow or ())
    with Work(format=format, merge=merge, executor=cluster, tables=["rejects"] if rejects else []) as work:
        datasets = work.read(paths)
        if json:
            work.note(datasets)
        result = ja.validate(
            *datasets, strict=strict, max_rejected=max_rejected, allow=allow or (), rejects=rejects
        )
        passed = work.deliver(result, None, json)
    raise typer.Exit(0 if passed else 1)


@app.command()
def export(
    paths: options.Paths,
    output: Annotated[
        Path, Option("--output", "-o", metavar="TARGET", help="A folder; for finetune, a file.")
    ],
    to: Annotated[Target, Option(metavar="parquet|csv|finetune", help="What to write.")] = Target.PARQUET,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export.")] = False,
    no_text: options.NoText = False,
    select: options.Select = None,
    merge: options.Merge = False,
    prices: options.Prices = None,
    drop_repeats: options.DropRepeats = False,
    model: Annotated[
        list[str] | None, Option(metavar="NAME", help="finetune: only this model. May be repeated.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="DATE", help="finetune: only from this UTC date or time.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="DATE", help="finetune: only up to and including this one.")
    ] = None,
    format: options.Format = None,
    cluster: options.Cluster = None,
) -> None:
    """Write Parquet for BI tools, CSV for Excel, or fine-tuning data.

    \b
    Examples:
      jsonl-analytics export logs/ -o warehouse
      jsonl-analytics export run.jsonl -o shared --to csv --no-text
      jsonl-analytics export extract.zip -o train.jsonl --to finetune --since 2026-03-01
    """
    reading = {"format": format, "merge": merge, "select": select or (), "drop_repeats": drop_repeats}
    if to is Target.FINETUNE:
        if no_text or prices:
            raise ja.UsageError("--no-text and --prices do not go with --to finetune")
        with Work(**reading, executor=cluster, tables=["bodies"]) as work:
            logs = work.read_one(paths, "mistral")
            written = ja.mistral.write_finetune(
                logs, output, model=model or (), since=since, until=until, overwrite=overwrite
            )
    elif model or since or until:
        raise ja.UsageError("--model, --since and --until go only with --to finetune")
    else:
        ja.check_options(folder=output, overwrite=overwrite)
        with Work(**reading, executor=cluster) as work:
            datasets = work.read(paths)
            work.note(datasets, for_export=True)
            written = ja.export(
                *datasets, folder=output, to=to.value, overwrite=overwrite, text=not no_text, prices=prices
            )
    print_counts(written)
    tell(f"wrote {output}")


@app.command()
def compare(
    baseline: Annotated[str, Argument(metavar="BASELINE", help="The LM Challenge log to beat.")],
    candidate: Annotated[str, Argument(metavar="CANDIDATE", help="A log of the same text.")],
    output: options.Output = None,
    json: options.Json = False,
    fail_if_worse: Annotated[
        list[str] | None,
        Option(
            metavar="METRIC[:TOLERANCE]",
            help="Exit 1 if this is significantly worse, beyond any tolerance, or untestable. Repeatable.",
        ),
    ] = None,
    allow: options.Allow = None,
    select: options.Select = None,
    common: options.Common = False,
    merge: options.Merge = False,
    no_text: options.NoText = False,
    cluster: options.Cluster = None,
) -> None:
    """Test, token by token, whether one run is better than another.

    \b
    Examples:
      jsonl-analytics compare old.jsonl new.jsonl
      jsonl-analytics compare old.jsonl new.jsonl --select '$alpha' --fail-if-worse mrr
      jsonl-analytics compare old.jsonl new.jsonl --fail-if-worse entropy:0.01
    """
    guarded, allow = fail_if_worse or [], allow or []
    ja.check_options(output=output, fail_if_worse=guarded, allow=allow)
    with Work(merge=merge, select=select or (), executor=cluster, tables=()) as work:
        old, new = _read_each(work, [baseline, candidate])
        result = ja.lmchallenge.compare_report(
            old, new, common=common, text=not no_text, fail_if_worse=guarded, allow=allow
        )
        passed = work.deliver(result, output, json)
    raise typer.Exit(0 if passed else 1)


def _read_each(work: Work, paths: list[str]) -> "list[ja.Dataset]":
    if paths.count("-") > 1:
        raise ja.UsageError("standard input can give only one of the two logs")
    return [work.read_one([path], "lmchallenge") for path in paths]


@app.command()
def show(
    log: Annotated[str, Argument(metavar="LOG", help="An LM Challenge log.")],
    against: Annotated[str | None, Option(metavar="BASELINE", help="Mark the change from this run.")] = None,
    worst: Annotated[bool, Option("--worst", help="Put the worst messages first.")] = False,
    limit: Annotated[
        int, Option(metavar="N", min=0, help="Show at most this many messages; 0 shows all.")
    ] = 20,
    select: options.Select = None,
    common: options.Common = False,
    merge: options.Merge = False,
    cluster: options.Cluster = None,
) -> None:
    """Print messages, with each token coloured by its outcome.

    \b
    Examples:
      jsonl-analytics show run.jsonl --worst --limit 5
      jsonl-analytics show new.jsonl --against old.jsonl
    """
    with Work(merge=merge, select=select or (), executor=cluster, tables=()) as work:
        runs = _read_each(work, [log] if against is None else [log, against])
        baseline = None if against is None else runs[1]
        view = ja.lmchallenge.show(runs[0], against=baseline, worst=worst, limit=limit or None, common=common)
    emit(view.to_text(for_terminal=True))


@app.command()
def score(
    gold: Annotated[str, Argument(metavar="GOLD", help="The labelled Lean problems.")],
    verdicts: Annotated[list[str], Argument(metavar="VERDICTS...", help="Files of judges' answers.")],
    output: options.Output = None,
    json: options.Json = False,
    no_text: options.NoText = False,
    cluster: options.Cluster = None,
) -> None:
    """Score judges' answers against Lean error labels.

    \b
    Examples:
      jsonl-analytics score gold.jsonl judge.jsonl
      jsonl-analytics score gold.jsonl answers/ -o judges.html
    """
    ja.check_options(output=output)
    with Work(executor=cluster, tables=()) as work:
        labels, answers = (
            work.read_one([gold], "lean"),
            work.read_one(verdicts, "lean-verdicts", is_expected=True),
        )
        work.deliver(ja.lean.score_report(labels, answers, text=not no_text), output, json)
