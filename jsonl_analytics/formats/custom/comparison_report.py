"""The report of a paired comparison of any records."""

from collections.abc import Iterator, Sequence

import polars as pl

from jsonl_analytics.formats.custom.analysis.columns import is_identifier, main_columns, terms_of
from jsonl_analytics.formats.custom.analysis.comparison import Comparison
from jsonl_analytics.formats.custom.report import MOST_SHOWN_MEANS
from jsonl_analytics.reporting.glossary import Glossary
from jsonl_analytics.reporting.model import Chart, ReportTable, Section
from jsonl_analytics.tables.quality import quality
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import counted

_SHOWN = ("metric", "baseline", "candidate", "difference", "p_value", "pairs", "verdict")


def section(
    baseline: Tables, candidate: Tables, found: Comparison, on: Sequence[str], has_text: bool
) -> Section:
    columns, terms = main_columns(baseline), terms_of(baseline)
    identifiers = [name for name, column in columns.items() if is_identifier(name, column)]
    shown = found.metrics.filter(~pl.col("metric").is_in(identifiers))
    for_people = ReportTable("metrics", "", shown, columns=_SHOWN, rows=shown.height)
    return Section(
        f"{candidate.name} (candidate) against {baseline.name} (baseline)",
        terms=terms,
        lead=ReportTable("metrics", "", found.metrics, pieces=[for_people]),
        notes=list(_notes(found, on, terms)),
        quality=[quality(run, has_text) for run in (baseline, candidate)],
        charts=[_chart(row, terms) for row in shown.head(MOST_SHOWN_MEANS).iter_slices(1)],
    )


def _notes(found: Comparison, on: Sequence[str], terms: Glossary) -> Iterator[str]:
    pairs = counted(found.pairs, "pair")
    pairs += f" by {' and '.join(on)}"
    yield f"Differences are candidate minus baseline, on {pairs}; pt is percentage points."
    yield "In brackets: 95% intervals of a paired t test, which takes the pairs as independent."
    if lower := ", ".join(sorted(terms[name].label for name in found.lower_is_better)):
        yield f"Higher counts as better, apart from {lower}."
    else:
        yield "Higher counts as better; --lower-is-better turns that round for a loss, a cost or a time."
    if found.unpaired:
        yield f"Only the common part is compared: {counted(found.unpaired, 'row')} had no partner."
    if (found.metrics["only_in_baseline"] + found.metrics["only_in_candidate"]).sum():
        yield "A pair counts towards a metric only where both runs have a value."
    if found.one_sided:
        yield f"Not compared, as only one run has a number or a boolean there: {', '.join(found.one_sided)}."


def _chart(row: pl.DataFrame, terms: Glossary) -> Chart:
    """Each has its own unit, so each gets its own axis."""
    name = row["metric"].item()
    is_share = terms[name].kind == "rate"
    frame = row.select("low", "high", value="difference", series="verdict", key=pl.lit("difference"))
    return Chart(
        name,
        terms[name].label,
        "intervals",
        frame.drop_nulls("value"),
        "Candidate minus baseline. An interval that crosses the dashed line may be noise.",
        value_title="percentage points" if is_share else "",
        is_share=is_share,
        reference=0,
    )
