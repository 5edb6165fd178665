"""Declares the report of why a bill changed."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from jsonl_analytics.comparing.method import Request
from jsonl_analytics.core.declarations import Glossary, Term
from jsonl_analytics.core.quality import quality
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.traffic import cost_change, cost_notes
from jsonl_analytics.formats.traffic.comparison import Sides, differences, with_both
from jsonl_analytics.formats.traffic.cost import has_rates, prices_of, table_currency
from jsonl_analytics.formats.traffic.cost_change import CAUSES, Bill
from jsonl_analytics.formats.traffic.tables import TERMS
from jsonl_analytics.reporting.cells import cell
from jsonl_analytics.reporting.model import (
    Chart,
    Document,
    Figure,
    PaperTable,
    ReportTable,
    RunTable,
    Section,
)
from jsonl_analytics.reporting.prose import money
from jsonl_analytics.reporting.tables import grouped_table, shown_as
from jsonl_analytics.run_names import short_names
from jsonl_analytics.stats.paired import RUNS
from jsonl_analytics.wording import once_each, shortened

_SHOWN = (
    *("cost", "requests", "prompt_tokens", "completion_tokens", "cache_share"),
    *("cache_write_tokens", "failed_requests"),
)
_CHANGE = (*RUNS, "difference")
_METHOD = (
    "These are totals, so there are no tests. The causes change one after another, from volume to price, and "
    "add up to the change in cost. A model or tier that only one side has counts under mix."
)


def document(sides: Sides, request: Request) -> Document:
    old, new, logs, caveats = sides
    metrics, currency = differences(sides), _currency_of(sides)
    totals, names = metrics.rows_by_key("metric", named=True, unique=True), short_names([old.name, new.name])
    lead = "total_tokens" if totals["cost"]["difference"] is None else "cost"

    terms = Glossary(TERMS | {name: Term("money", name.capitalize(), "") for name in ("amount", *CAUSES)})
    terms["cost"] = terms["cost"]._replace(label=f"Cost ({currency})" if currency else "Cost")
    section = Section(f"{new.name} (candidate) against {old.name} (baseline)", terms=terms, notes=[_METHOD])
    section.quality = [quality(log, request.has_text) for log in logs]
    on_costs = {
        side.capitalize(): _on_costs(run, int(totals["repeated_requests"][side]))
        for side, run in zip(RUNS, (old, new), strict=True)
    }
    section.caveats = [*caveats, *once_each(on_costs)]
    labels = (f"{terms[lead].label}, baseline", f"{terms[lead].label}, candidate", "Difference")
    section.figures = [
        Figure(label, cell(totals[lead][name], lead, terms, signed=name == "difference").text)
        for name, label in zip(_CHANGE, labels, strict=True)
    ]
    shown = metrics.filter(pl.col("metric").is_in(_SHOWN), pl.any_horizontal(pl.col(RUNS) != 0))
    shown = shown.sort(pl.col("metric") != "cost", maintain_order=True)
    section.main_table = ReportTable("", "", shown, columns=("metric", *_CHANGE))

    old_prices, new_prices = prices_of(old), prices_of(new)
    if lead == "cost" and has_rates(old_prices) and has_rates(new_prices):
        causes = cost_change.by_model(Bill(old, old_prices), Bill(new, new_prices))
        gaps = (
            totals[name][side] for name in ("unpriced_requests", "partly_priced_requests") for side in RUNS
        )
        subject = "The cost that could be priced" if any(gaps) else "The cost"
        change = _of_the_change(totals["cost"], names, currency)
        section.summary = [f"{subject} {change}{_of_the_cause(causes, currency)}."]
        _add_causes(section, causes, totals["cost"], names)
    else:
        before, after = (
            f"{totals['requests'][side]:,.0f} in {name}" for side, name in zip(RUNS, names, strict=True)
        )
        section.summary = [
            f"The requests went from {before} to {after}.",
            "To explain the cost, give --prices a table that prices both.",
        ]

    by_side = shown.select(_CHANGE).transpose(
        include_header=True, header_name="side", column_names=shown["metric"]
    )
    by_side = by_side.cast({name: pl.Int64 for name in shown["metric"] if terms[name].kind == "count"})
    paper = PaperTable(_caption(section), by_side, ["side"], dict.fromkeys(shown["metric"], 0), terms)
    run_table = RunTable(metrics, [paper])
    if request.by is not None:
        run_table = _add_groups(section, sides, request, lead)
    result = Document("Why did the bill change?", "comparison", [section], settings=request.in_words())
    return replace(result, candidates={new.name: metrics}, run_table=run_table)


def _currency_of(sides: Sides) -> str | None:
    old, new = (table_currency(prices_of(run)) for run in (sides.old, sides.new))
    if old and new and old != new:
        raise UsageError(f"one side is priced in {old} and the other in {new}; give one table with --prices")
    return old or new


def _on_costs(run: Tables, repeats: int) -> Iterator[str]:
    if has_rates(prices := prices_of(run)):
        yield from cost_notes.of_logs(run, prices)
    yield from cost_notes.on_repeats(repeats)


def _caption(section: Section) -> str:
    return " ".join([*section.summary, *section.caveats])


def _add_groups(section: Section, sides: Sides, request: Request, lead: str) -> RunTable:
    groups = differences(sides, request.by)
    table = grouped_table(with_both(sides), request.by, request.has_text, groups, _CHANGE)
    size_of_change = pl.col("difference").abs()
    moved = groups.filter(metric=lead).sort(
        size_of_change, descending=True, nulls_last=True, maintain_order=True
    )
    section.tables.append(
        shown_as(replace(table, title=f"{table.title}: {section.terms[lead].label}"), moved)
    )
    terms = Glossary({name: section.terms[lead]._replace(label=name.capitalize()) for name in _CHANGE})
    return RunTable(
        groups, [PaperTable(_caption(section), moved, table.keys, dict.fromkeys(_CHANGE, 0), terms)]
    )


def _amounts(causes: pl.DataFrame) -> pl.DataFrame:
    return causes.select(list(CAUSES)).sum().unpivot(variable_name="cause", value_name="amount")


def _add_causes(section: Section, causes: pl.DataFrame, cost: dict[str, Any], names: list[str]) -> None:
    amounts = _amounts(causes)
    section.charts.append(_waterfall(amounts["amount"], cost, names, section.terms["cost"].label))

    explained = amounts.with_columns(what_changed=pl.col("cause").replace(CAUSES))
    by_model = causes.sort(pl.col("difference").abs(), descending=True, maintain_order=True)
    columns = ["model", *(["tier"] if causes["tier"].count() else []), *CAUSES, "difference"]
    of_models = ReportTable("cost_change_by_model", "Causes by model", by_model, columns=columns)
    section.tables += [
        shown_as(ReportTable("cost_change", "Causes", amounts, is_main=True), explained),
        shown_as(of_models, by_model.with_columns(metric=pl.lit("cost"))),
    ]


def _waterfall(amounts: pl.Series, cost: dict[str, Any], names: list[str], label: str) -> Chart:
    levels = amounts.cum_sum() + cost["baseline"]
    steps = {
        "key": [f"{names[0]} ", *CAUSES, f"{names[1]} "],  # A run may be named like a cause.
        "low": [0.0, cost["baseline"], *levels.head(-1), 0.0],
        "value": [cost["baseline"], *levels, cost["candidate"]],
        "series": ["total", *("more" if amount > 0 else "less" for amount in amounts), "total"],
    }
    return Chart(
        "cost_change", "From one bill to the other", "waterfall", pl.DataFrame(steps), value_title=label
    )


def _of_the_change(cost: dict[str, Any], names: list[str], currency: str | None) -> str:
    old, new = (f"{money(cost[side], currency)} in {name}" for side, name in zip(RUNS, names, strict=True))
    if math.isclose(cost["baseline"], cost["candidate"]):
        return f"was {money(cost['baseline'], currency)} in both {' and '.join(names)}"
    verb = "rose" if cost["difference"] > 0 else "fell"
    return f"{verb} from {old} to {new}"


def _of_the_cause(causes: pl.DataFrame, currency: str | None) -> str:
    cause, amount = max(_amounts(causes).rows(), key=lambda row: abs(row[1]))
    if not amount:
        return ""
    # Volume is spread over all the models, so it takes their mix too to show whose calls changed.
    part = pl.col(cause) + pl.col("mix") * (cause == "volume")
    of_models = causes.group_by("model").agg(part.sum()).sort(pl.col(cause) * -amount, "model")
    signed = ("+" if amount > 0 else "-") + money(abs(amount), currency)
    model = shortened(of_models["model"][0], 60)
    return f"; the largest cause is {cause} ({CAUSES[cause]}, {signed}), above all for {model}"
