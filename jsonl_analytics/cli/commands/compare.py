"""The `compare` command."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options
from jsonl_analytics.cli.work import Work


def compare(
    baseline: Annotated[str, Argument(metavar="BASELINE", help="The run to beat.")],
    candidates: Annotated[
        list[str] | None,
        Argument(metavar="CANDIDATE...", help="Runs on the same text or items: files, folders or globs."),
    ] = None,
    output: options.Output = None,
    json: options.Json = False,
    full: options.Full = False,
    fail_if_worse: Annotated[
        list[str] | None,
        Option(
            metavar="METRIC[:TOLERANCE]",
            help="Exit 1 if this is significantly worse, beyond any tolerance, or untestable. Repeatable.",
        ),
    ] = None,
    by: options.By = None,
    runs: Annotated[
        str | None,
        Option(metavar="KEY=BASELINE", help="Split the input into runs by this key, and name the baseline."),
    ] = None,
    rank_by: Annotated[str | None, Option(metavar="METRIC", help="The metric that ranks the runs.")] = None,
    schema: options.Schema = None,
    on: Annotated[
        list[str] | None, Option(metavar="KEY", help="With a schema: pair rows by this key. May be repeated.")
    ] = None,
    lower_is_better: Annotated[
        list[str] | None, Option(metavar="KEY", help="With --on: a loss, a cost or a time. May be repeated.")
    ] = None,
    higher_is_better: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="With --on: a key that only reads like a cost. May be repeated."),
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
    """Test whether runs are better than a baseline and rank them, or compare two sets of Lean labels.

    \b
    Examples:
      jsonl-analytics compare old.jsonl new.jsonl
      jsonl-analytics compare old.jsonl new.jsonl --select '$alpha' --fail-if-worse mrr
      jsonl-analytics compare old.jsonl new.jsonl --fail-if-worse entropy:0.01
      jsonl-analytics compare base.jsonl checkpoints/ -o leaderboard.tex
      jsonl-analytics compare results.jsonl --schema infer --on id --runs model=small --by task
      jsonl-analytics compare old.jsonl new.jsonl --schema infer --on id --fail-if-worse score
    """
    guarded, allow = fail_if_worse or [], allow or []
    if (schema or lower_is_better or higher_is_better) and not on:
        raise ja.UsageError("name the key that pairs the rows, such as --on id")
    if not candidates and not runs:
        raise ja.UsageError("give a candidate, or split one file into runs with --runs KEY=BASELINE")
    ja.check_options(
        output=output,
        fail_if_worse=() if on else guarded,
        allow=allow,
        runs=runs,
        rank_by=None if on else rank_by,
    )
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
        formats = ["custom"] if on else ["lmchallenge", "lean"]
        new: list[ja.Dataset]
        if runs:
            old, new = work.read_one([baseline, *(candidates or ())], *formats), []
        else:
            old, new = work.read_rivals(baseline, candidates or [], *formats)
        shared: dict[str, Any] = {
            "common": common,
            "text": not no_text,
            "fail_if_worse": guarded,
            "allow": allow,
            "by": options.keys_of(by),
            "runs": runs,
            "rank_by": rank_by,
        }
        if old.format == "lean-verdicts":
            raise ja.UsageError("judges are compared by their scores: run score GOLD VERDICTS...")
        if old.format == "lean":
            options.refuse(old, fail_if_worse=guarded, runs=runs, rank_by=rank_by, allow=allow)
            if len(candidates or ()) > 1:
                raise ja.UsageError("compare takes two sets of Lean labels at a time")
            result = ja.lean.agreement_report(old, new[0], by=options.keys_of(by), text=not no_text)
        elif on or old.format == "custom":
            result = ja.custom.compare_report(
                old,
                new,
                on or (),
                lower_is_better=lower_is_better or (),
                higher_is_better=higher_is_better or (),
                **shared,
            )
        else:
            result = ja.lmchallenge.compare_report(old, new, **shared)
        passed = work.deliver(result, output, json, full)
    raise typer.Exit(0 if passed else 1)
