"""The `compare` command."""

from typing import Annotated

import typer
from typer import Argument, Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options
from jsonl_analytics.cli.work import Work


def compare(
    baseline: Annotated[str, Argument(metavar="BASELINE", help="The run to beat.")],
    candidate: Annotated[str, Argument(metavar="CANDIDATE", help="A run on the same text or items.")],
    output: options.Output = None,
    json: options.Json = False,
    fail_if_worse: Annotated[
        list[str] | None,
        Option(
            metavar="METRIC[:TOLERANCE]",
            help="Exit 1 if this is significantly worse, beyond any tolerance, or untestable. Repeatable.",
        ),
    ] = None,
    schema: options.Schema = None,
    on: Annotated[
        list[str] | None, Option(metavar="KEY", help="With a schema: pair rows by this key. May be repeated.")
    ] = None,
    lower_is_better: Annotated[
        list[str] | None, Option(metavar="KEY", help="With --on: a loss, a cost or a time. May be repeated.")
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
    """Test, token by token or row by row, whether one run is better than another.

    \b
    Examples:
      jsonl-analytics compare old.jsonl new.jsonl
      jsonl-analytics compare old.jsonl new.jsonl --select '$alpha' --fail-if-worse mrr
      jsonl-analytics compare old.jsonl new.jsonl --fail-if-worse entropy:0.01
      jsonl-analytics compare old.jsonl new.jsonl --schema infer --on id --fail-if-worse score
    """
    guarded, allow = fail_if_worse or [], allow or []
    if (schema or lower_is_better) and not on:
        raise ja.UsageError("name the key that pairs the rows, such as --on id")
    if allow and on:
        raise ja.UsageError("--allow is for LM Challenge logs; no warning fails a comparison with --on")
    ja.check_options(output=output, fail_if_worse=() if on else guarded, allow=allow)
    with Work(
        text=not no_text,
        schema=schema,
        merge=merge,
        where=where or (),
        join=join,
        select=select or (),
        executor=cluster,
        tables=(),
    ) as work:
        old, new = work.read_each([baseline, candidate], "custom" if on else "lmchallenge")
        if on or old.format == "custom":
            result = ja.custom.compare_report(
                old,
                new,
                on or (),
                lower_is_better=lower_is_better or (),
                common=common,
                text=not no_text,
                fail_if_worse=guarded,
            )
        else:
            result = ja.lmchallenge.compare_report(
                old, new, common=common, text=not no_text, fail_if_worse=guarded, allow=allow
            )
        passed = work.deliver(result, output, json)
    raise typer.Exit(0 if passed else 1)
