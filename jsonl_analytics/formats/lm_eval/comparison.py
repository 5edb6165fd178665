"""Compares runs of the harness: pairs their documents, and tests every score and the average."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import polars as pl

from jsonl_analytics.comparing.by_task import TaskColumn, runs_by_task, stars_explained
from jsonl_analytics.comparing.driver import stacked
from jsonl_analytics.comparing.gate import pairs_in_words, strictest, tolerance_in, why_a_metric_fails
from jsonl_analytics.comparing.keys import KeyPairing, key_names
from jsonl_analytics.comparing.method import (
    Comparison,
    Difference,
    Method,
    Request,
    Wording,
    grounds_of,
    require_one_direction,
    unpaired_caveat,
)
from jsonl_analytics.comparing.pairing import Pairs
from jsonl_analytics.comparing.report import difference_chart
from jsonl_analytics.comparing.runs import ComparedDataset, Runs, key_and_baseline, runs_of
from jsonl_analytics.comparing.standings import RUN_INTERVALS, Standings, as_tests
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lm_eval import names, report, scoring
from jsonl_analytics.formats.lm_eval.scores import AVERAGE, MainScores, Scores, scores_of, scores_of_run
from jsonl_analytics.formats.lm_eval.scoring import AS_REPORTED
from jsonl_analytics.formats.lm_eval.tables import SCORE_KEYS
from jsonl_analytics.query.grouping import NO_KEYS, Keys
from jsonl_analytics.reporting.model import Chart, Document, ReportTable, RunTable, Section
from jsonl_analytics.run_names import natural_order, short_names
from jsonl_analytics.stats import intervals, paired
from jsonl_analytics.wording import counted, first_few, once_each, suggestion

T = TypeVar("T")

_PAIRING_KEYS = ("task", "filter", "doc_id")
_TASK, _FILTER, _DOC_ID = key_names(3)
_SHOWN = ("task", "metric", "baseline", "candidate", "difference", "p_adjusted", "verdict")
_TESTS = (
    "exact McNemar test for zeros and ones, paired t test for other means, paired jackknife for other "
    "scores, and Welch's t test for a macro average"
)
_MOST_REASONS = 10


def runs_to_compare(inputs: Sequence[ComparedDataset], split: str | None) -> Runs:
    """One input may hold all the runs. Unless `split` names the baseline, it is the first to be evaluated."""
    if len(inputs) > 1:
        return runs_of(inputs, split)
    runs = {run.name: run for run in sorted(inputs[0].tables.runs(), key=lambda run: natural_order(run.name))}
    times = {name: min(map(names.time_of, run.files)) for name, run in runs.items()}
    name = min(times, key=times.__getitem__)
    if split is not None:
        key, name = key_and_baseline(split)
        if key != "run":
            raise UsageError(f"--runs {split}: each model's folder is a run here, so give --runs run=FOLDER")
        if name not in runs:
            raise UsageError(f"--runs {split}: there is no such run; {suggestion(name, runs)}")
    baseline = runs.pop(name)
    if not runs:
        raise UsageError(f"{name} is the only run; give a candidate, or a folder that holds several models")
    if split is None and not times[name]:
        raise UsageError(
            "the file names do not say which run came first; name the baseline with --runs run=FOLDER"
        )
    if split is None:
        warnings.warn(
            f"{name} is the baseline, as it came first; --runs run=FOLDER picks another", stacklevel=1
        )
    return Runs(baseline, list(runs.values()), [baseline, *runs.values()])


class SamplePairing(KeyPairing):
    """The pairs have each sample's `record`, its hashes, and a list of its `values`."""

    def __init__(self, baseline: Tables, candidate: Tables, groups: Keys = NO_KEYS) -> None:
        for run in (baseline, candidate):
            if run.counts.errors["surplus_samples"]:
                raise UsageError(
                    f"{run.name} has surplus samples, so it cannot be paired; validate names them"
                )
        old, new = (run.with_view("samples", _with_values) for run in (baseline, candidate))
        doc = pl.when(pl.col("doc").is_not_null()).then(pl.col("doc").hash())
        columns = [pl.col("record", "doc_hash", "prompt_hash", "values"), doc]
        super().__init__((old, new), _PAIRING_KEYS, (columns, columns), groups)
        self.noun = "sample"

    def map(self, function: Callable[[Pairs], T]) -> Iterator[T]:
        return super().map(partial(_on_the_same_documents, function))

    def common_hint(self) -> str:
        return "--common compares the tasks and documents that both have"


