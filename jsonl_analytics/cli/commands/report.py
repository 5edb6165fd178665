"""The `report` command."""

from typing import Annotated

from typer import Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options
from jsonl_analytics.cli.work import Work


def report(
    paths: options.Paths,
    output: options.Output = None,
    json: options.Json = False,
    full: options.Full = False,
    by: options.By = None,
    where: options.Where = None,
    join: options.Join = None,
    select: options.Select = None,
    completion_choices: Annotated[
        int | None, Option(metavar="N", min=1, help="How many completions a user is taken to see, if not 2.")
    ] = None,
    merge: options.Merge = False,
    prices: options.Prices = None,
    drop_repeats: options.DropRepeats = False,
    no_text: options.NoText = False,
    since: options.Since = None,
    until: options.Until = None,
    model: options.Model = None,
    tz: options.Zone = None,
    schema: options.Schema = None,
    format: options.Format = None,
    cluster: options.Cluster = None,
) -> None:
    """Print the metrics of some logs. Bad rows are counted and left out.

    \b
    Examples:
      jsonl-analytics report run.jsonl.gz --by user
      jsonl-analytics report run.jsonl --where "target_length > 4" --join people.csv --by locale
      jsonl-analytics report results.jsonl --schema infer --by model
      jsonl-analytics report logs/ -o report.html
      jsonl-analytics report extract.zip --prices prices.csv --json
    """
    ja.check_options(output=output)
    keys = options.keys_of(by)
    if completion_choices == 2:
        completion_choices = None  # The default, which any format takes.
    tables = ["completions"] if completion_choices else []
    with Work(
        text=not no_text,
        since=since,
        until=until,
        model=model or (),
        tz=tz,
        schema=schema,
        format=format,
        merge=merge,
        where=where or (),
        join=join,
        select=select or (),
        drop_repeats=drop_repeats,
        executor=cluster,
        tables=tables,
    ) as work:
        datasets = work.read(paths)
        if json or output:
            work.note(datasets)
        work.deliver(
            ja.report(
                *datasets, by=keys, prices=prices, text=not no_text, completion_choices=completion_choices
            ),
            output,
            json,
            full,
        )
