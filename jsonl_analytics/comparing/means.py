"""The default method of comparing: a paired t test of each value, over rows that have the same keys."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from jsonl_analytics.comparing.gate import strictest, tolerance_in, why_a_metric_fails
from jsonl_analytics.comparing.method import Comparison, Method, Request, Wording, unpaired_caveat
from jsonl_analytics.comparing.pairing import KeyPairing, Pairs, key_columns
from jsonl_analytics.comparing.report import difference_chart
from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.comparing.standings import DIFFERENCE, RUN_INTERVALS, Standings
from jsonl_analytics.core.declarations import INT, Glossary, Term
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.query.grouping import Keys
from jsonl_analytics.reporting.model import ReportTable, Section
from jsonl_analytics.stats import intervals
from jsonl_analytics.stats.sums import finite
from jsonl_analytics.wording import counted, first_few, once_each, suggestion

_COUNTS = ("pairs", "only_in_baseline", "only_in_candidate")
_SCHEMA = dict(DIFFERENCE) | dict.fromkeys(_COUNTS, INT) | RUN_INTERVALS
_SHOWN = ("metric", "baseline", "candidate", "difference", "p_value", "pairs", "verdict")
_MOST_RANKED = 30
_MOST_CHARTS = 30


@dataclass(frozen=True)
class MeansComparison(Comparison):
    one_sided: list[str]
    """Only one of the two runs has a number or a boolean under these labels."""


class PairedMeans(Method[MeansComparison]):
    """A metric is a column of the baseline. `directions` names those to compare, as `Comparing` does."""

    def __init__(
        self, runs: Runs, request: Request, on: Sequence[str], directions: Mapping[str, int]
    ) -> None:
        super().__init__(runs, request)
        self.on, self._directions = on, directions
        lower = {self.metric_named(name, "--lower-is-better") for name in request.lower_is_better}
        self.higher_is_better = {
            self.metric_named(name, "--higher-is-better") for name in request.higher_is_better
        }
        if both := lower & self.higher_is_better:
            raise UsageError(f"{min(both)} has both --lower-is-better and --higher-is-better; give one")
        costs = {name for name, direction in directions.items() if direction < 0}
        self.lower_is_better = (costs | lower) - self.higher_is_better
        self.rank_by = None if request.rank_by is None else self.metric_named(request.rank_by, "--rank-by")
        self.tolerances = strictest(map(self._guard, request.fail_if_worse))

    def values_of(self, run: Tables) -> dict[str, str]:
        """Give the run's columns that can be compared, each under a label that is the same in every run."""
        return {name: name for name in self._directions}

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
        return self.runs.baseline.schema[metric] == pl.Boolean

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
        runs = self.runs.baseline, candidate
        old, new = map(self._values_apart_from_keys, runs)
        labels = [label for label in old if label in new]
        if not labels:
            raise UsageError(" ".join(self.why_no_values(candidate)))
        metrics = [old[label] for label in labels]
        pairing = KeyPairing(runs, self.on, (metrics, [new[label] for label in labels]), groups)
        groupings = [[], groups.names] if groups.names else [[]]
        buckets = list(pairing.map(partial(_sums_by_each, groupings, len(metrics))))
        pairing.require_partners(self.request.common)

        overall, *by_group = (
            self._tested(_estimates(pl.concat(sums), keys), keys, metrics)
            for keys, sums in zip(groupings, zip(*buckets, strict=True), strict=True)
        )
        one_sided = sorted(old.keys() ^ new.keys())
        return MeansComparison(overall, by_group[0] if by_group else None, pairing.tally, one_sided)

    def _values_apart_from_keys(self, run: Tables) -> dict[str, str]:
        keys = key_columns(run, self.on)
        return {label: name for label, name in self.values_of(run).items() if name not in keys}

    def _tested(self, estimates: pl.DataFrame, keys: list[str], metrics: list[str]) -> pl.DataFrame:
        names = pl.Series(metrics).gather(estimates["metric_index"])
        is_rate = pl.Series(list(map(self._is_rate, metrics))).gather(estimates["metric_index"])
        for side in ("baseline", "candidate"):
            half = pl.lit(intervals.margin(estimates[f"{side}:error"], estimates["pairs"]))
            of_rate = intervals.wilson(pl.col(side), pl.col("pairs"))
            of_number = finite(pl.col(side) - half), finite(pl.col(side) + half)
            estimates = estimates.with_columns(
                pl.when(is_rate).then(rate).otherwise(number).alias(f"{side}_{end}")
                for end, rate, number in zip(("low", "high"), of_rate, of_number, strict=True)
            )
        rows = []
        for row in estimates.drop(keys).with_columns(metric=names).iter_rows(named=True):
            test = intervals.paired_test(row["difference"], row["difference:error"], row["pairs"])
            direction = self._direction(row["metric"])
            verdict = intervals.verdict(row["difference"], test.p_value, row["pairs"], direction)
            rows.append(row | test._asdict() | {"verdict": verdict})
        return pl.DataFrame(rows, _SCHEMA).select(*estimates.select(keys), pl.all())

    def p_value_between(self, one: str, other: str, metric: str) -> float | None:
        label = next(label for label, name in self.values_of(self.runs.baseline).items() if name == metric)
        old, new = self.runs.named(one), self.runs.named(other)
        values = [self.values_of(old)[label]], [self.values_of(new)[label]]
        sums = KeyPairing((old, new), self.on, values, Keys((), ())).map(partial(_sums, [], 1))
        row = _estimates(pl.concat(sums), []).row(0, named=True)
        return intervals.paired_test(row["difference"], row["difference:error"], row["pairs"]).p_value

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
        rows = comparison.by_metric()
        for metric, tolerance in self.tolerances.items():
            if metric not in rows:
                yield f"{metric} cannot be compared, as it is a key or is no number in the candidate"
                continue
            yield from why_a_metric_fails(rows[metric], tolerance, counted(rows[metric]["pairs"], "pair"))
            # Otherwise a run could pass by giving no score where it does badly.
            if lost := rows[metric]["only_in_baseline"]:
                yield (
                    f"the candidate has no {metric} in {counted(lost, 'row')} where the baseline has one "
                    f'(--where "{metric} IS NOT NULL" --common accepts that)'
                )

    def pairs_without_a_value(self, comparison: MeansComparison) -> int:
        guarded = comparison.metrics.filter(pl.col("metric").is_in(list(self.tolerances)))
        return max((comparison.tally.paired - pairs for pairs in guarded["pairs"]), default=0)

    def wording(self, standings: Standings, comparisons: Mapping[str, MeansComparison]) -> Wording:
        return Wording(self.terms(), standings.lead_metric)

    def describe(
        self, section: Section, standings: Standings, comparisons: Mapping[str, MeansComparison]
    ) -> None:
        section.notes[:0] = self._notes({one.tally.paired for one in comparisons.values()}, section.terms)
        section.caveats += once_each({name: _caveats(one) for name, one in comparisons.items()})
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

    def _notes(self, pair_counts: Collection[int], terms: Glossary) -> Iterator[str]:
        pairs = ("up to " if len(pair_counts) > 1 else "") + counted(max(pair_counts), "pair")
        keys = " and ".join(self.on)
        yield f"Differences are candidate minus baseline, on {pairs} by {keys}; pt is percentage points."
        yield "In brackets: 95% intervals of a paired t test, which takes the pairs as independent."
        if lower := ", ".join(sorted(terms[name].label for name in self.lower_is_better)):
            yield f"Higher counts as better, apart from {lower}."
        else:
            yield "Higher counts as better; --lower-is-better turns that round for a loss, a cost or a time."


