"""Analyses of Lean error labels. Each takes a dataset, or its main table after any filter.

`verdicts` may also be a batch job, a frame of answers as they came, or a list of any of those.
"""

import warnings
from collections.abc import Sequence

import polars as pl

from jsonl_analytics.api.applying import FactTable, settings_of, with_tables_read
from jsonl_analytics.api.arguments import Data, dataset_of, flattened, require_format, tables_for_analysis
from jsonl_analytics.api.comparing import report_of, request_of
from jsonl_analytics.api.dataset import Dataset, with_keywords, with_settings
from jsonl_analytics.api.frames import is_a_built_in_table
from jsonl_analytics.api.reading import read
from jsonl_analytics.api.reports import Report, TokenView, require_limit
from jsonl_analytics.core.quality import require_records
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean import analysis as gold_labels
from jsonl_analytics.formats.lean.agreement import agreement as label_agreement
from jsonl_analytics.formats.lean.verdicts import scoring
from jsonl_analytics.formats.lean.verdicts.cells import Answers, ScoringOptions
from jsonl_analytics.formats.lean.verdicts.disputes import laid_out
from jsonl_analytics.formats.lean.verdicts.report import answer_counts
from jsonl_analytics.formats.lean.verdicts.score_report import scores
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.query.fields import UnknownKeyError, nearest_miss
from jsonl_analytics.query.grouping import By
from jsonl_analytics.settings import strings_of
from jsonl_analytics.sources.records import is_frame
from jsonl_analytics.wording import counted

__all__ = [
    "agreement",
    "agreement_report",
    "answers",
    "breakdown",
    "compare",
    "disagreements",
    "labels",
    "score",
    "score_report",
    "show",
]

_GOLD, _VERDICTS = "lean", "lean-verdicts"

Verdicts = Data | Sequence[Data]


def __dir__() -> list[str]:
    return __all__


def breakdown(gold: Data, by: By = None, *, of: str = "primary") -> pl.DataFrame:
    """Give problems for each label, with shares and 95% Wilson intervals.

    `share_of` says what they are shares of.
    `of` is `verdict`, `primary`, `secondary`, `primary_or_secondary`, `cooccurrence`, `detail_tag` or
    `meta_tag`. All but the first two need the dataset.
    """
    return gold_labels.breakdown(tables_for_analysis(gold, _GOLD), by, of)


def labels(gold: Data, *, view: str = "category") -> pl.DataFrame:
    """Give the expected answers: one row for each problem and `category`, or for each problem if `binary`."""
    return gold_labels.labels(tables_for_analysis(gold, _GOLD), view)


def answers(verdicts: Data, by: By = ("judge", "category")) -> pl.DataFrame:
    """Give counts of what the judges answered. It needs no gold labels."""
    return answer_counts(tables_for_analysis(verdicts, _VERDICTS), by)


def _judges(verdicts: Verdicts) -> list[Dataset]:
    datasets = []
    for data in flattened([verdicts]):
        if is_frame(data) and not is_a_built_in_table(data):
            datasets.append(read(data, format=_VERDICTS))
            # The caller never sees this dataset, nor its issues.
            if datasets[-1].rejected:
                line, cause = datasets[-1].issues.filter(severity="error").select("line", "message").row(0)
                rows = counted(datasets[-1].rejected, "rejected row")
                warnings.warn(
                    f"the frame of answers has {rows}, the first in row {line}: {cause}", stacklevel=1
                )
        else:
            datasets.append(dataset_of(data, _VERDICTS))
        if datasets[-1].format != "batch":
            require_format(datasets[-1], _VERDICTS)
    if not datasets:
        raise UsageError("give the answers of at least one judge")
    return datasets


def _answers(gold: Data, verdicts: Verdicts, single_label: bool, answered_only: bool) -> Answers:
    sources = (
        [tables_for_analysis(verdicts, _VERDICTS)]
        if is_a_built_in_table(verdicts)
        else [judge._prepared for judge in _judges(verdicts)]
    )
    return Answers(tables_for_analysis(gold, _GOLD), sources, ScoringOptions(single_label, answered_only))


