"""Analyses of the output of lm-evaluation-harness. In a dataset, each model's folder is a run."""

from collections.abc import Sequence

import polars as pl

from jsonl_analytics.api.arguments import tables_of
from jsonl_analytics.api.comparing import Candidates, method_of, report_of, request_of
from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.api.reports import Report, TokenView, require_limit
from jsonl_analytics.comparing import driver
from jsonl_analytics.core.quality import require_records
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lm_eval import format as lm_eval
from jsonl_analytics.formats.lm_eval import show as listing
from jsonl_analytics.query.grouping import By

__all__ = ["compare", "compare_report", "scores", "show"]

_FORMAT = "lm-eval"


def __dir__() -> list[str]:
    return __all__


def _tables(output: Dataset) -> Tables:
    tables = tables_of(output, _FORMAT)
    require_records(tables)
    return tables


def scores(output: Dataset, by: By = None) -> pl.DataFrame:
    """Return a row for each run, task, filter and metric of the harness's `output`, with a 95% interval.

    `by` splits each score by more keys, such as `doc.level`.

    >>> ja.lm_eval.scores(ja.read("data/samples/lm-eval"))["run"].n_unique()
    3
    """
    return lm_eval.scores(_tables(output), by)


def compare(
    baseline: Dataset,
    candidate: Candidates = (),
    *,
    common: bool = False,
    lower_is_better: str | Sequence[str] = (),
    higher_is_better: str | Sequence[str] = (),
    runs: str | None = None,
) -> pl.DataFrame:
    """Return a row for each `candidate`, task, filter and metric, with its test against the `baseline`.

    Without a candidate, `runs` names the baseline's folder. `common`, `lower_is_better` and
    `higher_is_better` are as in `ja.compare`.

    >>> by_task = ja.lm_eval.compare(ja.read("data/samples/lm-eval"), runs="run=acme__small")
    """
    request = request_of(
        common=common, lower_is_better=lower_is_better, higher_is_better=higher_is_better, runs=runs
    )
    comparisons = driver.corrected_comparisons(method_of(_FORMAT, baseline, [candidate], request))
    by_task: list[pl.DataFrame] = [comparison.by_task for comparison in comparisons.values()]
    return pl.concat(by_task)


def compare_report(
    baseline: Dataset,
    candidate: Candidates = (),
    *,
    common: bool = False,
    lower_is_better: str | Sequence[str] = (),
    higher_is_better: str | Sequence[str] = (),
    text: bool = True,
    fail_if_worse: str | Sequence[str] = (),
    allow: str | Sequence[str] = (),
    by: By = None,
    runs: str | None = None,
    rank_by: str | None = None,
) -> Report:
    """Return the report that compares a `candidate` with a `baseline`, with a table of runs by task.

    `common`, `lower_is_better`, `higher_is_better`, `text`, `fail_if_worse`, `allow`, `by` and `runs` are as
    in `ja.compare`. `rank_by` is the metric to average over the tasks.

    >>> report = ja.lm_eval.compare_report(ja.read("data/samples/lm-eval"), runs="run=acme__small")
    """
    request = request_of(
        common=common,
        lower_is_better=lower_is_better,
        higher_is_better=higher_is_better,
        text=text,
        fail_if_worse=fail_if_worse,
        allow=allow,
        by=by,
        runs=runs,
        rank_by=rank_by,
    )
    return report_of(_FORMAT, baseline, [candidate], request)


def show(
    output: Dataset, *, against: Dataset | None = None, limit: int | None = 20, common: bool = False
) -> TokenView:
    """Return the first `limit` samples of one model's `output`, or those that changed `against` a baseline.

    The samples that went from right to wrong come first. `common` is as in `compare`.

    >>> view = ja.lm_eval.show(ja.read("data/samples/lm-eval/acme__small"), limit=2)
    """
    require_limit(limit)
    if against is None:
        return TokenView(listing.first_samples(_tables(output), limit))
    old, new = _tables(against), _tables(output)
    for tables in (old, new):
        if len(tables.runs()) > 1:
            raise UsageError(f"{tables.name} holds {len(tables.runs())} runs; give the folder of one model")
    return TokenView(listing.changed_samples(old, new, limit, common))
