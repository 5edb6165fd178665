"""The `validate` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options
from jsonl_analytics.cli.work import Work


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
    schema: options.Schema = None,
    format: options.Format = None,
    cluster: options.Cluster = None,
) -> None:
    """Check every record, and exit 1 on any error.

    \b
    Examples:
      jsonl-analytics validate run.jsonl
      jsonl-analytics validate results.jsonl --schema schema.json
      jsonl-analytics validate logs/ --max-rejected 0.1% --rejects bad.jsonl
      jsonl-analytics validate extract.zip --strict --allow repeated_request
    """
    ja.check_options(max_rejected=max_rejected, allow=allow or ())
    with Work(
        only_issues=True,
        schema=schema,
        format=format,
        merge=merge,
        executor=cluster,
        tables=["rejects"] if rejects else [],
    ) as work:
        datasets = work.read(paths)
        if json:
            work.note(datasets)
        result = ja.validate(
            *datasets, strict=strict, max_rejected=max_rejected, allow=allow or (), rejects=rejects
        )
        passed = work.deliver(result, None, json)
    raise typer.Exit(0 if passed else 1)
