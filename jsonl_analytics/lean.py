"""Analyses of Lean error labels, and of the judges that answer questions about them.

`gold` is a dataset of labels, or its `problems` frame. In scoring, it may also be a frame with the fields
of a label file, and `verdicts` may be a dataset, a path, a frame, or a list of these.
"""

import os
import warnings
from collections.abc import Sequence
from typing import Any, cast

import polars as pl

from jsonl_analytics.api.applying import (
    Conditions,
    FactTable,
    PathLike,
    conditions_of,
    settings_of,
    with_tables_read,
)
from jsonl_analytics.api.arguments import Data, dataset_of, flattened, require_format, tables_for_analysis
from jsonl_analytics.api.comparing import report_of, request_of
from jsonl_analytics.api.dataset import Dataset, with_keywords, with_settings
from jsonl_analytics.api.frames import format_of_frame, is_a_built_in_table
from jsonl_analytics.api.reading import read, read_all
from jsonl_analytics.api.reports import Report, TokenView, require_limit
from jsonl_analytics.core.quality import require_records
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats import commands
from jsonl_analytics.formats.lean import analysis as gold_labels
from jsonl_analytics.formats.lean.agreement import agreement as label_agreement
from jsonl_analytics.formats.lean.verdicts import scoring
from jsonl_analytics.formats.lean.verdicts.cells import Answers, ScoringOptions
from jsonl_analytics.formats.lean.verdicts.disputes import confusion_of, laid_out
from jsonl_analytics.formats.lean.verdicts.report import answer_counts
from jsonl_analytics.formats.lean.verdicts.score_report import scores
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.query.fields import UnknownKeyError, nearest_miss
from jsonl_analytics.query.grouping import By
from jsonl_analytics.sources.records import is_frame
from jsonl_analytics.wording import counted

__all__ = [
    "agreement",
    "agreement_report",
    "answers",
    "breakdown",
    "compare",
    "compare_report",
    "confusion",
    "disagreements",
    "labels",
    "metrics",
    "score",
    "score_report",
    "show",
]

_GOLD, _VERDICTS = "lean", "lean-verdicts"

Verdicts = Data | PathLike | Sequence[Data | PathLike]


def __dir__() -> list[str]:
    return __all__


def metrics(gold: Data, by: By = None) -> pl.DataFrame:
    """Count the `problems`, `errors` and `clean` problems in `gold`, overall or for each group of `by`.

    >>> ja.lean.metrics(ja.read("data/samples/lean/problems.jsonl")).rows()
    [(32, 27, 5)]
    """
    return gold_labels.counts(tables_for_analysis(gold, _GOLD), by)


def breakdown(gold: Data, by: By = None, *, of: str = "primary") -> pl.DataFrame:
    """Count the problems in `gold` that have each label, with shares and 95% Wilson intervals.

    - `of`: `verdict`, `primary`, `secondary`, `primary_or_secondary`, `cooccurrence`, `detail_tag` or
      `meta_tag`. All but the first two need a dataset, and not a frame.
    - `by`: gives the shares within each group, such as `source` or `tag`.

    >>> ja.lean.breakdown(ja.read("data/samples/lean/problems.jsonl"), of="verdict")["problems"].to_list()
    [27, 5]
    """
    return gold_labels.breakdown(tables_for_analysis(gold, _GOLD), by, of)


def labels(gold: Data, *, view: str = "category") -> pl.DataFrame:
    """Return the expected answer to each question about `gold`, in the `view` `category` or `binary`.

    >>> ja.lean.labels(ja.read("data/samples/lean/problems.jsonl")).height
    192
    """
    return gold_labels.labels(tables_for_analysis(gold, _GOLD), view)


def answers(verdicts: Data, by: By = ("judge", "category")) -> pl.DataFrame:
    """Count what the judges answered in a dataset of `verdicts`, for each group of `by`.

    >>> ja.lean.answers(ja.read("data/samples/lean/judge-*.jsonl"), by="judge").height
    2
    """
    return answer_counts(tables_for_analysis(verdicts, _VERDICTS), by)


def _labels(gold: Data) -> Data:
    """A frame of problems as they were logged, with their lists, is read as a file of them would be."""
    if not is_frame(gold) or "record" in _column_names(gold):
        return gold
    return _read_frame(gold, _GOLD, "labels")


