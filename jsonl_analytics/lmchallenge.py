"""Analyses of LM Challenge logs. Each takes a dataset, or its `tokens` table after any filter."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from jsonl_analytics.api.arguments import Data, tables_for_analysis
from jsonl_analytics.api.comparing import Candidates, leaderboard_of, report_of, request_of
from jsonl_analytics.api.dataset import Dataset, with_keywords
from jsonl_analytics.api.reports import Report, TokenView, require_limit
from jsonl_analytics.comparing import driver
from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.core.quality import require_records
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge import differences, passages
from jsonl_analytics.formats.lmchallenge import metrics as measures
from jsonl_analytics.formats.lmchallenge.comparison import PairedTokens
from jsonl_analytics.formats.lmchallenge.pairing import Run, TokenPairing
from jsonl_analytics.formats.lmchallenge.passages import laid_out
from jsonl_analytics.formats.lmchallenge.tables import USUAL_CHOICES
from jsonl_analytics.query.grouping import By, Keys

__all__ = ["changes", "compare", "compare_report", "leaderboard", "metrics", "show"]

_FORMAT = "lmchallenge"


def __dir__() -> list[str]:
    return __all__


def metrics(log: Data, by: By = None, *, completion_choices: int = USUAL_CHOICES) -> pl.DataFrame:
    """Give one row for each run, or each group within it. `NAME_low` and `NAME_high` bound a 95% interval.

    `by` is `user`, `target`, `length`, `position`, any column, key in `extra` or expression, or a list.
    `completion_choices` is how many completions a user is taken to see.
    """
    if completion_choices != USUAL_CHOICES:
        if not isinstance(log, Dataset):
            raise UsageError("completion_choices needs the completions table: pass the dataset, not a frame")
        (log,) = with_keywords([log], {"completion_choices": completion_choices}, "report")
    return measures.metrics(tables_for_analysis(log, _FORMAT), by)


def compare(baseline: Data, candidate: Data, *, common: bool = False, by: By = None) -> pl.DataFrame:
    """Give one row a metric: both values, candidate minus baseline, its interval, a p-value and a verdict.

    Runs of different text are refused, unless `common` asks to compare the part that they share.
    `by` gives those rows for each group, with `p_adjusted` for the number of groups.
    """
    old, new = tables_for_analysis(baseline, _FORMAT), tables_for_analysis(candidate, _FORMAT)
    return driver.differences(PairedTokens(Runs(old, [new], [old, new]), request_of(common=common, by=by)))


def leaderboard(
    baseline: Data,
    *candidates: Candidates,
    runs: str | None = None,
    rank_by: str | None = None,
    common: bool = False,
) -> pl.DataFrame:
    """Give one row a run, best first: its test against the baseline, `tied_with_best`, and every metric.

    Each run of each dataset is a candidate. With `runs="KEY=BASELINE"`, one dataset is split by that key.
    `rank_by` is the lead metric, if not `mean_logp`, `mrr` or `reranking_heldout_accuracy`.
    """
    return leaderboard_of(
        _FORMAT, baseline, candidates, request_of(runs=runs, rank_by=rank_by, common=common)
    )


def changes(baseline: Data, candidate: Data, by: By = "target", *, common: bool = False) -> pl.DataFrame:
    """Show where the difference arose: each group's contribution to it, from largest gain to largest loss."""
    old, new = (
        Run(tables_for_analysis(baseline, _FORMAT), "baseline"),
        Run(tables_for_analysis(candidate, _FORMAT), "candidate"),
    )
    plan = differences.Plan(changes_by={"by": Keys.of(by, old.tables)})
    return differences.compare(old, new, plan, common).changes["by"]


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
    """Give `compare`, `changes` and `leaderboard` as a report. `candidate` may be a list, or hold many runs.

    When `runs` splits one input into several runs, pass `candidate=[]`.
    `fail_if_worse` takes `METRIC` or `METRIC:TOLERANCE`, and sets the report's `passed` and `reasons`.
    `allow` names warnings that do not fail it. `text=False` leaves users' text out.
    """
    request = request_of(
        common=common, text=text, fail_if_worse=fail_if_worse, allow=allow, by=by, runs=runs, rank_by=rank_by
    )
    return report_of(_FORMAT, baseline, [candidate], request)


def show(
    log: Data,
    *,
    against: Data | None = None,
    worst: bool = False,
    limit: int | None = 20,
    common: bool = False,
    challenge: str | None = None,
) -> TokenView:
    """Give at most `limit` messages, each token marked by its outcome or by its change `against` a baseline.

    `worst` puts first the messages with the lowest mean score, or with the largest loss.
    `challenge` chooses among those of a mixed log: `entropy`, `completion` or `reranking`.
    """
    require_limit(limit)
    tables = tables_for_analysis(log, _FORMAT)
    if isinstance(log, Dataset):
        require_records(tables)
    challenge = passages.challenge_named(challenge, tables)
    if against is None:
        return TokenView(laid_out(passages.passages(tables, limit, worst, challenge), "mean score"))
    old, new = Run(tables_for_analysis(against, _FORMAT), "baseline"), Run(tables, "candidate")
    pairing = TokenPairing(old, new, whole_messages=True)
    find = partial(passages.changed_in_bucket, run=new.name, limit=limit, worst=worst, challenge=challenge)
    buckets = list(pairing.map(find))
    pairing.require_partners(common)
    return TokenView(laid_out(passages.changed_passages(buckets, limit, worst), "total change"))
