"""What each command does. This is imported only once the arguments are parsed."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import polars as pl

from jsonl_analytics.analysis.lmchallenge.definitions import ESTIMATES
from jsonl_analytics.api import outputs, reports
from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.api.reading import Request, where_it_applies
from jsonl_analytics.cli.work import Work, emit, tell
from jsonl_analytics.errors import UsageError
from jsonl_analytics.export.write import check_target
from jsonl_analytics.loaders.lmchallenge import COMPLETION_CHOICES
from jsonl_analytics.reporting import as_json, cells
from jsonl_analytics.reporting.model import Table
from jsonl_analytics.reporting.sections.quality import MOST_EXAMPLES, first_issues, quality
from jsonl_analytics.validation.issues import FILE_ERRORS

__all__ = ["Request"]

_MOST_JSON_ISSUES = 1000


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
    request: Request, json: bool, strict: bool, max_rejected: str | None, rejects: Path | None
) -> bool:
    """Whether the input passes."""
    limit = re.fullmatch(r"(\d+)|(\d*\.?\d+) ?%", "0" if max_rejected is None else max_rejected.strip())
    if not limit:
        raise UsageError(
            f"--max-rejected takes a count such as 10 or a share such as 0.5%, not {max_rejected!r}"
        )
    with Work() as work:
        datasets = work.read(replace(request, keep_source=rejects is not None))
        corpora = [dataset._read for dataset in datasets]
        if rejects:
            outputs.write_rejects(corpora, datasets[0]._provenance.paths, rejects)
        found = [quality(run) for corpus in corpora for run in corpus.runs()]
        records, rejected = sum(own.records for own in found), sum(own.rejected for own in found)
        failures = []
        if rejected > int(limit[1]) if limit[1] else 100 * rejected > Fraction(limit[2]) * records:
            failures.append(
                cells.counted(rejected, "rejected record")
                + f", over the limit of {max_rejected}" * bool(max_rejected)
            )
        # No allowance covers these, as nobody knows how many records they cost.
        if unread := sum(corpus.counts.codes[code] for corpus in corpora for code in FILE_ERRORS):
            failures.append(f"{cells.counted(unread, 'file')} not read to the end")
        if strict and (warnings := sum(own.warnings for own in found)):
            failures.append(f"{cells.counted(warnings, 'warning')} under --strict")
        if json:
            issues = pl.concat(first_issues(corpus, _MOST_JSON_ISSUES) for corpus in corpora).head(
                _MOST_JSON_ISSUES
            )
            result = as_json.dumps(
                as_json.validation(found, issues, datasets[0].skipped_files) | {"passed": not failures}
            )
        else:
            from jsonl_analytics.reporting import terminal

            result = terminal.rendered(terminal.quality(found, MOST_EXAMPLES), terminal.console())
            result += f"\nFailed: {'; '.join(failures)}.\n" if failures else "\nPassed.\n"
    emit(result)
    return not failures


def export(
    request: Request, target: Path, storage: str, overwrite: bool, text: bool, prices: Path | None
) -> None:
    check_target(target, overwrite)
    with Work() as work:
        datasets = work.read(request)
        work.note_bad_rows(datasets)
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
    request: Request, output: Path | None, json: bool, common: bool, text: bool, guarded: Sequence[str]
) -> bool:
    """Whether no guarded metric is significantly worse."""
    from jsonl_analytics import lmchallenge

    _check_output(output)
    _check_metrics(guarded, ESTIMATES)
    with Work() as work:
        baseline, candidate = _read_each(work, request)
        result = lmchallenge.compare_report(baseline, candidate, common=common, text=text)
        metrics = result.to_dict()["metrics"]
        _check_metrics(guarded, list(metrics))
        work.deliver(result, output, json)
    worse = [name for name in guarded if metrics[name]["verdict"] == "worse"]
    for name in worse:
        tell(f"failed: {name} is significantly worse in the candidate")
    return not worse


def _read_each(work: Work, request: Request) -> list[Dataset]:
    if request.paths.count("-") > 1:
        raise UsageError("standard input can give only one of the two logs")
    return [
        work.read_one(replace(request, paths=[path], keep_source=False), "lmchallenge")
        for path in request.paths
    ]


def _check_metrics(names: Sequence[str], known: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise UsageError(f"--fail-if-worse {unknown[0]}: no such metric here; use one of {', '.join(known)}")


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
        labels, answers = work.read_one(gold, "lean"), work.read_one(verdicts, "lean-verdicts")
        work.deliver(lean.score_report(labels, answers, text=text), output, json)
