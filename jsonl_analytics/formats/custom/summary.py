"""What a report on any records found, in a few sentences."""

import polars as pl

from jsonl_analytics.formats.custom.analysis.columns import label_of, sounds_like_a_cost
from jsonl_analytics.formats.custom.analysis.summaries import Summary
from jsonl_analytics.formats.custom.layout import MAIN
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.glossary import Glossary, Term
from jsonl_analytics.reporting.model import Entry
from jsonl_analytics.reporting.prose import Estimate, leader, percent, with_interval
from jsonl_analytics.wording import counted, shortened


def of_records(entry: Entry, metrics: list[str], terms: Glossary, summaries: list[Summary]) -> str:
    """`metrics` come in order of interest."""
    records = counted(entry.metrics["records"], "record")
    present = {own.name: own.present for own in summaries if own.table == MAIN}
    clauses = []
    for name in metrics[:2]:
        term = terms[name]
        verb = "is true in" if term.kind == "rate" else "averages"
        clause = f"{term.label} {verb} {with_interval(entry.estimate(name), term)}"
        if present[name] < entry.metrics["records"]:
            clause += f" {'of' if term.kind == 'rate' else 'over'} the {present[name]:,} that have it"
        clauses.append(clause)
    if clauses:
        return f"In {records}, {' and '.join(clauses)}."
    start = f"There is no number or boolean to average in {records} of {counted(len(summaries), 'column')}"
    for own in summaries:
        if own.table == MAIN and own.commonest and 1 < own.distinct <= own.present / 2:
            value, count = own.commonest[0]
            label, share = label_of(own.name, own.column), percent(count, own.present)
            return f'{start}; the commonest {label} is "{shortened(value, 40)}", in {share}.'
    return f"{start}."


def of_groups(
    groups: pl.DataFrame, keys: list[str], metric: str, bounds: tuple[str, str], term: Term
) -> list[str]:
    by_name = {}
    for *labels, value, low, high in groups.drop_nulls(metric).select(*keys, metric, *bounds).rows():
        name = " and ".join("(none)" if label is None else spelt(label) for label in labels)
        by_name[name] = Estimate(value, low, high)
    if len(by_name) < 2:
        return []
    return [f"By {' and '.join(keys)}: {leader(by_name, term, -1 if sounds_like_a_cost(metric) else 1)}"]
