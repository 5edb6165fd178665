"""What each command does. This is imported only once the arguments are parsed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from jsonl_analytics.analysis.lmchallenge.gate import ComparisonRules
from jsonl_analytics.analysis.validation_gate import ValidationRules
from jsonl_analytics.api import outputs, reports
from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.api.reading import Request, where_it_applies
from jsonl_analytics.cli.streams import emit, tell
from jsonl_analytics.cli.work import Work
from jsonl_analytics.errors import UsageError
from jsonl_analytics.export.write import check_target
from jsonl_analytics.loaders.lmchallenge import COMPLETION_CHOICES
from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.model import Table

__all__ = ["Request"]


def report(
    request: Request,
    output: Path | None,
    json: bool,
    by: Sequence[str],
    prices: Path | None,
    text: bool,
    choices: int,
) -> None:
    _check_output(output)
    keys = [key.strip() for given in by for key in given.split(",")]
    with Work() as work:
        datasets = work.read(replace(request, keep_source=choices != COMPLETION_CHOICES))
        if choices != COMPLETION_CHOICES:
            datasets = where_it_applies(
                datasets, "with_completion_choices", lambda d: d._with_completion_choices(choices)
            )
        if json or output:
            work.note_bad_rows(datasets)
        work.deliver(reports.report(*datasets, by=keys or None, prices=prices, text=text), output, json)


def _check_output(output: Path | None) -> None:
    if output:
        reports.check_ending(output)


def validate(
    request: Request,
    json: bool,
    strict: bool,
    max_rejected: str | None,
    allow: Sequence[str],
    rejects: Path | None,
) -> bool:
    """Whether the input passes."""
    ValidationRules(strict, max_rejected, allow)  # A misspelt option is refused before the long work.
    with Work() as work:
        datasets = work.read(replace(request, keep_source=rejects is not None))
        result = reports.validate(
            *datasets, strict=strict, max_rejected=max_rejected, allow=allow, rejects=rejects
        )
        if json:
            work.note_bad_rows(datasets)
        work.deliver(result, None, json)
    return bool(result.passed)


def export(
    request: Request, target: Path, storage: str, overwrite: bool, text: bool, prices: Path | None
) -> None:
    check_target(target, overwrite)
    with Work() as work:
        datasets = work.read(request)
        work.note_bad_rows(datasets)
        work.note_repeats(datasets)
        corpora, provenances = [d._corpus for d in datasets], [d._provenance for d in datasets]
        written = outputs.export(corpora, provenances, target, storage, overwrite, text, prices)
    _emit_written(written, target)


def export_finetune(
    request: Request,
    target: Path,
    overwrite: bool,
    models: Sequence[str],
    since: str | None,
    until: str | None,
) -> None:
    from jsonl_analytics import mistral

    with Work() as work:
        logs = work.read_one(request, "mistral")
        written = mistral.write_finetune(
            logs, target, model=models, since=since, until=until, overwrite=overwrite
        )
    _emit_written(written, target)


def _emit_written(counts: pl.DataFrame, target: Path) -> None:
    from jsonl_analytics.reporting import terminal

    emit(
        terminal.rendered(
            terminal.table(cells.grid(Table("", "", counts, rows=counts.height))), terminal.console()
        )
    )
    tell(f"wrote {target}")


def compare(
    request: Request,
    output: Path | None,
    json: bool,
    common: bool,
    text: bool,
    guarded: Sequence[str],
    allow: Sequence[str],
) -> bool:
    """Whether the candidate passes the gate, if there is one."""
    from jsonl_analytics import lmchallenge

    _check_output(output)
    ComparisonRules(guarded, allow)  # A misspelt option is refused before the long work.
    with Work() as work:
        baseline, candidate = _read_each(work, request)
        result = lmchallenge.compare_report(
            baseline, candidate, common=common, text=text, fail_if_worse=guarded, allow=allow
        )
        work.deliver(result, output, json)
    return result.passed is not False


def _read_each(work: Work, request: Request) -> list[Dataset]:
    if request.paths.count("-") > 1:
        raise UsageError("standard input can give only one of the two logs")
    return [
        work.read_one(replace(request, paths=[path], keep_source=False), "lmchallenge")
        for path in request.paths
    ]


def show(request: Request, worst: bool, limit: int, common: bool) -> None:
    from jsonl_analytics import lmchallenge
    from jsonl_analytics.reporting import terminal

    with Work() as work:
        log, *baseline = _read_each(work, request)
        outputs.require_records([log._read])
        view = lmchallenge.show(
            log, against=next(iter(baseline), None), worst=worst, limit=limit or None, common=common
        )
    emit(terminal.shown(view._tokens, view._score_label, terminal.console()))


def score(gold: Request, verdicts: Request, output: Path | None, json: bool, text: bool) -> None:
    from jsonl_analytics import lean

    _check_output(output)
    with Work() as work:
        labels = work.read_one(gold, "lean")
        answers = work.read_one(replace(verdicts, expected_format="lean-verdicts"), "lean-verdicts")
        work.deliver(lean.score_report(labels, answers, text=text), output, json)
