"""The commands and their options. Nothing heavy is imported here, so that `--help` is quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from jsonl_analytics.errors import UsageError
from jsonl_analytics.version import __version__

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


Paths = Annotated[
    list[str],
    Argument(metavar="PATH...", help="Files, folders, globs, archives or exports; - is standard input."),
]
Output = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="Write an .html, .md or .json report.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Format = Annotated[
    str | None,
    Option(
        "--format", metavar="NAME", help="lmchallenge, lean, lean-verdicts or mistral. Detected by default."
    ),
]
Merge = Annotated[bool, Option("--merge", help="Pool LM Challenge files, as shards of one run.")]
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


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jsonl-analytics {__version__}")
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
    paths: Paths,
    output: Output = None,
    json: Json = False,
    by: Annotated[
        list[str] | None,
        Option(
            "--by",
            metavar="KEY",
            help="Add a table by user, length, source, day or any column. Repeat to cross keys.",
        ),
    ] = None,
    select: Select = None,
    completion_choices: Annotated[
        int, Option(metavar="N", min=1, help="How many completions a user is taken to see.")
    ] = 2,
    merge: Merge = False,
    prices: Prices = None,
    drop_repeats: DropRepeats = False,
    no_text: NoText = False,
    format: Format = None,
    cluster: Cluster = None,
) -> None:
    """Print the metrics of some logs. Bad rows are counted and left out.

    \b
    Examples:
      jsonl-analytics report run.jsonl.gz --by user
      jsonl-analytics report logs/ -o report.html
      jsonl-analytics report extract.zip --prices prices.csv --json
    """
    from jsonl_analytics.cli import actions

    request = actions.Request(paths, format, merge, select or (), drop_repeats, cluster)
    actions.report(request, output, json, by or (), prices, not no_text, completion_choices)


@app.command()
def validate(
    paths: Paths,
    json: Json = False,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    allow: Allow = None,
    max_rejected: Annotated[
        str | None, Option(metavar="N|P%", help="Pass with up to this many rejected records.")
    ] = None,
    rejects: Annotated[
        Path | None, Option(metavar="FILE", help="Write the rejected lines here, byte for byte.")
    ] = None,
    merge: Merge = False,
    format: Format = None,
    cluster: Cluster = None,
) -> None:
    """Check every record, and exit 1 on any error.

    \b
    Examples:
      jsonl-analytics validate run.jsonl
      jsonl-analytics validate logs/ --max-rejected 0.1% --rejects bad.jsonl
      jsonl-analytics validate extract.zip --strict --allow repeated_request
    """
    from jsonl_analytics.cli import actions

    if not actions.validate(
        actions.Request(paths, format, merge, executor=cluster),
        json,
        strict,
        max_rejected,
        allow or (),
        rejects,
    ):
        raise typer.Exit(1)


@app.command()
def export(
    paths: Paths,
    output: Annotated[
        Path, Option("--output", "-o", metavar="TARGET", help="A folder; for finetune, a file.")
    ],
    to: Annotated[Target, Option(metavar="parquet|csv|finetune", help="What to write.")] = Target.PARQUET,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export.")] = False,
    no_text: NoText = False,
    select: Select = None,
    merge: Merge = False,
    prices: Prices = None,
    drop_repeats: DropRepeats = False,
    model: Annotated[
        list[str] | None, Option(metavar="NAME", help="finetune: only this model. May be repeated.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="DATE", help="finetune: only from this UTC date or time.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="DATE", help="finetune: only up to and including this one.")
    ] = None,
    format: Format = None,
    cluster: Cluster = None,
) -> None:
    """Write Parquet for BI tools, CSV for Excel, or fine-tuning data.

    \b
    Examples:
      jsonl-analytics export logs/ -o warehouse
      jsonl-analytics export run.jsonl -o shared --to csv --no-text
      jsonl-analytics export extract.zip -o train.jsonl --to finetune --since 2026-03-01
    """
    from jsonl_analytics.cli import actions

    request = actions.Request(paths, format, merge, select or (), drop_repeats, cluster)
    if to is Target.FINETUNE:
        if no_text or prices:
            raise UsageError("--no-text and --prices do not go with --to finetune")
        actions.export_finetune(request, output, overwrite, model or (), since, until)
    elif model or since or until:
        raise UsageError("--model, --since and --until go only with --to finetune")
    else:
        actions.export(request, output, to.value, overwrite, not no_text, prices)


@app.command()
def compare(
    baseline: Annotated[str, Argument(metavar="BASELINE", help="The LM Challenge log to beat.")],
    candidate: Annotated[str, Argument(metavar="CANDIDATE", help="A log of the same text.")],
    output: Output = None,
    json: Json = False,
    fail_if_worse: Annotated[
        list[str] | None,
        Option(
            metavar="METRIC[:TOLERANCE]",
            help="Exit 1 if this is significantly worse, beyond any tolerance, or untestable. Repeatable.",
        ),
    ] = None,
    allow: Allow = None,
    select: Select = None,
    common: Common = False,
    merge: Merge = False,
    no_text: NoText = False,
    cluster: Cluster = None,
) -> None:
    """Test, token by token, whether one run is better than another.

    \b
    Examples:
      jsonl-analytics compare old.jsonl new.jsonl
      jsonl-analytics compare old.jsonl new.jsonl --select '$alpha' --fail-if-worse mrr
      jsonl-analytics compare old.jsonl new.jsonl --fail-if-worse entropy:0.01
    """
    from jsonl_analytics.cli import actions

    request = actions.Request([baseline, candidate], merge=merge, select=select or (), executor=cluster)
    if not actions.compare(request, output, json, common, not no_text, fail_if_worse or (), allow or ()):
        raise typer.Exit(1)


@app.command()
def show(
    log: Annotated[str, Argument(metavar="LOG", help="An LM Challenge log.")],
    against: Annotated[str | None, Option(metavar="BASELINE", help="Mark the change from this run.")] = None,
    worst: Annotated[bool, Option("--worst", help="Put the worst messages first.")] = False,
    limit: Annotated[
        int, Option(metavar="N", min=0, help="Show at most this many messages; 0 shows all.")
    ] = 20,
    select: Select = None,
    common: Common = False,
    merge: Merge = False,
    cluster: Cluster = None,
) -> None:
    """Print messages, with each token coloured by its outcome.

    \b
    Examples:
      jsonl-analytics show run.jsonl --worst --limit 5
      jsonl-analytics show new.jsonl --against old.jsonl
    """
    from jsonl_analytics.cli import actions

    paths = [log] if against is None else [log, against]
    actions.show(
        actions.Request(paths, merge=merge, select=select or (), executor=cluster), worst, limit, common
    )


@app.command()
def score(
    gold: Annotated[str, Argument(metavar="GOLD", help="The labelled Lean problems.")],
    verdicts: Annotated[list[str], Argument(metavar="VERDICTS...", help="Files of judges' answers.")],
    output: Output = None,
    json: Json = False,
    no_text: NoText = False,
    cluster: Cluster = None,
) -> None:
    """Score judges' answers against Lean error labels.

    \b
    Examples:
      jsonl-analytics score gold.jsonl judge.jsonl
      jsonl-analytics score gold.jsonl answers/ -o judges.html
    """
    from jsonl_analytics.cli import actions

    labels, answers = actions.Request([gold], executor=cluster), actions.Request(verdicts, executor=cluster)
    actions.score(labels, answers, output, json, not no_text)