def _with_values(part: Part) -> pl.LazyFrame:
    values = (
        part["sample_metrics"].group_by("record").agg(values=pl.struct("metric", "value", "second_value"))
    )
    return part["samples"].filter("is_latest").join(values, on="record", how="left", maintain_order="left")


def _on_the_same_documents(function: Callable[[Pairs], T], pairs: Pairs) -> T:
    old, new = pairs
    # Old releases have no hashes.
    differs = (old["doc_hash"] != new["doc_hash"]).fill_null(old["doc"] != new["doc"])
    if (others := differs.arg_true()).len():
        one, other = old.row(others[0], named=True), new.row(others[0], named=True)
        key = "doc_hash" if one["doc_hash"] and other["doc_hash"] else "doc"
        raise UsageError(
            f"the runs have different documents: in {one[_TASK]}, the {key} of doc_id {one[_DOC_ID]} "
            f"differs between {one['place']} and {other['place']}; evaluate both on one version of the data"
        )
    return function(pairs)


def values_of_pairs(keys: list[str], pairs: Pairs) -> pl.DataFrame:
    """Give a row for each metric of each pair, as `scoring.MapValues` has it, with the `pair`'s index."""
    old, new = (
        rows.select("values").with_row_index("pair").explode("values").unnest("values").drop_nulls("metric")
        .rename({"value": side, "second_value": f"{side}:second"})
        for side, rows in zip(paired.RUNS, pairs, strict=True)
    )  # fmt: skip
    both = old.join(new, on=["pair", "metric"], how="full", coalesce=True, maintain_order="left_right")
    return both.hstack(pairs.baseline.select(*keys, task=_TASK, filter=_FILTER)[both["pair"]])


def _tasks_with_other_prompts(pairs: Pairs) -> pl.Series:
    return (
        pairs.baseline[_TASK].filter(pairs.baseline["prompt_hash"] != pairs.candidate["prompt_hash"]).unique()
    )


@dataclass(frozen=True)
class TaskComparison(Comparison):
    by_task: pl.DataFrame
    other_prompts: list[str]
    """In these tasks the runs were prompted differently."""


