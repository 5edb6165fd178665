"""What a report on any records found, in a few sentences."""

import polars as pl

from jsonl_analytics.formats.custom.analysis.columns import label_of, sounds_like_a_cost
from jsonl_analytics.formats.custom.analysis.summaries import Summary
from jsonl_analytics.formats.custom.layout import MAIN
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.glossary import Glossary, Term
from jsonl_analytics.reporting.model import Entry
from jsonl_analytics.reporting.prose import Estimate, leader, level, percent
from jsonl_analytics.wording import counted, shortened


def of_records(entry: Entry, metrics: list[str], terms: Glossary, summaries: list[Summary]) -> str:
    """`metrics` come in order of interest."""
    records = counted(entry.metrics["records"], "record")
    clauses = []
    for name in metrics[:2]:
        term = terms[name]
        verb = "is true in" if term.kind == "rate" else "averages"
        clauses.append(f"{term.label} {verb} {level(entry.estimate(name), term)}")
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
    rows = groups.drop_nulls(metric).select(*keys, metric, *bounds).rows()
    by_name = {
        " and ".join("(none)" if key is None else spelt(key) for key in row[: len(keys)]): Estimate(
            *row[len(keys) :]
        )
        for row in rows
    }
    if len(by_name) < 2:
        return []
    return [f"By {' and '.join(keys)}: {leader(by_name, term, -1 if sounds_like_a_cost(metric) else 1)}"]
