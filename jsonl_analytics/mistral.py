"""Analyses of Mistral extracts and batch jobs. Each takes a dataset, or its `requests` after any filter."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from jsonl_analytics.api import comparing
from jsonl_analytics.api.applying import PathLike, PriceTable
from jsonl_analytics.api.arguments import Data, dataset_of, tables_for_analysis, tables_of
from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.api.reports import Report, TokenView, require_limit
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic import comparison, cost, finetune, selection
from jsonl_analytics.formats.traffic import usage as measures
from jsonl_analytics.formats.traffic.prices.table import read_prices
from jsonl_analytics.formats.traffic.threads import laid_out
from jsonl_analytics.query.grouping import By
from jsonl_analytics.settings import strings_of
from jsonl_analytics.sources.stores import location
from jsonl_analytics.stats.gates import require_sound_input

__all__ = [
    "breakdown",
    "compare",
    "compare_report",
    "largest",
    "percentiles",
    "show",
    "threads",
    "usage",
    "write_finetune",
]

_FORMAT = "mistral"


def __dir__() -> list[str]:
    return __all__


def _with_prices(tables: Tables, prices: PriceTable) -> Tables:
    """Without `prices`, those of an export or the costs in a frame hold."""
    return tables if prices is None else cost.with_prices(tables, read_prices(prices))


def usage(logs: Data, by: By = None, *, prices: PriceTable = None) -> pl.DataFrame:
    """Give requests, tokens, failures and cost, overall or for each group.

    `by` is `hour`, `day`, `week`, `month`, `hour_of_day`, `thread`, `system_prompt`, any other column, key in
    `extra`, path such as `metadata.team` or expression, or a list of these.
    `prices` is a CSV or TOML file, a frame with the same columns, or LiteLLM's JSON file.
    An export brings its own.
    """
    return measures.usage(_with_prices(tables_for_analysis(logs, _FORMAT), prices), by)


def breakdown(logs: Data, by: By = None, *, of: str = "finish_reason") -> pl.DataFrame:
    """Give counts and shares of each `finish_reason`, `error_type` or `tool`."""
    return measures.breakdown(tables_for_analysis(logs, _FORMAT), by, of)


def percentiles(logs: Data, by: By = None) -> pl.DataFrame:
    """Give exact percentiles of the prompt, completion and total tokens in a request."""
    return measures.percentiles(tables_for_analysis(logs, _FORMAT), by)


def largest(logs: Data, *, limit: int = 10, prices: PriceTable = None) -> pl.DataFrame:
    """Give the calls with the most tokens, each with its file and line."""
    return measures.largest(_with_prices(tables_for_analysis(logs, _FORMAT), prices), limit)


def threads(logs: Data, *, prices: PriceTable = None) -> pl.DataFrame:
    """Give one row a thread, with its requests, tokens and cost.

    The costliest come first, or else the largest.
    """
    return measures.threads(_with_prices(tables_for_analysis(logs, _FORMAT), prices))


def compare(
    baseline: Data,
    candidate: Data | None = None,
    by: By = None,
    *,
    runs: str | None = None,
    prices: PriceTable = None,
) -> pl.DataFrame:
    """Give each `metric` of two bills with its `baseline`, `candidate` and `difference`, overall or by group.

    In place of a candidate, `runs` is `day`, `week` or `month`, for the latest that has ended against the one
    before. `runs="week=2026-03-02"` names the baseline.
    """
    candidates = [] if candidate is None else [candidate]
    comparison.check(comparing.request_of(runs=runs), len(candidates))
    inputs = comparing.inputs_of(_FORMAT, baseline, candidates, prices=prices)
    return comparison.differences(comparison.sides_of(inputs, runs), by)


def compare_report(
    baseline: Data,
    candidate: Data | None = None,
    by: By = None,
    *,
    runs: str | None = None,
    prices: PriceTable = None,
    text: bool = True,
) -> Report:
    """Give the report of `compare`, which splits the change in cost into its causes."""
    candidates = [] if candidate is None else [candidate]
    return comparing.compare(
        dataset_of(baseline, _FORMAT), candidates, by=by, runs=runs, prices=prices, text=text
    )


def show(
    logs: Dataset, *, worst: bool = False, limit: int | None = 20, prices: PriceTable = None
) -> TokenView:
    """Give at most `limit` threads, with their tool calls. `worst` puts them in the order of `threads`."""
    require_limit(limit)
    return TokenView(laid_out(_with_prices(tables_of(logs, _FORMAT), prices), worst, limit))


def write_finetune(
    logs: Dataset,
    file: PathLike,
    *,
    model: str | Sequence[str] = (),
    since: str | date | None = None,
    until: str | date | None = None,
    overwrite: bool = False,
    whole_threads: bool = False,
    holdout: str | float | None = None,
    max_rejected: int | str | None = None,
    redact: bool = False,
) -> pl.DataFrame:
    """Write the completed chats as fine-tuning JSONL. It gives what was written, mended and skipped.

    `since` and `until` are as in `read`. `whole_threads` writes one example a thread. `holdout` is a share of
    the threads, such as `"10%"`, for `NAME.validation.jsonl`. The row `written` has more counts beside it.
    `max_rejected` and `redact` are as in `Dataset.write_parquet`.
    """
    tables = tables_of(logs, _FORMAT)
    require_sound_input([tables], max_rejected)
    zone = selection.zone_of(tables)
    choice = finetune.ChatChoice(
        strings_of("model", model),
        None if since is None else selection.start_of(since, zone),
        None if until is None else selection.end_of(until, zone),
        whole_threads,
    )
    share = None if holdout is None else finetune.share_in(holdout)
    return finetune.write_finetune(
        tables, location(file), choice, share, overwrite, logs._provenance.paths, redact
    )
