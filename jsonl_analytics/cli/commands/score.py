"""The `score` command."""

from typing import Annotated

from typer import Argument

import jsonl_analytics as ja
from jsonl_analytics.cli import options
from jsonl_analytics.cli.work import Work


def score(
    gold: Annotated[str, Argument(metavar="GOLD", help="The labelled Lean problems.")],
    verdicts: Annotated[list[str], Argument(metavar="VERDICTS...", help="Files of judges' answers.")],
    output: options.Output = None,
    json: options.Json = False,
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
      jsonl-analytics score gold.jsonl answers/ -o judges.html
    """
    ja.check_options(output=output)
    with Work(text=not no_text, executor=cluster, tables=()) as work:
        labels, answers = (
            work.read_one([gold], "lean"),
            work.read_one(verdicts, "lean-verdicts", expect="lean-verdicts"),
        )
        work.deliver(
            ja.lean.score_report(labels, answers, text=not no_text, where=where or (), join=join),
            output,
            json,
        )