def score(
    gold: Data,
    verdicts: Verdicts,
    by: By = None,
    *,
    view: str | None = None,
    baselines: bool = False,
    single_label: bool = False,
    answered_only: bool = False,
) -> pl.DataFrame:
    """Give one row for each judge, or each group of its cells, with 95% intervals over problems.

    `view` is `category`, `lenient` or `binary`. By default it is `category`, or `binary` for a judge that
    gave only binary answers. `baselines` adds the judges that always say NO and always say YES.
    `single_label` takes a problem's unanswered categories for NO. `answered_only` scores each judge on the
    problems that it has an answer for.
    """
    return scoring.score(_answers(gold, verdicts, single_label, answered_only), by, view, baselines)


def compare(
    gold: Data,
    verdicts: Verdicts,
    *,
    view: str | None = None,
    single_label: bool = False,
    answered_only: bool = False,
) -> pl.DataFrame:
    """Give paired differences between every two judges, with intervals, p-values and verdicts."""
    return scoring.differences(_answers(gold, verdicts, single_label, answered_only), view)


def disagreements(
    gold: Data,
    verdicts: Verdicts,
    *,
    view: str | None = None,
    single_label: bool = False,
    answered_only: bool = False,
) -> pl.DataFrame:
    """Give each wrong, unreadable or missing answer, beside the gold explanation."""
    return scoring.disagreements(_answers(gold, verdicts, single_label, answered_only), view)


def _narrowed(
    gold: Data, verdicts: Verdicts | None, where: str | Sequence[str], join: FactTable | Sequence[FactTable]
) -> list[Dataset]:
    """Give the problems, then the judges. A condition that names no key of a problem is for the judges."""
    joins = with_tables_read(settings_of({"join": join}, "read"), FORMATS.values())
    (problems,) = with_settings([dataset_of(gold, _GOLD)], joins)
    require_format(problems, _GOLD)
    judges = [] if verdicts is None else _judges(verdicts)
    for condition in strings_of("where", where):
        try:
            problems = problems.where(condition)
        except UnknownKeyError as of_problems:
            if not judges:
                raise
            try:
                judges = with_keywords(judges, {"where": condition}, "read")
            except UnknownKeyError as of_answers:
                raise nearest_miss([of_problems, of_answers]) from None
    require_records(*(dataset._prepared for dataset in (problems, *judges)))
    return [problems, *judges]


def score_report(
    gold: Data,
    verdicts: Verdicts,
    *,
    text: bool = True,
    where: str | Sequence[str] = (),
    join: FactTable | Sequence[FactTable] = None,
    single_label: bool = False,
    answered_only: bool = False,
) -> Report:
    """Give every score, difference and disagreement as a report. `text=False` leaves the explanations out.

    `join` is for the problems. Each condition in `where` chooses problems, or failing that, whole judges.
    """
    datasets = _narrowed(gold, verdicts, where, join)
    inputs = [dataset._prepared for dataset in datasets]
    answers = Answers(inputs[0], inputs[1:], ScoringOptions(single_label, answered_only))
    return Report(scores(answers, inputs, text), datasets, text)


def show(
    gold: Data,
    verdicts: Verdicts | None = None,
    *,
    worst: bool = False,
    limit: int | None = 20,
    where: str | Sequence[str] = (),
    join: FactTable | Sequence[FactTable] = None,
    single_label: bool = False,
) -> TokenView:
    """Give at most `limit` problems with their code, labels and explanation, and any judges' answers.

    `worst` puts first the problems that most judges dispute. `where` and `join` are as in `score_report`.
    """
    require_limit(limit)
    if worst and verdicts is None:
        raise UsageError("--worst sorts by the judges that dispute a label; give their answers too")
    problems, *judges = (dataset._prepared for dataset in _narrowed(gold, verdicts, where, join))
    answers = Answers(problems, judges, ScoringOptions(single_label)) if judges else None
    return TokenView(laid_out(problems, answers, worst, limit))


def agreement(first: Data, second: Data, by: By = None) -> pl.DataFrame:
    """Give the `share` of problems with one primary label in both sets and Cohen's `kappa`, with intervals.

    Problems are matched by `id`. `by` gives a row for each group of the first set.
    """
    return label_agreement(tables_for_analysis(first, _GOLD), tables_for_analysis(second, _GOLD), by)


def agreement_report(first: Data, second: Data, *, by: By = None, text: bool = True) -> Report:
    """Give `agreement` as a report, with the confusion matrix and the problems that changed, came or went."""
    return report_of(_GOLD, first, [second], request_of(by=by, text=text))
