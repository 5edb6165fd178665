"""Analyses of LM Challenge logs. Each takes a dataset, or its `tokens` table after any filter."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from jsonl_analytics.api.applying import with_options
from jsonl_analytics.api.arguments import Data, dataset_of, source_of, tables_of
from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.api.reports import Report, TokenView
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge.analysis import comparison, passages
from jsonl_analytics.formats.lmchallenge.analysis import metrics as measures
from jsonl_analytics.formats.lmchallenge.analysis.gate import ComparisonRules
from jsonl_analytics.formats.lmchallenge.analysis.pairing import Pairing
from jsonl_analytics.formats.lmchallenge.comparison_report import comparison as comparison_document
from jsonl_analytics.formats.lmchallenge.passage_layout import laid_out
from jsonl_analytics.formats.lmchallenge.tables import COMPLETION_CHOICES
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.stats.gates import allowed_codes
from jsonl_analytics.tables.format import By
from jsonl_analytics.tables.quality import require_records
from jsonl_analytics.tables.reading.doubles import with_sameness_noted

__all__ = ["changes", "compare", "compare_report", "metrics", "show"]

_FORMAT = "lmchallenge"


def __dir__() -> list[str]:
    return __all__


def metrics(log: Data, by: By = None, *, completion_choices: int = COMPLETION_CHOICES) -> pl.DataFrame:
    """One row for each run, or each group within it. `NAME_low` and `NAME_high` bound a 95% interval.

    `by` is `user`, `target`, `length`, `position`, any column, key in `extra` or expression, or a list.
    `completion_choices` is how many completions a user is taken to see.
    """
    if completion_choices != COMPLETION_CHOICES:
        if not isinstance(log, Dataset):
            raise UsageError("completion_choices needs the completions table: pass the dataset, not a frame")
        (log,) = with_options([log], completion_choices=completion_choices)
    return measures.metrics(source_of(log, _FORMAT), by)


def _pairing(baseline: Data, candidate: Data, common: bool) -> Pairing:
    return Pairing(source_of(baseline, _FORMAT), source_of(candidate, _FORMAT), common)


def compare(baseline: Data, candidate: Data, *, common: bool = False) -> pl.DataFrame:
    """One row a metric: both values, candidate minus baseline, its 95% interval, a p-value and a verdict.

    Runs of different text are refused, unless `common` asks to compare the part that they share.
    """
    return comparison.compare(_pairing(baseline, candidate, common))[0].metrics


def changes(baseline: Data, candidate: Data, by: By = "target", *, common: bool = False) -> pl.DataFrame:
    """Where the difference arose: each group's contribution to it, from largest gain to largest loss."""
    return comparison.compare(_pairing(baseline, candidate, common), [by])[0].changes[0]


def compare_report(
    baseline: Data,
    candidate: Data,
    *,
    common: bool = False,
    text: bool = True,
    fail_if_worse: str | Sequence[str] = (),
    allow: str | Sequence[str] = (),
) -> Report:
    """`compare` and `changes` as a report. `text=False` leaves users' text out.

    `fail_if_worse` takes `METRIC` or `METRIC:TOLERANCE`, and sets the report's `passed` and `reasons`.
    `allow` names warnings that do not fail it.
    """
    rules = ComparisonRules(fail_if_worse, allowed_codes(allow, FORMATS.values()))
    old, new = dataset_of(baseline, _FORMAT), dataset_of(candidate, _FORMAT)
    both = tables_of(old, _FORMAT), tables_of(new, _FORMAT)
    require_records(*both)
    document = comparison_document(both[0], with_sameness_noted(both[1], both[0]), common, text, rules)
    document.settings |= {"common": "yes"} if common else {}
    return Report(document, [old, new], text)


def show(
    log: Data,
    *,
    against: Data | None = None,
    worst: bool = False,
    limit: int | None = 20,
    common: bool = False,
) -> TokenView:
    """At most `limit` messages, each token marked by its outcome or by its change `against` a baseline.

    `worst` puts first the messages with the lowest mean score, or with the largest loss.
    """
    if limit is not None and limit < 1:
        raise UsageError(f"the limit must be at least 1, not {limit}")
    if isinstance(log, Dataset):
        require_records(tables_of(log, _FORMAT))
    if against is None:
        return TokenView(laid_out(passages.passages(source_of(log, _FORMAT), limit, worst), "mean score"))
    pairing = _pairing(against, log, common)
    buckets = list(pairing.map(partial(passages.changed_in_bucket, pairing.names[1], limit, worst)))
    return TokenView(laid_out(passages.changed_passages(buckets, limit, worst), "total change"))
