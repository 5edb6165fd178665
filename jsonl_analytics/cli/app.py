"""The program and its commands. `ja` imports Polars late, so `--help` is quick."""

from collections.abc import Callable
from typing import Annotated

import typer
from typer import Option

import jsonl_analytics as ja
from jsonl_analytics.cli import data, reports
from jsonl_analytics.cli.options import GroupedCommand, with_declared_options


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jsonl-analytics {ja.__version__}")
        raise typer.Exit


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


def build_app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(program)
    commands: list[Callable[..., None]] = [
        reports.report,
        reports.validate,
        data.export,
        data.prune,
        reports.compare,
        reports.show,
        reports.score,
        data.sql,
        data.schema,
    ]
    for command in commands:
        summary = (command.__doc__ or "").splitlines()[0]  # Typer would cut it to one line.
        app.command(cls=GroupedCommand, short_help=summary)(with_declared_options(command))
    return app
