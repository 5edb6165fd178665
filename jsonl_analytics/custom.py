"""Analyses of records read with `schema=`. Each takes a dataset, or its `records` frame after any filter."""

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
    """Describe each column of the `records`: its type, nulls, distinct and commonest values, and quartiles.

    >>> ja.custom.profile(ja.read([{"a": 1}, {"a": 3}], schema="infer"))["median"].item()
    2.0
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
    """Return the mean of each number and boolean in the `records`, with a 95% interval.

    - `by`: gives a row for each group: a key, a path, a list, an expression, or several of these.
    - `item`: the key that names a question. Its rows are tries, and are averaged first.
    - `pass_at`: adds pass@k of those tries, for one k or a list.
    - `macro`: averages the means of this key's groups, so that each group counts once.

    >>> ja.custom.metrics(ja.read([{"a": 1}, {"a": 3}], schema="infer"))["a"].item()
    2.0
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
    """Return a row for each metric: the `baseline`, the `candidate`, their difference and its paired test.

    `on`, `lower_is_better`, `higher_is_better`, `common` and `by` are as in `ja.compare`. `item`, `macro` and
    `pass_at` are as in `metrics`. With `item` and no `on`, the items are paired.

    >>> small = ja.read("data/samples/custom/small.jsonl", schema="infer")
    >>> large = ja.read("data/samples/custom/large.jsonl", schema="infer")
    >>> ja.custom.compare(small, large, on="id")["verdict"][0]
    'better'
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
    """Return a row for each run, best first, with its test against the `baseline` and every metric.

    Each file among the `candidates` is a run. `on`, `runs`, `rank_by`, `lower_is_better`, `higher_is_better`,
    `common`, `item`, `macro` and `pass_at` are as in `ja.compare`.

    >>> small = ja.read("data/samples/custom/small.jsonl", schema="infer")
    >>> large = ja.read("data/samples/custom/large.jsonl", schema="infer")
    >>> ja.custom.leaderboard(small, large, on="id")["run"][0]
    'large.jsonl'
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
    """Return the report that compares a `candidate`, or a list of them, with a `baseline`.

    `on`, `lower_is_better`, `higher_is_better`, `common`, `text`, `fail_if_worse`, `allow`, `by`, `runs`,
    `rank_by`, `item`, `macro` and `pass_at` are as in `ja.compare`.

    >>> small = ja.read("data/samples/custom/small.jsonl", schema="infer")
    >>> large = ja.read("data/samples/custom/large.jsonl", schema="infer")
    >>> ja.custom.compare_report(small, large, on="id", fail_if_worse="result.score").passed
    True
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
    """Return the first `limit` of the `records`, with a line for each value.

    >>> view = ja.custom.show(ja.read("data/samples/custom/small.jsonl", schema="infer"), limit=2)
    """
    require_limit(limit)
    return TokenView(records_for_reading(_tables(records), limit))
