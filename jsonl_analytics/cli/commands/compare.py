"""The `compare` command."""

from typing import Annotated

import typer
from typer import Argument, Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options
from jsonl_analytics.cli.work import Work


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
    where: options.Where = None,
    join: options.Join = None,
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
    with Work(
        merge=merge, where=where or (), join=join, select=select or (), executor=cluster, tables=()
    ) as work:
        old, new = work.read_each([baseline, candidate], "lmchallenge")
        result = ja.lmchallenge.compare_report(
            old, new, common=common, text=not no_text, fail_if_worse=guarded, allow=allow
        )
        passed = work.deliver(result, output, json)
    raise typer.Exit(0 if passed else 1)