class PairedTasks(Method[TaskComparison]):
    row_noun = unpaired_noun = "sample"

    def __init__(self, runs: Runs, request: Request) -> None:
        super().__init__(runs, request._replace(by=report.further_keys(request.by)))
        require_one_direction(request.lower_is_better, request.higher_is_better)
        self._stated = dict.fromkeys(request.lower_is_better, False) | dict.fromkeys(
            request.higher_is_better, True
        )
        self._all_runs = [runs.baseline, *runs.candidates]
        self._scores = [scores_of_run(run, stated=self._stated) for run in self._all_runs]
        self._main = MainScores.of(self._scores, request.rank_by)
        self._terms = self._main.terms(self._scores)
        for metric, is_higher in self._stated.items():
            self._scores_named(metric, "--higher-is-better" if is_higher else "--lower-is-better")
        self.tolerances = strictest(map(self._guard, request.fail_if_worse))

    def _scores_named(self, metric: str, option: str) -> pl.DataFrame:
        scores = self._scores[0].tests
        if metric not in scores["metric"]:
            hint = suggestion(metric, [*scores["metric"], AVERAGE])
            raise UsageError(
                f"{option} {metric}: no task of {self.runs.baseline.name} has that metric; {hint}"
            )
        return scores.filter(metric=metric)

    def _guard(self, argument: str) -> tuple[str, float]:
        metric, _, number = (piece.strip() for piece in argument.partition(":"))
        if (
            metric != AVERAGE
            and self._scores_named(metric, "--fail-if-worse")["higher_is_better"].has_nulls()
        ):
            raise UsageError(
                f"--fail-if-worse {metric}: no results file says which way is good, so give "
                f"--lower-is-better {metric} or --higher-is-better {metric}"
            )
        is_rate = self._terms[metric].kind == "rate"
        return metric, tolerance_in(argument, metric, number if ":" in argument else None, is_rate)

    def compare(self, candidate: Tables, groups: Keys, with_details: bool) -> TaskComparison:
        groups.require_row_by_row()
        baseline = self.runs.baseline
        pairing = SamplePairing(baseline, candidate)
        other_prompts = pl.concat(pairing.map(_tasks_with_other_prompts)).unique().sort().to_list()
        pairing.require_partners(self.request.common)
        scores, by_group = self._paired_scores(baseline, candidate, NO_KEYS), None
        if groups.names:
            by_group = self._main.average(self._paired_scores(baseline, candidate, groups), groups.names)
            by_group = as_tests(by_group, groups.names)
        average = as_tests(self._main.average(scores), [])
        if not average.height:
            average = pl.DataFrame(
                [{"metric": AVERAGE, "verdict": intervals.TOO_FEW, **dict.fromkeys(paired.COUNTS, 0)}],
                average.schema,
            )
        by_task = as_tests(scores.tests, ["task", "filter"]).drop(*RUN_INTERVALS)
        return TaskComparison(average, by_group, pairing.tally, by_task, other_prompts)

    def _paired_scores(self, old: Tables, new: Tables, keys: Keys) -> Scores:
        pairing = SamplePairing(old, new, keys)

        def map_values(function: Callable[[pl.DataFrame], pl.DataFrame]) -> Iterator[pl.DataFrame]:
            return pairing.map(lambda pairs: function(values_of_pairs(keys.names, pairs)))

        return scores_of(map_values, (old, new), keys.names, self._stated)

    def corrected(self, comparisons: dict[str, TaskComparison]) -> dict[str, TaskComparison]:
        by_task = intervals.corrected(stacked({name: one.by_task for name, one in comparisons.items()}))
        return {name: replace(one, by_task=by_task.filter(run=name)) for name, one in comparisons.items()}

    def p_value_between(self, one: str, other: str, metric: str) -> float | None:
        average = self._main.average(
            self._paired_scores(self.runs.named(one), self.runs.named(other), NO_KEYS)
        )
        p_value: float | None = average["p_value"][0] if average.height else None
        return p_value

    def main_metrics(self, differences: pl.DataFrame, shared: list[str]) -> dict[str, int]:
        return {AVERAGE: self._main.direction}

    def _guarded(self, comparison: TaskComparison, metric: str) -> dict[str, Difference | None]:
        """Give the test of each of the baseline's scores with this metric, or None if it has no partner."""
        if metric == AVERAGE:
            return {AVERAGE: comparison.by_metric()[AVERAGE]}
        tests = comparison.by_task.rows_by_key(SCORE_KEYS, named=True, include_key=True, unique=True)
        keys = self._scores[0].tests.filter(metric=metric).select(SCORE_KEYS).rows()
        return {scoring.name_of_score(*key): tests.get(key) for key in keys}

    def why_it_fails(self, comparison: TaskComparison, candidate: Tables) -> list[str]:
        reasons = list(self._gaps_in_the_average()) if AVERAGE in self.tolerances else []
        for metric, tolerance in self.tolerances.items():
            for score, row in self._guarded(comparison, metric).items():
                if row is None:
                    reasons.append(f"the candidate has no {score} to compare")
                elif row["verdict"] == AS_REPORTED:
                    reasons.append(f"{score} cannot be recomputed from the samples, so it cannot be tested")
                elif row["pairs"] and row["difference"] is None:
                    reasons.append(f"{score} cannot be judged, as it overflows")
                else:
                    reasons += why_a_metric_fails(row | {"metric": score}, tolerance, pairs_in_words(row))
                    if lost := row["only_in_baseline"]:
                        reasons.append(f"the candidate has no {score} in {counted(lost, 'sample')}")
        return [first_few(reasons, _MOST_REASONS)] if len(reasons) > _MOST_REASONS else reasons

    def _gaps_in_the_average(self) -> Iterator[str]:
        """Otherwise a run could pass by lacking a task on which it, or another candidate, does badly."""
        of_baseline = MainScores.of(self._scores[:1], self.request.rank_by).averaged
        for score in scoring.names_of_scores(
            of_baseline.join(self._main.averaged, on=SCORE_KEYS, how="anti")
        ):
            yield f"the average lacks {score}, as not every run's samples give it (--where can leave it out)"

    def why_it_passes(self, comparison: TaskComparison) -> Iterator[str]:
        for metric, tolerance in self.tolerances.items():
            rows = [
                row | {"metric": score} for score, row in self._guarded(comparison, metric).items() if row
            ]
            if len(rows) > 1:
                beyond = f" by more than {tolerance:g}" if tolerance else ""
                yield f"{metric} is not significantly worse{beyond} in any of its {len(rows)} scores"
            else:
                yield from (grounds_of(row, tolerance) for row in rows)

    def test_in_words(self, metric: str) -> str:
        return _TESTS

    def average_in_words(self) -> str:
        return self._main.in_words()

    def wording(self, standings: Standings, comparisons: Mapping[str, TaskComparison]) -> Wording:
        return Wording(self._terms, AVERAGE)

    def describe(
        self, section: Section, standings: Standings, comparisons: Mapping[str, TaskComparison]
    ) -> None:
        by_task = pl.concat(comparison.by_task for comparison in comparisons.values())
        section.alerts += report.alerts(self._all_runs)
        section.caveats += [self._main.in_words(), *report.caveats(self._all_runs, self._scores)]
        section.caveats += once_each({name: _caveats(one) for name, one in comparisons.items()})
        section.notes[:0] = [
            "Differences are candidate minus baseline, on documents paired by doc_id within a task and "
            "filter; pt is percentage points. In brackets: 95% intervals.",
            f"The tests are the {_TESTS}. A perplexity is tested on the log-likelihoods. For each metric, "
            "the p-values are adjusted by Holm's method over its tasks, groups and candidates.",
        ]
        shown = _SHOWN if standings.has_one_candidate else ("run", *_SHOWN)
        for_people = report.with_filter_in_task(by_task)
        table = ReportTable("", "By task", for_people, columns=shown, rows=report.MOST_ROWS)
        if standings.has_one_candidate:
            section.main_table = replace(table, title="")
            section.summary.append(_tally_of_verdicts(by_task))
            section.charts += self._charts(by_task)
            table = replace(table, rows=0)
        section.tables.append(ReportTable("by_task", "", by_task, pieces=[table]))

    def _charts(self, by_task: pl.DataFrame) -> Iterator[Chart]:
        for (metric,), tests in by_task.drop_nulls("low").partition_by("metric", as_dict=True).items():
            tests = report.with_filter_in_task(tests.head(report.MOST_CHARTED_SCORES)).with_columns(
                key="task"
            )
            yield difference_chart(
                metric, f"{metric}: difference from the baseline", tests, self._terms[metric]
            )

    def complete(
        self, document: Document, standings: Standings, comparisons: Mapping[str, TaskComparison]
    ) -> None:
        (section,), runs = document.sections, [run.name for run in self._all_runs]
        by_task = pl.concat(comparison.by_task for comparison in comparisons.values())
        tasks = list(report.task_columns(self._main, by_task))
        if self._main.averaged.height > 1:
            tasks.append((self._terms[AVERAGE], self._main.direction, standings.differences))
        columns = [
            TaskColumn.of_tests(term, direction, runs[0], tests, self.count_column)
            for term, direction, tests in tasks
            if tests.height
        ]
        family = "each metric's tasks and the candidates, and for the average over the candidates"
        caption = f"{self._main.in_words()} {stars_explained(short_names(runs)[0], _TESTS, family)}"
        table, paper = runs_by_task(section, runs, columns, "Scores by run and task", caption)
        section.tables.insert(0, replace(table, is_main=not standings.has_one_candidate))
        if self.request.by is None:
            document.run_table = RunTable(by_task, [paper])


def _caveats(comparison: TaskComparison) -> Iterator[str]:
    if comparison.tally.unpaired:
        yield unpaired_caveat(comparison.tally, "sample")
    if comparison.other_prompts:
        tasks = first_few(comparison.other_prompts)
        yield f"The prompts differ in {tasks}, as with other few-shot examples or another chat template."


def _tally_of_verdicts(by_task: pl.DataFrame) -> str:
    tested = by_task.filter(pl.col("verdict") != AS_REPORTED)
    worse = scoring.names_of_scores(tested.filter(verdict="worse"))
    better = (tested["verdict"] == "better").sum()
    which = f" ({first_few(worse, 3)})" if worse else ""
    verdicts = f"clearly better in {better or 'none'} and clearly worse in {len(worse) or 'none'}{which}"
    return f"Of {counted(tested.height, 'score')}, it is {verdicts}."
