"""Says what a cost leaves out, and which row or column of the price table would mend that."""

from collections.abc import Iterator

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic import usage
from jsonl_analytics.formats.traffic.cost import MODEL, TIER
from jsonl_analytics.formats.traffic.prices import stored
from jsonl_analytics.wording import counted, first_few

PRICE_KEYS = [MODEL.alias("priced_as"), TIER.alias("tier")]
_MOST_NAMED_MODELS = 12


def of_logs(logs: Tables, prices: pl.DataFrame) -> Iterator[str]:
    return of_sums(usage.usage_sums(logs, PRICE_KEYS), prices)


def of_sums(groups: pl.DataFrame, prices: pl.DataFrame) -> Iterator[str]:
    """`groups` has the usage sums by `PRICE_KEYS`, and perhaps by more."""
    yield from _on_unpriced(groups, prices)
    if extras := groups["priced_with_extras"].sum():
        yield (
            f"The cost leaves out part of {counted(int(extras), 'request')}: audio, images, built-in tools, "
            "OCR annotations, a surcharge, or tokens that only the total shows."
        )
    if models := _models_with(groups, "lacks_cached_input"):
        yield f"Cached tokens are priced at the full input rate for {models}; give a cached_input price."
    for rate in ("cache_write", "cache_write_1h"):
        if models := _models_with(groups, f"lacks_{rate}"):
            yield f"Some cache writes are charged as plain input for {models}; add the column {rate}."
    if stored.is_from_litellm(prices):
        yield "LiteLLM's file has no history, so its prices are applied to calls of every date."
        used = prices.filter(pl.col("model").is_in(groups["priced_as"].implode())).drop_nulls("not_applied")
        for (rates,), rows in used.partition_by("not_applied", as_dict=True).items():
            yield f"It also has {rates} for {_listed(rows['model'])}, which the cost does not use."


def on_repeats(repeats: int) -> Iterator[str]:
    if repeats:
        yield f"The totals include {counted(repeats, 'repeat')} of earlier rows; see --drop-repeats."


def _listed(models: pl.Series) -> str:
    return ", ".join(models.drop_nulls().unique().sort().head(_MOST_NAMED_MODELS))


def _models_with(groups: pl.DataFrame, count: str) -> str:
    return _listed(groups.filter(pl.col(count) > 0)["priced_as"])


def _on_unpriced(groups: pl.DataFrame, prices: pl.DataFrame) -> Iterator[str]:
    cells = usage.rolled_up(groups, ["priced_as", "tier"]).filter(pl.col("unpriced_requests") > 0)
    if not cells.height:
        return
    requests = counted(int(cells["unpriced_requests"].sum()), "request")
    note = f"The cost leaves out {requests} without a price or a count."
    if models := _listed(cells.filter(pl.col("tier").is_null(), cost_coverage=0)["priced_as"]):
        note += f" Nothing is priced for {models}."
    yield note

    cells = cells.drop_nulls("priced_as").sort("priced_as", "tier")
    if stored.is_from_litellm(prices):
        yield from _on_models_that_litellm_lacks(
            cells["priced_as"].unique(maintain_order=True).to_list(), prices
        )
    unlisted = cells.drop_nulls("tier").join(
        prices, left_on=["priced_as", "tier"], right_on=["model", "tier"], how="anti", maintain_order="left"
    )
    for model, tier, count in (
        unlisted.select("priced_as", "tier", "unpriced_requests").head(_MOST_NAMED_MODELS).rows()
    ):
        where = "In a CSV table, under" if stored.is_from_litellm(prices) else "Under"
        yield (
            f"The {tier} tier of {model} has no price ({counted(count, 'request')}). "
            f"{where} the headings model,tier,input,output add the row {model},{tier},PRICE,PRICE"
        )


def _on_models_that_litellm_lacks(models: list[str], prices: pl.DataFrame) -> Iterator[str]:
    if new := stored.never_looked_up(prices, models):
        yield f"The export holds no prices of {first_few(new)}; give LiteLLM's file again with --prices."
    listed = prices.filter(pl.col("listed_as") != "")
    for model in [model for model in models if model not in listed["model"]][:_MOST_NAMED_MODELS]:
        if providers := _listed(listed.filter(model == stored.WITHOUT_PREFIX)["listed_as"]):
            yield f"Several providers list {model}, at different prices: {providers}. Give a CSV table."
