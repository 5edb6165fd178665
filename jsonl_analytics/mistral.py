"""Analyses of API calls and batch jobs. Each takes a dataset, or its `requests` frame after any filter."""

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
    "metrics",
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


def metrics(logs: Data, by: By = None, *, prices: PriceTable = None) -> pl.DataFrame:
    """Return the requests, tokens, failures and cost of some `logs`.

    - `by`: gives a row for each group: `hour`, `day`, `week`, `month`, `hour_of_day`, `model`, `thread`,
      `system_prompt`, any key, a path such as `metadata.team`, an expression, or a list of these.
    - `prices`: a CSV or TOML price table, a frame, or LiteLLM's JSON file. An export brings its own.

    >>> ja.mistral.metrics(ja.read("data/samples/bills"), by="month")["requests"].sum()
    495
    """
    return measures.usage(_with_prices(tables_for_analysis(logs, _FORMAT), prices), by)


def usage(logs: Data, by: By = None, *, prices: PriceTable = None) -> pl.DataFrame:
    """An older name for `metrics`."""
    return metrics(logs, by, prices=prices)


def breakdown(logs: Data, by: By = None, *, of: str = "finish_reason") -> pl.DataFrame:
    """Count the calls in `logs` for each group of `by`. `of` is `finish_reason`, `error_type` or `tool`.

    >>> tools = ja.mistral.breakdown(ja.read("data/samples/threads"), of="tool")
    """
    return measures.breakdown(tables_for_analysis(logs, _FORMAT), by, of)


def percentiles(logs: Data, by: By = None) -> pl.DataFrame:
    """Return exact percentiles of the tokens in a request of `logs`, overall or for each group of `by`.

    >>> sizes = ja.mistral.percentiles(ja.read("data/samples/threads"), by="model")
    """
    return measures.percentiles(tables_for_analysis(logs, _FORMAT), by)


def largest(logs: Data, *, limit: int = 10, prices: PriceTable = None) -> pl.DataFrame:
    """Return the `limit` calls in `logs` with the most tokens. `prices` is as in `metrics`.

    >>> ja.mistral.largest(ja.read("data/samples/threads"), limit=3).height
    3
    """
    return measures.largest(_with_prices(tables_for_analysis(logs, _FORMAT), prices), limit)


def threads(logs: Data, *, prices: PriceTable = None) -> pl.DataFrame:
    """Return a row for each conversation in `logs`: the costliest first or, without `prices`, the largest.

    >>> ja.mistral.threads(ja.read("data/samples/threads")).height
    40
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
    """Return each metric of a `baseline` and a `candidate` bill, with the difference.

    - `runs`: in place of a candidate, `day`, `week` or `month` compares the latest period that has ended with
      the one before. `"week=2026-03-02"` names the baseline.
    - `by`, `prices`: as in `metrics`.

    >>> change = ja.mistral.compare(ja.read("data/samples/bills"), runs="month")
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
    """Return the report that splits the change from a `baseline` to a `candidate` bill into its causes.

    `by`, `runs` and `prices` are as in `compare`. If `text` is false, users' text is left out.

    >>> logs = ja.read("data/samples/bills")
    >>> report = ja.mistral.compare_report(logs, runs="month", prices="data/samples/bills/prices.csv")
    """
    candidates = [] if candidate is None else [candidate]
    return comparing.compare(
        dataset_of(baseline, _FORMAT), candidates, by=by, runs=runs, prices=prices, text=text
    )


def show(
    logs: Dataset, *, worst: bool = False, limit: int | None = 20, prices: PriceTable = None
) -> TokenView:
    """Return the first `limit` conversations in `logs`. `worst` orders them as `threads` does by `prices`.

    >>> view = ja.mistral.show(ja.read("data/samples/threads"), worst=True, limit=1)
    """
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
    """Write the completed chats in `logs` to a fine-tuning `file`, and count what was written and skipped.

    - `model`, `since`, `until`: choose the calls, as in `read`.
    - `whole_threads`: writes one example for each conversation, and not one for each call.
    - `holdout`: a share of the conversations, such as `"10%"`, which goes to `NAME.validation.jsonl`.
    - `overwrite`, `max_rejected`, `redact`: as in `Dataset.write_parquet`.

    >>> ja.mistral.write_finetune(ja.read("data/samples/threads"), "train.jsonl")["outcome"][0]
    'written'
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
