"""The default method of comparing: a paired test of each value, over rows or items with the same keys."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from jsonl_analytics.comparing.bucket_sums import (
    METRIC,
    BucketSums,
    sums_of_items,
    sums_of_paired_tries,
    sums_of_rows,
    value_column,
)
from jsonl_analytics.comparing.gate import pairs_in_words, strictest, tolerance_in, why_a_metric_fails
from jsonl_analytics.comparing.keys import KeyPairing
from jsonl_analytics.comparing.method import (
    Comparison,
    Method,
    Request,
    Wording,
    require_one_direction,
    unpaired_caveat,
)
from jsonl_analytics.comparing.report import difference_chart
from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.comparing.standings import Standings, as_tests
from jsonl_analytics.core.declarations import Glossary, Term
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.query.averaging import Averaging, Metric, key_columns, number_in
from jsonl_analytics.query.grouping import NO_KEYS, Keys
from jsonl_analytics.reporting.model import ReportTable, Section
from jsonl_analytics.stats import paired
from jsonl_analytics.stats.gates import LEAST_SHARE
from jsonl_analytics.wording import counted, first_few, once_each, suggestion

_SHOWN = ("metric", "baseline", "candidate", "difference", "p_value", "pairs", "verdict")
_MOST_RANKED = 30
_MOST_CHARTS = 30


@dataclass(frozen=True)
class MeansComparison(Comparison):
    one_sided: list[str]
    """Only one of the two runs has a number or a boolean under these labels."""
    gaps: pl.DataFrame
    """Each `metric` has the counts of `BucketSums.gaps`."""
    tries: pl.DataFrame
    lost_groups: list[str]
    """The baseline has these groups of a macro average, and no pair does."""

    def total_tries(self, run: str) -> int:
        return int((self.tries[run] * self.tries["items"]).sum())


class PairedMeans(Method[MeansComparison]):
    """A metric is a column of the baseline. `directions` names those to compare, as `Comparing` does."""

    def __init__(
        self, runs: Runs, request: Request, on: Sequence[str], directions: Mapping[str, int]
    ) -> None:
        super().__init__(runs, request)
        self.on, self._directions = on, directions
        self.averaging = Averaging.of(runs.baseline)
        self.pass_at = self.pass_at_metrics()
        self._exactness: dict[str, set[bool]] = defaultdict(set)
        """This says of each metric whether its tests so far were exact. Candidates may differ in that."""
        if self.averaging.item and not on:
            self.row_noun = self.unpaired_noun = "item"
        lower = {self.metric_named(name, "--lower-is-better") for name in request.lower_is_better}
        self.higher_is_better = {
            self.metric_named(name, "--higher-is-better") for name in request.higher_is_better
        }
        require_one_direction(lower, self.higher_is_better)
        lower |= {metric.name for metric in self.pass_at if metric.column in lower}
        costs = {name for name, direction in directions.items() if direction < 0}
        self.lower_is_better = (costs | lower) - self.higher_is_better
        self.rank_by = None if request.rank_by is None else self.metric_named(request.rank_by, "--rank-by")
        self.tolerances = strictest(map(self._guard, request.fail_if_worse))

    def values_of(self, run: Tables) -> dict[str, str]:
        """Give the run's columns that can be compared, each under a label that is the same in every run."""
        return {name: name for name in self._directions}

    def pass_at_metrics(self) -> list[Metric]:
        return []

    def metric_named(self, name: str, option: str) -> str:
        columns = self.values_of(self.runs.baseline)
        if name not in columns.values():
            raise UsageError(f"{option} {name}: no such number or boolean; {suggestion(name, columns)}")
        return name

    def lacks_direction(self, metric: str) -> bool:
        """Tell whether the metric reads like a cost, and nobody has said which way is good."""
        return False

    def terms(self) -> Glossary:
        kinds = {name: "rate" if self._is_rate(name) else "mean" for name in self._directions}
        return Glossary({name: Term(kind, name, "") for name, kind in kinds.items()})

    def why_no_values(self, candidate: Tables) -> Iterator[str]:
        yield "the runs have no number or boolean in common to compare."

    def _is_rate(self, metric: str) -> bool:
        is_a_chance = any(other.name == metric for other in self.pass_at)
        return is_a_chance or self.runs.baseline.schema[metric] == pl.Boolean

    def _direction(self, metric: str) -> int:
        return -1 if metric in self.lower_is_better else 1

    def _guard(self, argument: str) -> tuple[str, float]:
        has_tolerance = ":" in argument and argument not in self.runs.baseline.format.aliases
        name, number = argument.rsplit(":", 1) if has_tolerance else (argument, None)
        metric = self.metric_named(name.strip(), "--fail-if-worse")
        if self.lacks_direction(metric):
            raise UsageError(
                f"--fail-if-worse {name}: it reads like a cost, so say which way is good, with "
                f"--lower-is-better {name} or --higher-is-better {name}"
            )
        return metric, tolerance_in(argument, name, number, self._is_rate(metric))

    def compare(self, candidate: Tables, groups: Keys, with_details: bool) -> MeansComparison:
        groups.require_row_by_row()
        old, new = map(self._values_apart_from_keys, (self.runs.baseline, candidate))
        columns = {old[label]: new[label] for label in old if label in new}
        if not columns:
            raise UsageError(" ".join(self.why_no_values(candidate)))
        metrics = [Metric(column, column) for column in columns]
        metrics += (metric for metric in self.pass_at if metric.column in columns)
        values = {column: column for column in columns}, columns
        pairing, tests, buckets = self._paired((self.runs.baseline, candidate), values, metrics, groups)
        pairing.require_partners(self.request.common)
        overall, *by_group = tests
        one_sided = sorted(old.keys() ^ new.keys())
        gaps = pl.concat((bucket.gaps for bucket in buckets), how="vertical_relaxed").group_by(METRIC).sum()
        return MeansComparison(
            overall,
            by_group[0] if by_group else None,
            pairing.tally,
            one_sided,
            gaps=gaps.sort(METRIC).with_columns(metric=pl.Series([metric.name for metric in metrics])),
            tries=pl.concat(bucket.tries for bucket in buckets),
            lost_groups=self._lost_groups(buckets) if self.averaging.macro and pairing.tally.unpaired else [],
        )

    def _lost_groups(self, buckets: list[BucketSums]) -> list[str]:
        (key,) = self.averaging.with_stratum(NO_KEYS, self.runs.baseline).expressions
        groups = self.runs.baseline.map_rows(lambda rows: eager(rows.select(key.unique())))
        with_pairs = {group for bucket in buckets for group in bucket.by_grouping[0].to_series()}
        return sorted(map(str, set(pl.concat(groups).to_series()) - with_pairs))

    def _paired(
        self,
        runs: tuple[Tables, Tables],
        values: tuple[Mapping[str, str], Mapping[str, str]],
        metrics: list[Metric],
        groups: Keys,
    ) -> tuple[KeyPairing, list[pl.DataFrame], list[BucketSums]]:
        """Test the metrics overall, and then by any groups. `values` has each run's name for a column."""
        item, macro = list(self.averaging.item), self.averaging.macro
        if macro and not self.on and macro not in item:
            item.append(macro)  # Questions of different tasks may have the same number.
        keys = self.averaging.with_stratum(groups, runs[0])
        stratum = keys.names[len(groups.names) :]
        groupings = [[], groups.names] if groups.names else [[]]
        old, new = ([number_in(side[name]).alias(value_column(name)) for name in side] for side in values)
        pairing = KeyPairing(runs, self.on, (old, new), keys, item if self.averaging.item else ())

        summing: Callable[..., BucketSums] = sums_of_rows
        if self.averaging.item:
            summing = partial(sums_of_paired_tries if self.on else sums_of_items, item)
        buckets = list(pairing.map(partial(summing, metrics, [names + stratum for names in groupings])))
        tests = []
        for at, names in enumerate(groupings):
            sums = pl.concat(bucket.by_grouping[at] for bucket in buckets)
            means = paired.estimates(sums, [*names, *stratum, METRIC])
            means = paired.averaged(means, [*names, METRIC]) if stratum else means
            tests.append(self._tested(means, names, metrics))
        return pairing, tests, buckets

    def _values_apart_from_keys(self, run: Tables) -> dict[str, str]:
        keys = key_columns(run, self.on) | key_columns(run, self.averaging.item, "--item")
        return {label: name for label, name in self.values_of(run).items() if name not in keys}

    def _tested(self, means: pl.DataFrame, keys: list[str], metrics: list[Metric]) -> pl.DataFrame:
        names = [metric.name for metric in metrics]
        of_metrics = pl.DataFrame(
            {"metric": names, "is_rate": map(self._is_rate, names), "direction": map(self._direction, names)}
        )
        # It is the field that is only 0 and 1, and not a group that happens to be.
        means = means.with_columns(pl.col("^.*:is_binary$").all().over(METRIC)).hstack(
            of_metrics[means[METRIC]]
        )
        tests = paired.tested(means)
        for metric, is_exact in tests.drop_nulls("low").select("metric", "is_exact").unique().rows():
            self._exactness[metric].add(is_exact)
        return as_tests(tests, keys)

    def p_value_between(self, one: str, other: str, metric: str) -> float | None:
        lead = next((other for other in self.pass_at if other.name == metric), Metric(metric, metric))
        label = next(
            label for label, name in self.values_of(self.runs.baseline).items() if name == lead.column
        )
        runs = self.runs.named(one), self.runs.named(other)
        old, new = ({lead.column: self.values_of(run)[label]} for run in runs)
        _, (tests,), _ = self._paired(runs, (old, new), [lead], NO_KEYS)
        p_value: float | None = tests["p_value"][0] if tests.height else None
        return p_value

    def main_metrics(self, differences: pl.DataFrame, shared: list[str]) -> dict[str, int]:
        if self.rank_by is not None and self.rank_by not in shared:
            raise UsageError(f"--rank-by {self.rank_by}: it is a key, or some run has no number there")
        telling = self.telling_metrics(differences, shared)
        lead = self.rank_by or self.default_lead(telling)
        return {name: self._direction(name) for name in [lead, *telling][:_MOST_RANKED]}

    def telling_metrics(self, differences: pl.DataFrame, shared: list[str]) -> list[str]:
        # What is the same in every run, such as the length of the prompt, ranks nothing.
        differing = differences.filter(pl.col("difference") != 0)["metric"]
        return [name for name in shared if name in differing] or shared

    def default_lead(self, telling: list[str]) -> str:
        return telling[0]

    def why_it_fails(self, comparison: MeansComparison, candidate: Tables) -> Iterator[str]:
        rows, losses = comparison.by_metric(), dict(comparison.gaps.select("metric", "lost").rows())
        yield from self._losses_beside_the_coverage(comparison, candidate)
        for metric, tolerance in self.tolerances.items():
            if metric not in rows:
                yield f"{metric} cannot be compared, as it is a key or is no number in the candidate"
                continue
            yield from why_a_metric_fails(rows[metric], tolerance, pairs_in_words(rows[metric]))
            # Otherwise a run could pass by giving no score where it does badly.
            if lost := losses[metric]:
                loss = f"has no {metric} in {counted(lost, 'row')} where the baseline has one"
                if self.row_noun == "item":
                    loss = (
                        f"lacks {metric} in more of its tries than the baseline, for {counted(lost, 'item')}"
                    )
                yield f'the candidate {loss} (--where "{metric} IS NOT NULL" --common accepts that)'

    def _losses_beside_the_coverage(self, comparison: MeansComparison, candidate: Tables) -> Iterator[str]:
        """The coverage misses a small group of a macro average, and tries whose item is still paired."""
        if groups := first_few(comparison.lost_groups):
            yield f"the macro average lacks {groups}, in which no row is paired (--where can leave it out)"
        if self.row_noun == "item" and candidate.counts.accepted < LEAST_SHARE * candidate.counts.records:
            yield f"validation rejected {counted(candidate.counts.rejected, 'record')} of the candidate"
        old, new = map(comparison.total_tries, paired.RUNS)
        is_by_design = comparison.tries["candidate"].n_unique() == 1
        if new < LEAST_SHARE * old and not (is_by_design or self.request.common):
            yield f"the candidate has only {new:,} tries for the baseline's {old:,} (--common accepts that)"

    def pairs_without_a_value(self, comparison: MeansComparison) -> int:
        guarded = comparison.gaps.filter(pl.col("metric").is_in(list(self.tolerances)))
        return max((comparison.tally.paired - pairs for pairs in guarded["has_both"]), default=0)

    def test_in_words(self, metric: str) -> str:
        names = {True: "exact McNemar test", False: "paired t test"}
        if self.averaging.macro:
            names[False] = "paired t test, with Welch's degrees of freedom for a macro average"
        return " or ".join(
            names[is_exact] for is_exact in sorted(self._exactness[metric] or [False], reverse=True)
        )

    def average_in_words(self) -> str:
        return self.averaging.in_words()

    def wording(self, standings: Standings, comparisons: Mapping[str, MeansComparison]) -> Wording:
        return Wording(self.terms(), standings.lead_metric)

    def describe(
        self, section: Section, standings: Standings, comparisons: Mapping[str, MeansComparison]
    ) -> None:
        section.notes[:0] = self._notes(comparisons.values(), section.terms)
        if not self.averaging.is_plain:
            section.caveats.append(self.averaging.in_words())
        watched = dict.fromkeys(
            [standings.lead_metric, *(name for name in self.tolerances if name in standings.directions)]
        )
        section.caveats += once_each(
            {
                name: [*self._disagreements(one, watched, section.terms), *_caveats(one, self.row_noun)]
                for name, one in comparisons.items()
            }
        )
        if standings.has_one_candidate:
            (comparison,) = comparisons.values()
            self.add_details(section, comparison.metrics, standings.lead_metric)
        elif self.rank_by is None and len(standings.directions) > 1:
            label = section.terms[standings.lead_metric].label
            section.notes.append(f"The runs are ranked by {label}; --rank-by picks another.")
        if self.request.by is not None:
            section.notes.append("A pair is in the group of the baseline's row.")

    def add_details(self, section: Section, metrics: pl.DataFrame, lead: str) -> None:
        """Show every metric of a single candidate. Each has its unit, so each gets a chart of its own."""
        section.main_table = ReportTable("metrics", "", metrics, columns=_SHOWN, rows=metrics.height)
        lead_first = metrics.sort(pl.col("metric") != lead, maintain_order=True).head(_MOST_CHARTS)
        for row in lead_first.with_columns(key=pl.lit("difference")).iter_slices(1):
            name = row["metric"].item()
            title = f"{section.terms[name].label}: difference from the baseline"
            section.charts.append(difference_chart(name, title, row, section.terms[name]))

    def _notes(self, comparisons: Collection[MeansComparison], terms: Glossary) -> Iterator[str]:
        pair_counts = {comparison.tally.paired for comparison in comparisons}
        pairs = ("up to " if len(pair_counts) > 1 else "") + counted(max(pair_counts), "pair")
        keys = " and ".join(self.on or self.averaging.item)
        yield f"Differences are candidate minus baseline, on {pairs} by {keys}; pt is percentage points."
        if self.averaging.is_plain:  # Otherwise the opening says it.
            yield self.averaging.in_words()
        test = "Welch's t test on the paired differences" if self.averaging.macro else "a paired t test"
        units = "items" if self.averaging.item else "pairs"
        yield f"In brackets: 95% intervals of {test}, which takes the {units} as independent."
        if exact := [terms[name].label for name, kinds in self._exactness.items() if True in kinds]:
            labels = first_few(sorted(exact))
            yield f"Zeros and ones ({labels}) get the exact McNemar test, and Bonett and Price's interval."
        if lower := ", ".join(sorted(terms[name].label for name in self.lower_is_better)):
            yield f"Higher counts as better, apart from {lower}."
        else:
            yield "Higher counts as better; --lower-is-better turns that round for a loss, a cost or a time."

    def _disagreements(
        self, comparison: MeansComparison, metrics: Collection[str], terms: Glossary
    ) -> Iterator[str]:
        if comparison.groups is not None:
            keys, overall = Keys.of(self.request.by, self.runs.baseline).labels, comparison.by_metric()
            for metric in metrics:
                groups = comparison.groups.filter(metric=metric).select(value="difference", count="pairs")
                subject = f"difference in {terms[metric].label}"
                yield from self.averaging.disagreement(subject, overall[metric]["difference"], groups, keys)


def _caveats(comparison: MeansComparison, noun: str) -> Iterator[str]:
    if comparison.tally.unpaired:
        yield unpaired_caveat(comparison.tally, noun)
    if groups := first_few(comparison.lost_groups):
        yield f"The macro average leaves out {groups}."
    old, new = map(comparison.total_tries, paired.RUNS)
    if old != new:
        yield f"The paired items have {old:,} tries in the baseline, and {new:,} in the candidate."
    with_gaps = comparison.gaps.filter(pl.col("lost") + pl.col("gained") > 0)
    if counts := [
        f"{metric} on {pairs:,}" for metric, pairs in with_gaps.select("metric", "has_both").rows()
    ]:
        yield (
            "A pair counts towards a metric only where both runs have a value: "
            f"{first_few(counts)} of {counted(comparison.tally.paired, 'pair')}."
        )
    if labels := ", ".join(comparison.one_sided):
        yield f"Not compared, as only one run has a number or a boolean there: {labels}."
