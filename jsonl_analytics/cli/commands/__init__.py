"""The program, with a module for each command. `ja` imports Polars late, so `--help` is quick."""

from typing import Annotated

import typer
from typer import Option

import jsonl_analytics as ja
from jsonl_analytics.cli.commands import compare, export, report, schema, score, show, sql, validate
from jsonl_analytics.cli.help_groups import GroupedCommand

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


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
    """Validate, measure and export LM Challenge logs, Lean labels, Mistral extracts and any JSON Lines.

    \b
    Examples:
      jsonl-analytics report run.jsonl.gz
      jsonl-analytics compare old.jsonl new.jsonl -o comparison.html
      jsonl-analytics export logs/ -o warehouse

    Exit codes: 0 success, 1 a failed check, 2 misuse or unreadable input.
    """


app.command(cls=GroupedCommand)(report.report)
app.command(cls=GroupedCommand)(validate.validate)
app.command(cls=GroupedCommand)(export.export)
app.command(cls=GroupedCommand)(compare.compare)
app.command(cls=GroupedCommand)(show.show)
app.command(cls=GroupedCommand)(score.score)
app.command(cls=GroupedCommand)(sql.sql)
app.command(cls=GroupedCommand)(schema.schema)
