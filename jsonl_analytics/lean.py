"""Analyses of Lean error labels. Each takes a dataset, or its first table after any filter."""

from collections.abc import Sequence

import polars as pl

from jsonl_analytics.api.applying import facts_given, with_questions
from jsonl_analytics.api.arguments import Data, dataset_of, source_of, tables_of
from jsonl_analytics.api.provenance import FactTable
from jsonl_analytics.api.reports import Report
from jsonl_analytics.formats.lean import analysis as gold_labels
from jsonl_analytics.formats.lean_verdicts.analysis import scoring
from jsonl_analytics.formats.lean_verdicts.analysis.answers import answer_counts
from jsonl_analytics.formats.lean_verdicts.analysis.cells import Answers
from jsonl_analytics.formats.lean_verdicts.score_report import scores
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.stats.fields import UnknownKeyError, nearest_miss
from jsonl_analytics.stats.gates import strings_of
from jsonl_analytics.tables.format import By
from jsonl_analytics.tables.quality import require_records

__all__ = ["answers", "breakdown", "compare", "disagreements", "labels", "score", "score_report"]

_GOLD, _VERDICTS = "lean", "lean-verdicts"


def __dir__() -> list[str]:
    return __all__


def breakdown(gold: Data, by: By = None, *, of: str = "primary") -> pl.DataFrame:
    """Problems for each label, with shares and 95% Wilson intervals. `share_of` says what they are shares of.

    `of` is `verdict`, `primary`, `secondary`, `primary_or_secondary`, `cooccurrence`, `detail_tag` or
    `meta_tag`. All but the first two need the dataset.
    """
    return gold_labels.breakdown(source_of(gold, _GOLD), by, of)


def labels(gold: Data, *, view: str = "category") -> pl.DataFrame:
    """The expected answers: one row for each problem and `category`, or for each problem if `binary`."""
    return gold_labels.labels(source_of(gold, _GOLD), view)


def answers(verdicts: Data, by: By = ("judge", "category")) -> pl.DataFrame:
    """Counts of what the judges answered. It needs no gold labels."""
    return answer_counts(source_of(verdicts, _VERDICTS), by)


def _answers(gold: Data, verdicts: Data) -> Answers:
    return Answers(source_of(gold, _GOLD), source_of(verdicts, _VERDICTS))


def score(
    gold: Data, verdicts: Data, by: By = None, *, view: str | None = None, baselines: bool = False
) -> pl.DataFrame:
    """One row for each judge, or each group of its cells, with 95% intervals over problems.

    `view` is `category`, `lenient` or `binary`. By default it is `category`, or `binary` for a judge that
    gave only binary answers. `baselines` adds the judges that always say NO and always say YES.
    """
    return scoring.score(_answers(gold, verdicts), by, view, baselines)


def compare(gold: Data, verdicts: Data, *, view: str | None = None) -> pl.DataFrame:
    """Paired differences between every two judges, with intervals, p-values and verdicts."""
    return scoring.differences(_answers(gold, verdicts), view)


def disagreements(gold: Data, verdicts: Data, *, view: str | None = None) -> pl.DataFrame:
    """Each wrong, unreadable or missing answer, beside the gold explanation."""
    return scoring.disagreements(_answers(gold, verdicts), view)


def score_report(
    gold: Data,
    verdicts: Data,
    *,
    text: bool = True,
    where: str | Sequence[str] = (),
    join: FactTable | Sequence[FactTable] = None,
) -> Report:
    """Every score, difference and disagreement as a report. `text=False` leaves the explanations out.

    `join` is for the problems. Each condition in `where` chooses problems, or failing that, whole judges.
    """
    (problems,) = with_questions([dataset_of(gold, _GOLD)], facts_given(join, FORMATS.values()), [])
    answers = dataset_of(verdicts, _VERDICTS)
    for condition in strings_of("where", where):
        try:
            problems = problems.where(condition)
        except UnknownKeyError as of_problems:
            try:
                answers = answers.where(condition)
            except UnknownKeyError as of_answers:
                raise nearest_miss([of_problems, of_answers]) from None
    both = tables_of(problems, _GOLD), tables_of(answers, _VERDICTS)
    require_records(*both)
    return Report(scores(*both, text), [problems, answers], text)
