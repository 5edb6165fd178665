"""Compares any records by the default method. No format declares their metrics, so names must hint."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import polars as pl

from jsonl_analytics.comparing.means import MeansComparison, PairedMeans
from jsonl_analytics.comparing.method import Request, Wording
from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.comparing.standings import Standings
from jsonl_analytics.core.declarations import column_name
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.custom.means import caveats_on_repeats, main_columns, measured, terms_of
from jsonl_analytics.formats.custom.name_hints import (
    in_order_of_interest,
    is_bookkeeping,
    is_identifier,
    label_of,
    sounds_like_a_cost,
)
from jsonl_analytics.formats.custom.unmeasured import (
    caveats_on,
    fields_without_a_mean,
    with_mixed_fields_as_numbers,
)
from jsonl_analytics.query.averaging import Metric, key_columns, pass_at_metrics, results_among
from jsonl_analytics.reporting.model import Section
from jsonl_analytics.wording import first_few, suggestion


class RecordMeans(PairedMeans):
    """Every number and boolean is compared, and the user names the keys."""

    def __init__(self, runs: Runs, request: Request) -> None:
        baseline, *candidates = map(with_mixed_fields_as_numbers, (runs.baseline, *runs.candidates))
        runs = runs._replace(baseline=baseline, candidates=candidates)
        self._columns = main_columns(runs.baseline)
        super().__init__(runs, request, request.on, directions={})

    def values_of(self, run: Tables) -> dict[str, str]:
        # They go by path, as two inferred schemas may name one path differently.
        columns = main_columns(run)
        return {label_of(name, columns[name]): name for name in measured(run.schema)}

    def pass_at_metrics(self) -> list[Metric]:
        if not self.averaging.pass_at:
            return []
        old = self._values_apart_from_keys(self.runs.baseline)
        labels = [label for label, name in old.items() if not is_bookkeeping(name, self._columns[name])]
        for run in (self.runs.baseline, *self.runs.candidates):
            names = self.values_of(run)
            results = results_among(run, [names[label] for label in labels if label in names])
            labels = [label for label in labels if names.get(label) in results]
        return pass_at_metrics([old[label] for label in labels], self.averaging.pass_at, list(self._columns))

    def metric_named(self, name: str, option: str) -> str:
        baseline = self.runs.baseline
        by_path, alias = self.values_of(baseline), baseline.format.aliases.get(name)
        by_path |= {metric.name: metric.name for metric in self.pass_at}
        aliased = alias.meta.output_name() if alias is not None else ""
        for spelling in (name, aliased, column_name(name.replace(".", "__"))):
            if spelling in by_path.values():
                return spelling
        if cause := fields_without_a_mean(baseline).get(name):
            raise UsageError(f"{option} {name}: it has no mean, as it {cause}")
        if not by_path:
            raise UsageError(f"{option} {name}: {baseline.name} has no number or boolean")
        raise UsageError(f"{option} {name}: no such number or boolean; {suggestion(name, by_path)}")

    def lacks_direction(self, metric: str) -> bool:
        is_stated = metric in self.lower_is_better or metric in self.higher_is_better
        column = self._columns.get(metric)
        return not is_stated and sounds_like_a_cost(label_of(metric, column) if column else metric)

    def why_no_values(self, candidate: Tables) -> Iterator[str]:
        yield from super().why_no_values(candidate)
        yield from caveats_on(fields_without_a_mean(self.runs.baseline) | fields_without_a_mean(candidate))

    def telling_metrics(self, differences: pl.DataFrame, shared: list[str]) -> list[str]:
        bookkeeping = self._bookkeeping(differences)
        results = [name for name in shared if name not in bookkeeping]
        return super().telling_metrics(differences, results or shared)

    def default_lead(self, telling: list[str]) -> str:
        return in_order_of_interest(telling, self.lower_is_better)[0]

    def wording(self, standings: Standings, comparisons: Mapping[str, MeansComparison]) -> Wording:
        one_sided = [path for comparison in comparisons.values() for path in comparison.one_sided]
        left_out = sorted({*self._fields_without_a_mean, *one_sided})
        metrics = [*(Metric(name, name) for name in measured(self.runs.baseline.schema)), *self.pass_at]
        return Wording(
            terms_of(self.runs.baseline, metrics), standings.lead_metric, self._costs(standings), left_out
        )

    def describe(
        self, section: Section, standings: Standings, comparisons: Mapping[str, MeansComparison]
    ) -> None:
        super().describe(section, standings, comparisons)
        section.caveats += caveats_on_repeats(self.runs.baseline)
        section.caveats += caveats_on(self._fields_without_a_mean)
        if costs := self._costs(standings):
            # A ranking on such a metric is probably the wrong way round.
            remarks = section.alerts if standings.lead_metric in costs else section.caveats
            remarks.append(
                f"A higher {first_few(costs)} counts as better here; if it is not, give --lower-is-better."
            )

    def add_details(self, section: Section, metrics: pl.DataFrame, lead: str) -> None:
        identifiers = [name for name, column in self._columns.items() if is_identifier(name, column)]
        shown = metrics.filter(~pl.col("metric").is_in(identifiers))
        results_first = shown.sort(pl.col("metric").is_in(self._bookkeeping(metrics)), maintain_order=True)
        super().add_details(section, results_first, lead)

    def _bookkeeping(self, tests: pl.DataFrame) -> set[str]:
        means = dict(tests.select("metric", "baseline").rows())
        return {
            name
            for name in means.keys() & self._columns.keys()
            if is_bookkeeping(name, self._columns[name], means[name])
        }

    def _costs(self, standings: Standings) -> list[str]:
        return [name for name in standings.directions if self.lacks_direction(name)]

    @cached_property
    def _fields_without_a_mean(self) -> dict[str, str]:
        """Give each field's path with the cause, apart from the keys that pair the rows or name the runs."""
        key_names = [
            *self.on,
            *self.averaging.item,
            *filter(None, [self.runs.split_by, self.averaging.macro]),
        ]
        causes: dict[str, str] = {}
        for log in self.runs.logs:
            columns = key_columns(log, key_names) - {"extra"}
            keys = {*key_names, *(label_of(name, main_columns(log)[name]) for name in columns)}
            of_log = fields_without_a_mean(with_mixed_fields_as_numbers(log), self.request.has_text)
            causes |= {path: cause for path, cause in of_log.items() if path not in keys}
        return causes
