"""Analyses of LM Challenge logs. Each takes a dataset, or its `tokens` table after any filter."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from jsonl_analytics.api.arguments import Data, source_of, tables_of
from jsonl_analytics.api.comparing import Candidates, datasets_of, runs_of
from jsonl_analytics.api.dataset import Dataset, with_keywords
from jsonl_analytics.api.reports import Report, TokenView, require_limit
from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.comparing.standings import OWN_INTERVALS, adjusted_groups, each_candidate
from jsonl_analytics.core.quality import require_records
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge import comparison, passages
from jsonl_analytics.formats.lmchallenge import metrics as measures
from jsonl_analytics.formats.lmchallenge.comparison import ComparisonRules, sides_of, standings_of
from jsonl_analytics.formats.lmchallenge.comparison_report import comparison as comparison_document
from jsonl_analytics.formats.lmchallenge.definitions import ALIASES
from jsonl_analytics.formats.lmchallenge.pairing import Pairing, Side, single_run
from jsonl_analytics.formats.lmchallenge.passages import laid_out
from jsonl_analytics.formats.lmchallenge.tables import COMPLETION_CHOICES
from jsonl_analytics.formats.registry import all_rules
from jsonl_analytics.query.grouping import By, Keys
from jsonl_analytics.stats.gates import allowed_codes

__all__ = ["changes", "compare", "compare_report", "leaderboard", "metrics", "show"]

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
        (log,) = with_keywords([log], {"completion_choices": completion_choices}, "report")
    return measures.metrics(source_of(log, _FORMAT), by)


def _pairing(baseline: Data, candidate: Data, common: bool) -> Pairing:
    return Pairing(
        Side(source_of(baseline, _FORMAT), "baseline"),
        Side(source_of(candidate, _FORMAT), "candidate"),
        common,
    )


def compare(baseline: Data, candidate: Data, *, common: bool = False, by: By = None) -> pl.DataFrame:
    """One row a metric: both values, candidate minus baseline, its 95% interval, a p-value and a verdict.

    Runs of different text are refused, unless `common` asks to compare the part that they share.
    `by` gives those rows for each group, with `p_adjusted` for the number of groups.
    """
    pairing = _pairing(baseline, candidate, common)
    found = comparison.compare(pairing, by)
    if found.groups is None:
        return found.metrics.drop(*OWN_INTERVALS)
    return adjusted_groups(found.groups, Keys.of(by, pairing.baseline, ALIASES))


def _runs(baseline: Data, candidates: Sequence[Candidates], runs: str | None) -> tuple[Runs, list[Dataset]]:
    datasets = datasets_of(baseline, candidates, _FORMAT)
    if runs is None:
        single_run(datasets[0]._as_read, "baseline")  # Its refusal knows whether the files are shards.
    return runs_of(datasets, runs), datasets


def leaderboard(
    baseline: Data,
    *candidates: Candidates,
    runs: str | None = None,
    rank_by: str | None = None,
    common: bool = False,
) -> pl.DataFrame:
    """One row a run, best first: its test against the baseline, `tied_with_best`, and every metric.

    Each run of each dataset is a candidate. With `runs="KEY=BASELINE"`, one dataset is split by that key.
    `rank_by` is the lead metric, if not `mean_logp`, `mrr` or `reranking_heldout_accuracy`.
    """
    compared, _ = _runs(baseline, candidates, runs)
    sides = sides_of(compared)
    first = sides[compared.baseline.name]
    found = each_candidate(compared, lambda run: comparison.compare(Pairing(first, sides[run.name], common)))
    return standings_of(compared, sides, found, rank_by).board


def changes(baseline: Data, candidate: Data, by: By = "target", *, common: bool = False) -> pl.DataFrame:
    """Where the difference arose: each group's contribution to it, from largest gain to largest loss."""
    return comparison.compare(_pairing(baseline, candidate, common), changes_by=[by]).changes[0]


def compare_report(
    baseline: Data,
    candidate: Candidates,
    *,
    common: bool = False,
    text: bool = True,
    fail_if_worse: str | Sequence[str] = (),
    allow: str | Sequence[str] = (),
    by: By = None,
    runs: str | None = None,
    rank_by: str | None = None,
) -> Report:
    """`compare`, `changes` and `leaderboard` as a report. `candidate` may be a list, or hold many runs.

    With `runs`, it is the empty list.
    `fail_if_worse` takes `METRIC` or `METRIC:TOLERANCE`, and sets the report's `passed` and `reasons`.
    `allow` names warnings that do not fail it. `text=False` leaves users' text out.
    """
    rules = ComparisonRules(fail_if_worse, allowed_codes(allow, all_rules()))
    compared, datasets = _runs(baseline, [candidate], runs)
    document = comparison_document(compared, common, text, rules, by, rank_by)
    settings = {"common": "yes" if common else None, "runs": runs, "rank_by": rank_by}
    document.settings |= {name: value for name, value in settings.items() if value}
    return Report(document, datasets, text)


def show(
    log: Data,
    *,
    against: Data | None = None,
    worst: bool = False,
    limit: int | None = 20,
    common: bool = False,
    challenge: str | None = None,
) -> TokenView:
    """At most `limit` messages, each token marked by its outcome or by its change `against` a baseline.

    `worst` puts first the messages with the lowest mean score, or with the largest loss.
    `challenge` chooses among those of a mixed log: `entropy`, `completion` or `reranking`.
    """
    require_limit(limit)
    if isinstance(log, Dataset):
        require_records(tables_of(log, _FORMAT))
    source = source_of(log, _FORMAT)
    challenge = passages.challenge_named(challenge, source)
    if against is None:
        return TokenView(laid_out(passages.passages(source, limit, worst, challenge), "mean score"))
    pairing = _pairing(against, log, common)
    find = partial(
        passages.changed_in_bucket, run=pairing.names[1], limit=limit, worst=worst, challenge=challenge
    )
    buckets = pairing.map(find, whole_messages=True)
    return TokenView(laid_out(passages.changed_passages(list(buckets), limit, worst), "total change"))
