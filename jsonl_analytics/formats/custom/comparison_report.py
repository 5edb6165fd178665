"""The report of a paired comparison of any records."""

from collections.abc import Iterator, Mapping

import polars as pl

from jsonl_analytics.comparing import report as shared
from jsonl_analytics.comparing.gate import with_coverage_judged
from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.comparing.standings import all_groups, each_candidate
from jsonl_analytics.comparing.summary import Wording
from jsonl_analytics.core.glossary import Glossary
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.custom.comparison import (
    Comparison,
    Method,
    Rules,
    compare,
    coverage_of,
    judge,
    standings_of,
)
from jsonl_analytics.formats.custom.means import (
    caveats_on,
    fields_without_a_mean,
    is_identifier,
    label_of,
    main_columns,
    terms_of,
)
from jsonl_analytics.formats.custom.pairing import key_columns
from jsonl_analytics.formats.custom.report import MOST_SHOWN_MEANS
from jsonl_analytics.query.grouping import By, Keys, resolved
from jsonl_analytics.reporting.model import Chart, Document, ReportTable, Section
from jsonl_analytics.wording import counted, once_each, some_of

_SHOWN = ("metric", "baseline", "candidate", "difference", "p_value", "pairs", "verdict")


def comparison(
    runs: Runs, method: Method, rules: Rules, has_text: bool, by: By, lead: str | None
) -> Document:
    baseline = runs.baseline
    by = resolved(by, baseline)
    keys = Keys.of(by, baseline, baseline.format.aliases)
    found = each_candidate(runs, lambda candidate: compare(baseline, candidate, method, keys))
    standings = standings_of(runs, found, method, lead)
    # From here on, the verdicts are those that stand after Holm's correction.
    found = {name: own._replace(metrics=standings.differences_of(name)) for name, own in found.items()}

    without_a_mean = _fields_without_a_mean(runs, method, has_text)
    left_out = sorted({*without_a_mean, *(path for one in found.values() for path in one.one_sided)})
    costs = [name for name in standings.directions if method.lacks_direction(name, baseline)]
    wording = Wording(terms_of(baseline), standings.lead_metric, costs, left_out)
    section = shared.section(standings, wording, has_text)
    section.notes[:0] = _notes(found, method, section.terms)
    section.caveats += once_each({name: _caveats(own) for name, own in found.items()})
    section.caveats += caveats_on(without_a_mean)
    if costs:
        # A ranking on such a metric is probably the wrong way round.
        remarks = section.alerts if standings.lead_metric in costs else section.caveats
        remarks.append(
            f"A higher {some_of(costs)} counts as better here; if it is not, give --lower-is-better."
        )
    if len(found) == 1:
        _add_details(section, baseline, found[runs.candidates[0].name].metrics, standings.lead_metric)
    elif lead is None and len(standings.directions) > 1:
        section.notes.append(
            f"The runs are ranked by {section.terms[standings.lead_metric].label}; --rank-by picks another."
        )

    gates = {run.name: judge(found[run.name], rules.tolerances, baseline, run) for run in runs.candidates}
    coverages = {name: coverage_of(one, rules.tolerances) for name, one in found.items()}
    gates = with_coverage_judged(gates, coverages, runs, "row")
    report = shared.document(standings, section, gates, rules.allowed)
    if by is None:
        return report
    section.notes.append("A pair is in the group of the baseline's row.")
    return shared.with_groups(report, standings, by, all_groups(found, keys), has_text=True)


def _fields_without_a_mean(runs: Runs, method: Method, has_text: bool) -> dict[str, str]:
    """Apart from the keys that pair the rows or name the runs."""
    causes: dict[str, str] = {}
    for log in runs.logs:
        columns = key_columns(log, [*method.on, *filter(None, [runs.split_by])]) - {"extra"}
        keys = {*method.on, runs.split_by, *(label_of(name, main_columns(log)[name]) for name in columns)}
        causes |= {
            path: cause for path, cause in fields_without_a_mean(log, has_text).items() if path not in keys
        }
    return causes


def _add_details(section: Section, baseline: Tables, metrics: pl.DataFrame, lead: str) -> None:
    """Every metric of a single candidate."""
    identifiers = [name for name, column in main_columns(baseline).items() if is_identifier(name, column)]
    shown = metrics.filter(~pl.col("metric").is_in(identifiers))
    section.main_table = ReportTable("metrics", "", shown, columns=_SHOWN, rows=shown.height)
    lead_first = shown.sort(pl.col("metric") != lead, maintain_order=True).head(MOST_SHOWN_MEANS)
    section.charts += [_chart(row, section.terms) for row in lead_first.iter_slices(1)]


def _notes(found: Mapping[str, Comparison], method: Method, terms: Glossary) -> Iterator[str]:
    counts = {own.pairs for own in found.values()}
    pairs = ("up to " if len(counts) > 1 else "") + counted(max(counts), "pair")
    keys = " and ".join(method.on)
    yield f"Differences are candidate minus baseline, on {pairs} by {keys}; pt is percentage points."
    yield "In brackets: 95% intervals of a paired t test, which takes the pairs as independent."
    if lower := ", ".join(sorted(terms[name].label for name in method.lower_is_better)):
        yield f"Higher counts as better, apart from {lower}."
    else:
        yield "Higher counts as better; --lower-is-better turns that round for a loss, a cost or a time."


def _caveats(found: Comparison) -> Iterator[str]:
    if found.unpaired:
        yield f"Only the common part is compared: {counted(found.unpaired, 'row')} had no partner."
    one_sided = found.metrics.filter(pl.col("only_in_baseline") + pl.col("only_in_candidate") > 0)
    counts = [f"{metric} on {pairs:,}" for metric, pairs in one_sided.select("metric", "pairs").rows()]
    if counts:
        yield (
            "A pair counts towards a metric only where both runs have a value: "
            f"{some_of(counts)} of {counted(found.pairs, 'pair')}."
        )
    if found.one_sided:
        yield f"Not compared, as only one run has a number or a boolean there: {', '.join(found.one_sided)}."


def _chart(row: pl.DataFrame, terms: Glossary) -> Chart:
    """Each has its own unit, so each gets its own axis."""
    name = row["metric"].item()
    frame = row.with_columns(key=pl.lit("difference"))
    return shared.difference_chart(
        name, f"{terms[name].label}: difference from the baseline", frame, terms[name]
    )
