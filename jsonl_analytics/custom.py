"""Analyses of records read with `schema=`. Each takes a dataset, or its `records` after any filter."""

from collections.abc import Sequence

import polars as pl

from jsonl_analytics.api.arguments import Data, dataset_of, require_format, tables_of
from jsonl_analytics.api.comparing import Candidates, leaderboard_of, report_of, request_of
from jsonl_analytics.api.dataset import Dataset, with_keywords
from jsonl_analytics.api.reports import Report, TokenView, require_limit
from jsonl_analytics.comparing import driver
from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.core.quality import require_records
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.custom import profile as profiles
from jsonl_analytics.formats.custom.comparison import RecordMeans
from jsonl_analytics.formats.custom.means import means, metrics_of
from jsonl_analytics.formats.custom.report import records_for_reading
from jsonl_analytics.formats.custom.unmeasured import with_mixed_fields_as_numbers
from jsonl_analytics.query.grouping import By

__all__ = ["compare", "compare_report", "leaderboard", "metrics", "profile", "show"]

_FORMAT = "custom"


def __dir__() -> list[str]:
    return __all__


def _tables(data: Data) -> Tables:
    tables = tables_of(dataset_of(data, _FORMAT), _FORMAT)
    require_records(tables)
    return tables


def _averaged(
    data: Data, item: str | Sequence[str], macro: str | None, pass_at: int | Sequence[int]
) -> Dataset:
    dataset = dataset_of(data, _FORMAT)
    require_format(dataset, _FORMAT)
    return with_keywords([dataset], {"item": item, "macro": macro, "pass_at": pass_at}, "report")[0]


def profile(records: Data) -> pl.DataFrame:
    """Describe each column: path, type, share present, distinct and commonest values, range and quartiles.

    `approximate` names the figures that are estimates, which only a long table has.
    """
    return profiles.profile(profiles.all_summaries(_tables(records)))


def metrics(
    records: Data,
    by: By = None,
    *,
    item: str | Sequence[str] = (),
    macro: str | None = None,
    pass_at: int | Sequence[int] = (),
) -> pl.DataFrame:
    """Give the mean of each number and boolean, overall or by group.

    `NAME_low` and `NAME_high` bound a 95% interval. `by` is a column, a path, a key in `extra`, an
    expression, or a list of those. The rows with the same `item` are tries at one question, and are averaged
    first. `pass_at` adds pass@k of those tries. `macro` averages the means of that key's groups.
    """
    tables = with_mixed_fields_as_numbers(_tables(_averaged(records, item, macro, pass_at)))
    return means(tables, by, metrics_of(tables))


def compare(
    baseline: Data,
    candidate: Data,
    on: str | Sequence[str] = (),
    *,
    lower_is_better: str | Sequence[str] = (),
    higher_is_better: str | Sequence[str] = (),
    common: bool = False,
    by: By = None,
    item: str | Sequence[str] = (),
    macro: str | None = None,
    pass_at: int | Sequence[int] = (),
) -> pl.DataFrame:
    """Give one row a metric: both means, candidate minus baseline, its interval, a p-value and a verdict.

    Rows are paired by the keys in `on`. Those without a partner are refused, unless `common` is set.
    `by` gives those rows for each group of the baseline, with `p_adjusted` for the number of groups.
    `item`, `macro` and `pass_at` are as in `metrics`. With `item` and no `on`, the items are paired.
    """
    old, new = _tables(_averaged(baseline, item, macro, pass_at)), _tables(candidate)
    request = request_of(
        on=on, lower_is_better=lower_is_better, higher_is_better=higher_is_better, common=common, by=by
    )
    return driver.differences(RecordMeans(Runs(old, [new], [old, new]), request))


def leaderboard(
    baseline: Data,
    *candidates: Candidates,
    on: str | Sequence[str] = (),
    runs: str | None = None,
    rank_by: str | None = None,
    lower_is_better: str | Sequence[str] = (),
    higher_is_better: str | Sequence[str] = (),
    common: bool = False,
    item: str | Sequence[str] = (),
    macro: str | None = None,
    pass_at: int | Sequence[int] = (),
) -> pl.DataFrame:
    """Give one row a run, best first: its test against the baseline, `tied_with_best`, and every metric.

    Each file of each dataset is a candidate. With `runs="KEY=BASELINE"`, one dataset is split by that key.
    `rank_by` is the lead metric. By default it is one named like a score, or the first that differs.
    """
    request = request_of(
        on=on,
        lower_is_better=lower_is_better,
        higher_is_better=higher_is_better,
        common=common,
        runs=runs,
        rank_by=rank_by,
    )
    return leaderboard_of(_FORMAT, _averaged(baseline, item, macro, pass_at), candidates, request)


def compare_report(
    baseline: Data,
    candidate: Candidates = (),
    on: str | Sequence[str] = (),
    *,
    lower_is_better: str | Sequence[str] = (),
    higher_is_better: str | Sequence[str] = (),
    common: bool = False,
    text: bool = True,
    fail_if_worse: str | Sequence[str] = (),
    allow: str | Sequence[str] = (),
    by: By = None,
    runs: str | None = None,
    rank_by: str | None = None,
    item: str | Sequence[str] = (),
    macro: str | None = None,
    pass_at: int | Sequence[int] = (),
) -> Report:
    """Give `compare` and `leaderboard` as a report. `candidate` may be a list, or hold many files.

    `fail_if_worse` takes `KEY` or `KEY:TOLERANCE`, and sets `passed`. `allow` names warnings that do not
    fail it. A key that reads like a cost must be in `lower_is_better` or `higher_is_better` to be guarded.
    """
    request = request_of(
        on=on,
        lower_is_better=lower_is_better,
        higher_is_better=higher_is_better,
        common=common,
        text=text,
        fail_if_worse=fail_if_worse,
        allow=allow,
        by=by,
        runs=runs,
        rank_by=rank_by,
    )
    return report_of(_FORMAT, _averaged(baseline, item, macro, pass_at), [candidate], request)


def show(records: Data, *, limit: int | None = 20) -> TokenView:
    """Give the first `limit` records, with a line for each value."""
    require_limit(limit)
    return TokenView(records_for_reading(_tables(records), limit))
