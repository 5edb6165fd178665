"""The `schema` command."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options
from jsonl_analytics.cli.streams import emit, tell
from jsonl_analytics.cli.work import refuse_a_terminal_as_input


def schema(
    paths: Annotated[
        list[str] | None,
        Argument(metavar="[PATH...]", help="Files, folders or archives; - is standard input."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write it to this file.")
    ] = None,
    format: Annotated[
        str | None, Option(metavar="NAME", help="Print the schema of a built-in format instead.")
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
        file = output or Path(folder, "schema.json")
        ja.infer_schema(*paths, format=format, output=file, executor=cluster, processes=True)
        if output:
            tell(f"wrote {output}")
        else:
            emit(file.read_text("utf-8"))