def _caveats(comparison: MeansComparison) -> Iterator[str]:
    if comparison.tally.unpaired:
        yield unpaired_caveat(comparison.tally, "row")
    with_gaps = comparison.metrics.filter(pl.col("only_in_baseline") + pl.col("only_in_candidate") > 0)
    if counts := [f"{metric} on {pairs:,}" for metric, pairs in with_gaps.select("metric", "pairs").rows()]:
        yield (
            "A pair counts towards a metric only where both runs have a value: "
            f"{first_few(counts)} of {counted(comparison.tally.paired, 'pair')}."
        )
    if labels := ", ".join(comparison.one_sided):
        yield f"Not compared, as only one run has a number or a boolean there: {labels}."


def _sums_by_each(groupings: list[list[str]], values: int, pairs: Pairs) -> list[pl.DataFrame]:
    return [_sums(keys, values, pairs) for keys in groupings]


def _sums(keys: list[str], values: int, pairs: Pairs) -> pl.DataFrame:
    """Give a row for each group and value, with sums over the pairs in which both runs have the value."""
    frames = []
    for at in range(values):
        rows = pairs.baseline.select(*keys, old=f"value {at}", new=pairs.candidate[f"value {at}"])
        old, new = pl.col("old"), pl.col("new")
        has_both = old.is_not_null() & new.is_not_null()
        sums = {
            "pairs": has_both.sum(),
            "only_in_baseline": (old.is_not_null() & new.is_null()).sum(),
            "only_in_candidate": (new.is_not_null() & old.is_null()).sum(),
        }
        for name, value in (("baseline", old), ("candidate", new), ("difference", new - old)):
            sums[f"{name}:sum"] = value.filter(has_both).sum()
            sums[f"{name}:squares"] = value.filter(has_both).var(ddof=0).fill_null(0) * has_both.sum()
        summed = rows.group_by(keys).agg(**sums) if keys else rows.select(**sums)
        frames.append(summed.with_columns(metric_index=at))
    return pl.concat(frames)


def _estimates(bucket_sums: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Give the mean and the standard error of both runs and of their difference, by group and value."""
    pairs = pl.col("pairs").cast(INT)
    estimates: dict[str, pl.Expr] = {}
    for name in ("baseline", "candidate", "difference"):
        total = pl.col(f"{name}:sum")
        mean = total.sum() / pairs.sum()
        # The spread within the buckets, and that between them.
        squares = pl.sum(f"{name}:squares") + (pairs * (total / pairs - mean) ** 2).filter(pairs > 0).sum()
        error = (squares / (pairs.sum() - 1) / pairs.sum()).sqrt()
        estimates |= {name: finite(mean), f"{name}:error": finite(error)}
    groups = bucket_sums.group_by(*keys, "metric_index").agg(pl.col(_COUNTS).cast(INT).sum(), **estimates)
    return groups.sort(*keys, "metric_index", nulls_last=True)