def _column_names(frame: Any) -> list[str]:
    return list(frame.collect_schema() if isinstance(frame, pl.LazyFrame) else frame.columns)


def _read_frame(frame: Data, format: str, noun: str) -> Dataset:
    dataset = read(frame, format=format)
    require_records(dataset._prepared)
    if dataset.rejected:  # The caller never sees this dataset, nor its issues.
        line, cause = dataset.issues.filter(severity="error").select("line", "message").row(0)
        rows = counted(dataset.rejected, "rejected row")
        warnings.warn(f"the frame of {noun} has {rows}, the first in row {line}: {cause}", stacklevel=1)
    return dataset


def _answers_in_files(path: PathLike) -> list[Dataset]:
    datasets = [dataset for dataset in read_all(path, expect=_VERDICTS) if dataset.format in commands.ANSWERS]
    if not datasets:
        raise UsageError(f"{os.fspath(path)} has no answers of a judge")
    for note in (note for dataset in datasets for note in dataset.notes()):
        warnings.warn(note, stacklevel=1)
    return datasets


def _judges(verdicts: Verdicts) -> list[Dataset]:
    datasets = []
    for data in flattened([verdicts]):
        if is_frame(data) and not is_a_built_in_table(data):
            datasets.append(_read_frame(data, _VERDICTS, "answers"))
        elif isinstance(data, str | os.PathLike):
            datasets += _answers_in_files(data)
            continue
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
    return Answers(
        tables_for_analysis(_labels(gold), _GOLD), sources, ScoringOptions(single_label, answered_only)
    )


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
    """Score the `verdicts` against `gold`, and return a row for each judge, with 95% intervals.

    - `by`: gives a row for each group, such as `source`, `category`, `tag` or `secondary`.
    - `view`: `category`, `lenient` or `binary`. The default is `category` for a judge that names categories.
    - `baselines`: adds the judges that always say NO and always say YES.
    - `single_label`: takes the categories that a judge did not answer for NO.
    - `answered_only`: scores each judge on the problems that it has an answer for.

    >>> gold = ja.read("data/samples/lean/problems.jsonl")
    >>> ja.lean.score(gold, ja.read("data/samples/lean/judge-*.jsonl"))["f1"].round(2).to_list()
    [0.75, 0.51]
    """
    return scoring.score(_answers(gold, verdicts, single_label, answered_only), by, view, baselines)


def _are_labels(data: object) -> bool:
    if isinstance(data, Dataset):
        return data.format == _GOLD
    return isinstance(data, pl.DataFrame | pl.LazyFrame) and format_of_frame(data) == _GOLD


def compare(
    gold: Data,
    verdicts: Verdicts,
    *,
    by: By = None,
    view: str | None = None,
    single_label: bool = False,
    answered_only: bool = False,
) -> pl.DataFrame:
    """Compare every two judges in `verdicts` on `gold`, with paired tests. Or compare two sets of labels.

    `view`, `single_label` and `answered_only` are as in `score`. If `verdicts` is a second set of labels, the
    result is the `share` of equal primary labels and Cohen's `kappa`, for each group of `by`.

    >>> gold = ja.read("data/samples/lean/problems.jsonl")
    >>> ja.lean.compare(gold, gold)["kappa"].item()
    1.0
    """
    if _are_labels(verdicts):
        if view or single_label or answered_only:
            raise UsageError("view=, single_label= and answered_only= are for judges, and not for labels")
        return agreement(gold, cast(Data, verdicts), by)
    if by is not None:
        raise UsageError("by= is for two sets of labels; score() takes it for judges")
    return scoring.differences(_answers(gold, verdicts, single_label, answered_only), view)


def compare_report(baseline: Data, candidate: Data, *, by: By = None, text: bool = True) -> Report:
    """Return the report that compares the labels in `candidate` with those in `baseline`.

    `by` adds the agreement within each group. If `text` is false, explanations are left out.

    >>> gold = ja.read("data/samples/lean/problems.jsonl")
    >>> report = ja.lean.compare_report(gold, gold)
    """
    return report_of(_GOLD, baseline, [candidate], request_of(by=by, text=text))


