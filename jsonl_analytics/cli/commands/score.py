"""The `score` command."""

from typing import Annotated

from typer import Argument, Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options
from jsonl_analytics.cli.work import Work


def score(
    gold: Annotated[str, Argument(metavar="GOLD", help="The labelled Lean problems.")],
    verdicts: Annotated[
        list[str],
        Argument(metavar="VERDICTS...", help="Judges' answers: JSON Lines, CSV or a batch job's output."),
    ],
    output: options.Output = None,
    json: options.Json = False,
    full: options.Full = False,
    single_label: options.SingleLabel = False,
    answered_only: Annotated[
        bool, Option("--answered-only", help="Score each judge on the problems that it has an answer for.")
    ] = False,
    where: options.Where = None,
    join: options.Join = None,
    no_text: options.NoText = False,
    cluster: options.Cluster = None,
) -> None:
    """Score judges' answers against Lean error labels.

    \b
    Examples:
      jsonl-analytics score gold.jsonl judge.jsonl
      jsonl-analytics score gold.jsonl judge.jsonl --where "source = 'ProofNet'"
      jsonl-analytics score gold.jsonl batch-output.jsonl --answered-only
      jsonl-analytics score gold.jsonl answers/ -o judges.html
    """
    ja.check_options(output=output)
    with Work(text=not no_text, executor=cluster, tables=["messages", "tool_calls"]) as work:
        labels = work.read_one([gold], "lean")
        result = ja.lean.score_report(
            labels,
            work.read_judges(verdicts),
            text=not no_text,
            where=where or (),
            join=join,
            single_label=single_label,
            answered_only=answered_only,
        )
        work.deliver(result, output, json, full)
