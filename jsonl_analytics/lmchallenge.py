"""Analyses of LM Challenge logs. Each takes a dataset, or its `tokens` frame after any filter."""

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
    """Return a row of metrics for each run of a `log`. `NAME_low` and `NAME_high` are a 95% interval.

    - `by`: gives a row for each group: `user`, `target`, `length`, `position`, any key or an expression.
    - `completion_choices`: how many completions a user is taken to see.

    >>> ja.lmchallenge.metrics(ja.read("data/samples/lmchallenge/3gram.wc.jsonl.gz"), by="user").height
    3
    """
    if completion_choices != USUAL_CHOICES:
        if not isinstance(log, Dataset):
            raise UsageError("completion_choices needs the completions table: pass the dataset, not a frame")
        (log,) = with_keywords([log], {"completion_choices": completion_choices}, "report")
    return measures.metrics(tables_for_analysis(log, _FORMAT), by)


def compare(baseline: Data, candidate: Data, *, common: bool = False, by: By = None) -> pl.DataFrame:
    """Return a row for each metric: the `baseline`, the `candidate`, their difference and its paired test.

    `by` gives those rows for each group. `common` compares the shared part of runs whose text differs.

    >>> baseline = ja.read("data/samples/lmchallenge/2gram.we.jsonl.gz")
    >>> ja.lmchallenge.compare(baseline, ja.read("data/samples/lmchallenge/3gram.we.jsonl.gz"))["verdict"][0]
    'better'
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
    """Return a row for each run, best first, with its test against the baseline and every metric.

    `baseline`, `candidates`, `runs`, `rank_by` and `common` are as in `ja.compare`.

    >>> baseline = ja.read("data/samples/checkpoints/step-200.jsonl.gz")
    >>> ja.lmchallenge.leaderboard(baseline, ja.read("data/samples/checkpoints"))["run"][0]
    'step-4000.jsonl.gz'
    """
    return leaderboard_of(
        _FORMAT, baseline, candidates, request_of(runs=runs, rank_by=rank_by, common=common)
    )


def changes(baseline: Data, candidate: Data, by: By = "target", *, common: bool = False) -> pl.DataFrame:
    """Split the difference between a `baseline` and a `candidate` among the groups of `by`.

    The largest gain comes first. `common` is as in `compare`.

    >>> baseline = ja.read("data/samples/lmchallenge/2gram.we.jsonl.gz")
    >>> words = ja.lmchallenge.changes(baseline, ja.read("data/samples/lmchallenge/3gram.we.jsonl.gz"))
    """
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
    """Return the report that compares a `candidate`, or a list of them, with a `baseline`.

    `common`, `text`, `fail_if_worse`, `allow`, `by`, `runs` and `rank_by` are as in `ja.compare`. When `runs`
    splits one input into several runs, pass `candidate=[]`.

    >>> baseline = ja.read("data/samples/lmchallenge/2gram.we.jsonl.gz")
    >>> candidate = ja.read("data/samples/lmchallenge/3gram.we.jsonl.gz")
    >>> report = ja.lmchallenge.compare_report(baseline, candidate)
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
    """Return the first `limit` messages of a `log`, with each token marked by its outcome.

    - `against`: a baseline. Each token is then marked by its change. `common` is as in `compare`.
    - `worst`: puts first the messages with the lowest mean score, or the largest loss.
    - `challenge`: `entropy`, `completion` or `reranking`, in a log that has several.

    >>> view = ja.lmchallenge.show(ja.read("data/samples/lmchallenge/3gram.wc.jsonl.gz"), worst=True, limit=2)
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
