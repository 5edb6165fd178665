"""Reads LiteLLM's price file into a price table. No rate that the file lacks is guessed."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.traffic.dates import to_utc
from jsonl_analytics.formats.traffic.shapes import is_amount, string
from jsonl_analytics.formats.traffic.tables import PRICES, TOKEN_RATES
from jsonl_analytics.sources.spreadsheets import read_file, text_of
from jsonl_analytics.validation.rules import Row, mapping, objects

_RATES = {
    "input_cost_per_token": "input",
    "output_cost_per_token": "output",
    "cache_read_input_token_cost": "cached_input",
    "input_cost_per_token_cache_hit": "cached_input",
    "cache_creation_input_token_cost": "cache_write",
    "cache_creation_input_token_cost_above_1hr": "cache_write_1h",
    "ocr_cost_per_page": "page",
}
_TIERS: dict[str | None, list[str | None]] = {
    None: [None],
    "batches": ["batch"],
    "priority": ["priority", "fast"],
    **{tier: [tier] for tier in ("flex", "ultrafast", "balanced")},
}
_KEY = re.compile(
    rf"({'|'.join(_RATES)})(?:_above_([0-9]{{1,6}})k_tokens)?(?:_({'|'.join(filter(None, _TIERS))}))?"
)
_NO_MODELS = ("sample_spec", "fallback_generalizations")


def read(path: Path) -> pl.DataFrame:
    """A name without its provider's prefix gets rows too, if it is not listed and all its providers agree."""
    entries = _entries(path)
    rows_by_name = {}
    for name, entry in entries.items():
        listed = mapping(entries.get(string(entry.get("alias_of")) or name))
        if rows := list(_rows_of(listed)):
            rows_by_name[name] = rows
    if not rows_by_name:
        raise InputError(
            f"{path}: no entry has an input_cost_per_token; a .json price file must be LiteLLM's"
        )
    providers = defaultdict(list)
    for name in rows_by_name:
        providers[name.partition("/")[2]].append(name)
    listed_as = {name: name for name in rows_by_name}
    for bare, (first, *others) in providers.items():
        if bare and bare not in entries and all(rows_by_name[name] == rows_by_name[first] for name in others):
            listed_as[bare] = first
    table = [
        row | {"model": model, "listed_as": name, "currency": "USD"}
        for model, name in listed_as.items()
        for row in rows_by_name[name]
    ]
    return pl.DataFrame(table, schema=PRICES.schema)


def _entries(path: Path) -> dict[str, Row]:
    text = text_of(read_file(path, "price file", limits.MAX_PRICE_LIST_BYTES), str(path))
    try:
        entries = mapping(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a readable price file: {error}") from None
    return {name: mapping(entries[name]) for name in entries if name not in _NO_MODELS and name.isprintable()}


def _rows_of(entry: Row) -> Iterator[Row]:
    changes = [
        change for change in objects(entry.get("scheduled_pricing")) if string(change.get("effective_at"))
    ]
    for change in [{}, *changes]:
        start = to_utc(change["effective_at"]) if change else None
        if change and start is None:
            continue
        rates = _rates_by_tier_and_size(entry | change)
        sizes = sorted({above for _, above in rates}, key=lambda above: above or 0)
        for tier in (tier for tier in _TIERS if any(tier == priced for priced, _ in rates)):
            # A tier that lacks the rates for a long prompt gets an empty row, which prices no such call.
            for above in sizes:
                row = rates.get((tier, above), {})
                is_a_placeholder = not any(row.values())
                place = {"start": start, "above": above, "not_applied": _not_applied(entry)}
                for name in _TIERS[tier]:
                    yield ({} if is_a_placeholder else row) | place | {"tier": name}


def _rates_by_tier_and_size(entry: Row) -> dict[tuple[str | None, int | None], dict[str, float]]:
    rates: dict[tuple[str | None, int | None], dict[str, float]] = defaultdict(dict)
    # For xAI, a prompt that reaches the threshold is long.
    margin = 1 if entry.get("litellm_provider") == "xai" else 0
    for step in [entry, *objects(entry.get("tiered_pricing"))]:
        least = step["range"][0] if type(step.get("range")) is list and step["range"] else 0
        for key, price in step.items():
            if is_amount(price) and is_amount(least) and (match := _KEY.fullmatch(key)):
                rate, above = _RATES[match[1]], int(match[2]) * 1000 - margin if match[2] else int(least)
                per_million = float(f"{price * 1e6:.12g}")
                rates[match[3], above or None][rate] = per_million if rate in TOKEN_RATES else float(price)
    return rates


def _not_applied(entry: Row) -> str | None:
    if entry.get("off_peak_pricing"):
        return "off-peak rates"
    output = entry.get("output_cost_per_token")
    return None if entry.get("output_cost_per_reasoning_token") in (None, output) else "a rate for reasoning"
