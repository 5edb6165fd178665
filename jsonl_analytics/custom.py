"""Analyses of records read with `schema=`. Each takes a dataset, or its `records` after any filter."""

from collections.abc import Sequence

import polars as pl

from jsonl_analytics.api.arguments import Data, dataset_of, tables_of
from jsonl_analytics.api.reports import Report, TokenView
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.custom import comparison_report
from jsonl_analytics.formats.custom.analysis import comparison, gate
from jsonl_analytics.formats.custom.analysis import profile as profiles
from jsonl_analytics.formats.custom.analysis.means import means
from jsonl_analytics.formats.custom.listing import listing
from jsonl_analytics.reporting.model import Document
from jsonl_analytics.stats.gates import strings_of
from jsonl_analytics.tables.format import By
from jsonl_analytics.tables.quality import require_records
from jsonl_analytics.tables.reading.doubles import with_sameness_noted
from jsonl_analytics.tables.tables import Tables

__all__ = ["compare", "compare_report", "metrics", "profile", "show"]

_FORMAT = "custom"


def __dir__() -> list[str]:
    return __all__


def _tables(data: Data) -> Tables:
    tables = tables_of(dataset_of(data, _FORMAT), _FORMAT)
    require_records(tables)
    return tables


def profile(records: Data) -> pl.DataFrame:
    """One row a column: path, type, share present, distinct values, range, quartiles and commonest values.

    `approximate` names the figures that are estimates, which only a long table has.
    """
    return profiles.profile(profiles.all_summaries(_tables(records)))


def metrics(records: Data, by: By = None) -> pl.DataFrame:
    """The mean of each number and boolean, overall or by group.

    `NAME_low` and `NAME_high` bound a 95% interval. `by` is a column, a path, a key in `extra`, an
    expression, or a list of those.
    """
    tables = _tables(records)
    return means(tables, by, tables.format.aliases)


def compare(
    baseline: Data,
    candidate: Data,
    on: str | Sequence[str],
    *,
    lower_is_better: str | Sequence[str] = (),
    common: bool = False,
) -> pl.DataFrame:
    """One row a metric: both means, candidate minus baseline, its interval, a p-value and a verdict.

    Rows are paired by the keys in `on`. Those without a partner are refused, unless `common` is set.
    """
    keys, lower = strings_of("on", on), strings_of("lower_is_better", lower_is_better)
    return comparison.compare(_tables(baseline), _tables(candidate), keys, lower, common).metrics


def compare_report(
    baseline: Data,
    candidate: Data,
    on: str | Sequence[str],
    *,
    lower_is_better: str | Sequence[str] = (),
    common: bool = False,
    text: bool = True,
    fail_if_worse: str | Sequence[str] = (),
) -> Report:
    """`compare` as a report. `fail_if_worse` takes `KEY` or `KEY:TOLERANCE`, and sets `passed`."""
    datasets = [dataset_of(data, _FORMAT) for data in (baseline, candidate)]
    old, new = map(_tables, datasets)
    keys, lower = strings_of("on", on), strings_of("lower_is_better", lower_is_better)
    tolerances = gate.tolerances_of(strings_of("fail_if_worse", fail_if_worse), old)
    found = comparison.compare(old, new, keys, lower, common)

    settings = {"on": ", ".join(keys), "lower_is_better": ", ".join(lower), "common": "yes" if common else ""}
    document = Document(
        "Is the candidate better?",
        "comparison",
        [comparison_report.section(old, with_sameness_noted(new, old), found, keys, text)],
        settings={name: value for name, value in settings.items() if value},
        gate=gate.judge(found, tolerances, old, new),
    )
    return Report(document, datasets, text)


def show(records: Data, *, limit: int | None = 20) -> TokenView:
    """The first `limit` records, with a line for each value."""
    if limit is not None and limit < 1:
        raise UsageError(f"the limit must be at least 1, not {limit}")
    return TokenView(listing(_tables(records), limit))