def confusion(
    gold: Data, verdicts: Verdicts, *, single_label: bool = False, answered_only: bool = False
) -> pl.DataFrame:
    """Count the `problems` for each `judge` in `verdicts`, `label` in `gold`, and `answer`.

    An answer is a category, `clean`, `several` or `none`. `single_label` and `answered_only` are as in
    `score`. The chart is `score_report(...).charts["confusion_JUDGE"]`.

    >>> gold = ja.read("data/samples/lean/problems.jsonl")
    >>> ja.lean.confusion(gold, ja.read("data/samples/lean/judge-*.jsonl"))["problems"].sum()
    64
    """
    answers = _answers(gold, verdicts, single_label, answered_only)
    judges = [judge for judge in answers.judges if answers.natural_view(judge) == "category"]
    if not judges:
        raise UsageError("no answer names a category; score() has the four counts of the binary view")
    return pl.concat(
        confusion_of(answers, judge).select(pl.lit(judge).alias("judge"), pl.all()) for judge in judges
    )


def disagreements(
    gold: Data,
    verdicts: Verdicts,
    *,
    view: str | None = None,
    single_label: bool = False,
    answered_only: bool = False,
) -> pl.DataFrame:
    """Return each wrong, unreadable or missing answer in `verdicts`, beside the explanation in `gold`.

    `view`, `single_label` and `answered_only` are as in `score`.

    >>> wrong = ja.lean.disagreements(ja.read("data/samples/lean/problems.jsonl"), "data/samples/judges")
    """
    return scoring.disagreements(_answers(gold, verdicts, single_label, answered_only), view)


def _narrowed(
    gold: Data, verdicts: Verdicts | None, where: Conditions, join: FactTable | Sequence[FactTable]
) -> list[Dataset]:
    """Give the problems, then the judges. A condition that names no key of a problem is for the judges."""
    joins = with_tables_read(settings_of({"join": join}, "read"), FORMATS.values())
    (problems,) = with_settings([dataset_of(_labels(gold), _GOLD)], joins)
    require_format(problems, _GOLD)
    judges = [] if verdicts is None else _judges(verdicts)
    for condition in conditions_of(where):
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
    by: By = None,
    text: bool = True,
    where: Conditions = (),
    join: FactTable | Sequence[FactTable] = None,
    single_label: bool = False,
    answered_only: bool = False,
) -> Report:
    """Return the report of the `score` command, for `verdicts` against `gold`.

    - `by`, `single_label`, `answered_only`: as in `score`. If `text` is false, explanations are left out.
    - `where`: a condition on a problem's key filters the problems. A condition on `judge` chooses judges.
    - `join`: a table of facts about the problems.

    >>> report = ja.lean.score_report(ja.read("data/samples/lean/problems.jsonl"), "data/samples/judges")
    """
    datasets = _narrowed(gold, verdicts, where, join)
    inputs = [dataset._prepared for dataset in datasets]
    answers = Answers(inputs[0], inputs[1:], ScoringOptions(single_label, answered_only))
    return Report(scores(answers, inputs, by, text), datasets, text)


def show(
    gold: Data,
    verdicts: Verdicts | None = None,
    *,
    worst: bool = False,
    limit: int | None = 20,
    where: Conditions = (),
    join: FactTable | Sequence[FactTable] = None,
    single_label: bool = False,
) -> TokenView:
    """Return the first `limit` problems in `gold`, with their code, labels and any `verdicts`.

    `worst` puts first the problems that most judges dispute. `where`, `join` and `single_label` are as in
    `score_report`.

    >>> view = ja.lean.show(ja.read("data/samples/lean/problems.jsonl"), where="tag = 'missing_hypothesis'")
    """
    require_limit(limit)
    if worst and verdicts is None:
        raise UsageError("--worst sorts by the judges that dispute a label; give their answers too")
    problems, *judges = (dataset._prepared for dataset in _narrowed(gold, verdicts, where, join))
    answers = Answers(problems, judges, ScoringOptions(single_label)) if judges else None
    return TokenView(laid_out(problems, answers, worst, limit))


def agreement(first: Data, second: Data, by: By = None) -> pl.DataFrame:
    """An older name for `compare` on two sets of labels."""
    return label_agreement(tables_for_analysis(first, _GOLD), tables_for_analysis(second, _GOLD), by)


def agreement_report(first: Data, second: Data, *, by: By = None, text: bool = True) -> Report:
    """An older name for `compare_report`."""
    return compare_report(first, second, by=by, text=text)
