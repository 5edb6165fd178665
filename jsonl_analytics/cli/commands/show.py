"""The `show` command."""

from typing import Annotated

from typer import Argument, Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options
from jsonl_analytics.cli.streams import emit
from jsonl_analytics.cli.work import Work

_TRAFFIC = ("mistral", "batch")


def show(
    log: Annotated[
        str, Argument(metavar="LOG", help="An LM Challenge log, Lean labels, API traffic, or any records.")
    ],
    verdicts: Annotated[
        list[str] | None, Argument(metavar="[VERDICTS]...", help="With Lean labels: judges' answers.")
    ] = None,
    against: Annotated[str | None, Option(metavar="BASELINE", help="Mark the change from this run.")] = None,
    worst: Annotated[
        bool, Option("--worst", help="First the worst messages, most disputed labels or costliest threads.")
    ] = False,
    limit: Annotated[int, Option(metavar="N", min=0, help="Show at most this many; 0 shows all.")] = 20,
    challenge: Annotated[
        str | None, Option(metavar="NAME", help="In a mixed log: entropy, completion or reranking.")
    ] = None,
    single_label: options.SingleLabel = False,
    where: options.Where = None,
    join: options.Join = None,
    select: options.Select = None,
    common: options.Common = False,
    merge: options.Merge = False,
    prices: options.Prices = None,
    drop_repeats: options.DropRepeats = False,
    since: options.Since = None,
    until: options.Until = None,
    model: options.Model = None,
    tz: options.Zone = None,
    schema: options.Schema = None,
    format: options.Format = None,
    cluster: options.Cluster = None,
) -> None:
    """Print messages with each token coloured by its outcome, Lean problems, API threads, or records.

    \b
    Examples:
      jsonl-analytics show run.jsonl --worst --limit 5
      jsonl-analytics show new.jsonl --against old.jsonl
      jsonl-analytics show gold.jsonl answers/ --worst --limit 5
      jsonl-analytics show extract.zip --worst --prices prices.csv --limit 3
      jsonl-analytics show results.jsonl --schema infer --where "result.score < 0.2"
    """
    with Work(
        since=since,
        until=until,
        model=model or (),
        tz=tz,
        schema=schema,
        merge=merge,
        where=where or (),
        join=join,
        select=select or (),
        executor=cluster,
        format=format,
        drop_repeats=drop_repeats,
        tables=["messages", "tool_calls"],
    ) as work:
        if verdicts:
            # A condition may be for the problems or for the judges, so it waits until both are read.
            run = work.read_one([log], "lean", where=(), join=None)
            if run.format != "lean":
                raise ja.UsageError("show takes one log, or Lean labels and then judges' answers")
            options.refuse(run, against=against, common=common, prices=prices, challenge=challenge)
            judges = work.read_judges(verdicts, where=(), join=None)
            view = ja.lean.show(
                run,
                judges,
                worst=worst,
                limit=limit or None,
                where=where or (),
                join=join,
                single_label=single_label,
            )
            work.finish()
            emit(view.to_text(for_terminal=True))
            return

        run, others = work.read_rivals(log, [against] if against else [], "lmchallenge", *_TRAFFIC, "lean")
        if single_label:
            raise ja.UsageError("--single-label is for judges' answers; give them after the Lean labels")
        if run.format == "lean":
            options.refuse(run, against=against, common=common, prices=prices, challenge=challenge)
            view = ja.lean.show(run, worst=worst, limit=limit or None)
        elif run.format in _TRAFFIC:
            options.refuse(run, against=against, common=common, challenge=challenge)
            view = ja.mistral.show(run, worst=worst, limit=limit or None, prices=prices)
        elif run.format == "custom":
            options.refuse(
                run, against=against, common=common, challenge=challenge, worst=worst, prices=prices
            )
            view = ja.custom.show(run, limit=limit or None)
        else:
            options.refuse(run, prices=prices)
            baseline = others[0] if others else None
            view = ja.lmchallenge.show(
                run, against=baseline, worst=worst, limit=limit or None, common=common, challenge=challenge
            )
    emit(view.to_text(for_terminal=True))
