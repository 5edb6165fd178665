"""The `show` command."""

from typing import Annotated

from typer import Argument, Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options
from jsonl_analytics.cli.streams import emit
from jsonl_analytics.cli.work import Work


def show(
    log: Annotated[str, Argument(metavar="LOG", help="An LM Challenge log, or any records with --schema.")],
    against: Annotated[str | None, Option(metavar="BASELINE", help="Mark the change from this run.")] = None,
    worst: Annotated[bool, Option("--worst", help="Put the worst messages first.")] = False,
    limit: Annotated[
        int, Option(metavar="N", min=0, help="Show at most this many messages; 0 shows all.")
    ] = 20,
    where: options.Where = None,
    join: options.Join = None,
    select: options.Select = None,
    common: options.Common = False,
    merge: options.Merge = False,
    schema: options.Schema = None,
    cluster: options.Cluster = None,
) -> None:
    """Print messages, with each token coloured by its outcome, or records.

    \b
    Examples:
      jsonl-analytics show run.jsonl --worst --limit 5
      jsonl-analytics show new.jsonl --against old.jsonl
      jsonl-analytics show results.jsonl --schema infer --where "result.score < 0.2"
    """
    with Work(
        schema=schema,
        merge=merge,
        where=where or (),
        join=join,
        select=select or (),
        executor=cluster,
        tables=(),
    ) as work:
        runs = work.read_each([log] if against is None else [log, against], "lmchallenge")
        baseline = None if against is None else runs[1]
        if runs[0].format != "custom":
            view = ja.lmchallenge.show(
                runs[0], against=baseline, worst=worst, limit=limit or None, common=common
            )
        elif against or worst or common:
            raise ja.UsageError("--against, --common and --worst do not go with these records; use --where")
        else:
            view = ja.custom.show(runs[0], limit=limit or None)
    emit(view.to_text(for_terminal=True))
