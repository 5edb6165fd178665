"""The commands that print a report or a view: `report`, `validate`, `compare`, `score` and `show`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jsonl_analytics as ja
from jsonl_analytics.cli import options
from jsonl_analytics.cli.printing import emit
from jsonl_analytics.cli.work import Work
from jsonl_analytics.formats import commands
from jsonl_analytics.formats.options import LM_CHALLENGE


def report(
    paths: options.Paths,
    output: options.Output = None,
    json: options.Json = False,
    full: options.Full = False,
    by: options.By = None,
    fail_if: Annotated[
        list[str] | None,
        Option(metavar="SQL", help="Exit 1 if this condition on the metrics holds, or cannot be judged."),
    ] = None,
    allow: options.Allow = None,
    no_text: options.NoText = False,
    schema: options.Schema = None,
    format: options.Format = None,
    cluster: options.Cluster = None,
    **declared: Any,
) -> None:
    """Print the metrics of some logs. Bad rows are counted and left out.

    \b
    Examples:
      jsonl-analytics report run.jsonl.gz --by user
      jsonl-analytics report run.jsonl --where "target_length > 4" --join people.csv --by locale
      jsonl-analytics report results.jsonl --schema infer --by model
      jsonl-analytics report logs/ -o report.html
      jsonl-analytics report extract.zip --prices prices.csv --json
      jsonl-analytics report warehouse --since 7d --by day --fail-if "cost > 50"
    """
    ja.check_options(output=output)
    keys = options.keys_of(by)
    for_reading, for_report = options.split(declared)
    with Work(
        text=not no_text,
        schema=schema,
        format=format,
        executor=cluster,
        tables=options.tables_for(for_report),
        **for_reading,
    ) as work:
        datasets = work.read(paths)
        if json or output:
            work.note(datasets)
        result = ja.report(
            *datasets, by=keys, text=not no_text, fail_if=fail_if or (), allow=allow or (), **for_report
        )
        passed = work.deliver(result, output, json, full)
    raise typer.Exit(0 if passed else 1)


def validate(
    paths: options.Paths,
    json: options.Json = False,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    allow: options.Allow = None,
    max_rejected: Annotated[
        str | None, Option(metavar="N|P%", help="Pass with up to this many rejected records.")
    ] = None,
    rejects: Annotated[
        str | None, Option(metavar="FILE", help="Write the rejected lines here, byte for byte.")
    ] = None,
    schema: options.Schema = None,
    format: options.Format = None,
    cluster: options.Cluster = None,
    **declared: Any,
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
    for_reading, _ = options.split(declared)
    with Work(
        only_issues=True,
        schema=schema,
        format=format,
        executor=cluster,
        tables=["rejects"] if rejects else [],
        **for_reading,
    ) as work:
        datasets = work.read(paths)
        if json:
            work.note(datasets)
        result = ja.validate(
            *datasets, strict=strict, max_rejected=max_rejected, allow=allow or (), rejects=rejects
        )
        passed = work.deliver(result, None, json)
    raise typer.Exit(0 if passed else 1)


def compare(
    baseline: Annotated[str, Argument(metavar="BASELINE", help="The run to beat.")],
    candidates: Annotated[
        list[str] | None,
        Argument(metavar="[CANDIDATE...]", help="Runs on the same text or items: files, folders or globs."),
    ] = None,
    output: options.Output = None,
    json: options.Json = False,
    full: options.Full = False,
    fail_if_worse: Annotated[
        list[str] | None,
        Option(
            metavar="METRIC[:TOLERANCE]",
            help="Exit 1 if this metric is significantly worse, or cannot be tested. May be repeated.",
        ),
    ] = None,
    by: options.By = None,
    runs: Annotated[
        str | None,
        Option(
            metavar="KEY=BASELINE",
            help="Split the input by this key, and name the baseline. For API traffic: day, week or month.",
        ),
    ] = None,
    rank_by: Annotated[str | None, Option(metavar="METRIC", help="The metric that ranks the runs.")] = None,
    schema: options.Schema = None,
    on: Annotated[
        list[str] | None, Option(metavar="KEY", help="With a schema: pair rows by this key. May be repeated.")
    ] = None,
    lower_is_better: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="This metric is a loss, a cost or a time. May be repeated."),
    ] = None,
    higher_is_better: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="This metric is named like a cost, but is a score. May be repeated."),
    ] = None,
    allow: options.Allow = None,
    common: options.Common = False,
    no_text: options.NoText = False,
    format: options.Format = None,
    cluster: options.Cluster = None,
    **declared: Any,
) -> None:
    """Test whether runs are better than a baseline and rank them, explain a bill, or compare Lean labels.

    \b
    Examples:
      jsonl-analytics compare old.jsonl new.jsonl
      jsonl-analytics compare old.jsonl new.jsonl --select '$alpha' --fail-if-worse mrr
      jsonl-analytics compare old.jsonl new.jsonl --fail-if-worse entropy:0.01
      jsonl-analytics compare base.jsonl checkpoints/ -o leaderboard.tex
      jsonl-analytics compare results.jsonl --schema infer --on id --runs model=small --by task
      jsonl-analytics compare old.jsonl new.jsonl --schema infer --on id --fail-if-worse score
      jsonl-analytics compare old.jsonl new.jsonl --schema infer --item problem --pass-at 1 --macro task
      jsonl-analytics compare lm-eval-output/base lm-eval-output --fail-if-worse acc -o table.tex
      jsonl-analytics compare warehouse --runs week --prices prices.csv --by metadata.team
    """
    for_reading, for_compare = options.split(declared)
    guarded, allow = fail_if_worse or [], allow or []
    has_keys = bool(on or for_compare.get("item"))
    if schema and not has_keys:
        raise ja.UsageError("name the key that pairs the rows, such as --on id, or --item for repeated tries")
    ja.check_options(output=output, allow=allow, runs=runs)
    with Work(
        text=not no_text, schema=schema, format=format, executor=cluster, tables=(), **for_reading
    ) as work:
        formats: tuple[str, ...] = commands.COMPARED_BY_KEYS if has_keys else commands.COMPARED
        if not has_keys and (for_compare.get("prices") or runs in commands.PERIODS):
            formats = commands.TRAFFIC
        new: list[ja.Dataset]
        if runs or not candidates:
            old, new = work.read_one([baseline, *(candidates or ())], *formats), []
        else:
            old, new = work.read_rivals(baseline, candidates or [], *formats)
        result = ja.compare(
            old,
            new,
            on=on or (),
            lower_is_better=lower_is_better or (),
            higher_is_better=higher_is_better or (),
            common=common,
            text=not no_text,
            fail_if_worse=guarded,
            allow=allow,
            by=options.keys_of(by),
            runs=runs,
            rank_by=rank_by,
            **for_compare,
        )
        passed = work.deliver(result, output, json, full)
    raise typer.Exit(0 if passed else 1)


def score(
    gold: Annotated[str, Argument(metavar="GOLD", help="The labelled Lean problems.")],
    verdicts: Annotated[
        list[str],
        Argument(metavar="VERDICTS...", help="Judges' answers: JSON Lines, CSV or a batch job's output."),
    ],
    output: options.Output = None,
    json: options.Json = False,
    full: options.Full = False,
    by: options.By = None,
    single_label: options.SingleLabel = False,
    answered_only: Annotated[
        bool, Option("--answered-only", help="Score each judge on the problems that it has an answer for.")
    ] = False,
    no_text: options.NoText = False,
    cluster: options.Cluster = None,
    **declared: Any,
) -> None:
    """Score judges' answers against Lean error labels.

    \b
    Examples:
      jsonl-analytics score gold.jsonl judge.jsonl
      jsonl-analytics score gold.jsonl judge.jsonl --where "source = 'ProofNet'" --by tag
      jsonl-analytics score gold.jsonl batch-output.jsonl --answered-only
      jsonl-analytics score gold.jsonl answers/ -o judges.html
    """
    ja.check_options(output=output)
    with Work(text=not no_text, executor=cluster, tables=commands.MESSAGE_TABLES) as work:
        labels = work.read_one([gold], commands.LABELS)
        result = ja.lean.score_report(
            labels,
            work.read_judges(verdicts),
            by=options.keys_of(by),
            text=not no_text,
            single_label=single_label,
            answered_only=answered_only,
            **declared,
        )
        work.deliver(result, output, json, full)


def show(
    log: Annotated[
        str, Argument(metavar="LOG", help="An LM Challenge log, Lean labels, API traffic, or any records.")
    ],
    verdicts: Annotated[
        list[str] | None, Argument(metavar="[VERDICTS...]", help="With Lean labels: judges' answers.")
    ] = None,
    against: Annotated[str | None, Option(metavar="BASELINE", help="Mark the change from this run.")] = None,
    worst: Annotated[
        bool,
        Option("--worst", help="Start with the worst messages, most disputed labels or costliest threads."),
    ] = False,
    limit: Annotated[int, Option(metavar="N", min=0, help="Show at most this many; 0 shows all.")] = 20,
    challenge: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="In a mixed log: entropy, completion or reranking.",
            rich_help_panel=LM_CHALLENGE,
        ),
    ] = None,
    single_label: options.SingleLabel = False,
    common: options.Common = False,
    schema: options.Schema = None,
    format: options.Format = None,
    cluster: options.Cluster = None,
    **declared: Any,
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
    for_reading, for_show = options.split(declared)
    with Work(
        schema=schema,
        executor=cluster,
        format=format,
        tables=commands.MESSAGE_TABLES,
        **for_reading,
    ) as work:
        arguments = {"against": against, "common": common, "challenge": challenge, "worst": worst} | for_show
        if verdicts:
            # A condition may be for the problems or for the judges, so it waits until both are read.
            shown = work.read_one([log], commands.LABELS, where=(), join=None)
            if shown.format != commands.LABELS:
                raise ja.UsageError("show takes one log, or Lean labels and then judges' answers")
            arguments = options.taken_by(_show_of(shown), shown, arguments)
            arguments |= {name: for_reading[name] for name in ("where", "join")}
            arguments |= {
                "verdicts": work.read_judges(verdicts, where=(), join=None),
                "single_label": single_label,
            }
        else:
            shown, baselines = work.read_rivals(log, [against] if against else [], *commands.SHOWN)
            if single_label:
                raise ja.UsageError("--single-label is for judges' answers; give them after the Lean labels")
            arguments = options.taken_by(_show_of(shown), shown, arguments)
            if baselines:
                arguments["against"] = baselines[0]
        view = _show_of(shown)(shown, limit=limit or None, **arguments)
    emit(view.to_text(for_terminal=True))


def _show_of(dataset: "ja.Dataset") -> "Callable[..., ja.TokenView]":
    """For a format that cannot be shown, the likeliest format's function says what it needs."""
    module = commands.MODULES.get(dataset.format) or commands.MODULES[commands.SHOWN[0]]
    function: Callable[..., ja.TokenView] = getattr(ja, module).show
    return function
