"""The settings that an export stores: how they are written, and which of them a reader uses."""

from dataclasses import replace
from typing import Any

from jsonl_analytics.api.provenance import Provenance
from jsonl_analytics.formats.registry import all_options, options_of
from jsonl_analytics.questions.facts import Facts
from jsonl_analytics.tables.tables import Tables

OPTIONS_IN_ORDER = ("merge", "select", "drop_repeats", "tz", "since", "until", "model", "join", "where")
"""Prices are not among them, as they are a table of the export."""


def as_json(options: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(options[name]) for name in OPTIONS_IN_ORDER if name in options}


def _plain(value: Any) -> Any:
    if isinstance(value, Facts):
        return {"key": value.key, "columns": value.columns.columns}
    if isinstance(value, list):
        items = list(map(_plain, value))
        return [item for at, item in enumerate(items) if item not in items[:at]]
    return value if isinstance(value, bool | dict) else str(value)


def with_stored_facts(tables: Tables, origin: Provenance) -> tuple[Tables, Provenance]:
    """Gives tables the prices and the time zone of the exports that they come from, if those agree."""
    origin = origin.without_settings(all_options().keys() - options_of(tables.format).keys())
    names = {part.export for part in tables.parts}
    exports = [export for export in origin.exports if export.name in names]
    for name in tables.format.fact_tables:
        stored = [(own, rows) for own in exports if (rows := own.single_table(name)) is not None]
        if not all(rows.equals(stored[0][1]) for _, rows in stored):
            tables = tables.with_note(tables.name, f"the exports hold different {name}; give --{name}")
        elif stored:
            export, rows = stored[0]
            tables = tables.with_fact(name, rows)
            origin = replace(origin, settings=origin.settings | {name: export.listing.settings.get(name, "")})
            if len(exports) == 1:
                tables = replace(tables, stored_facts={**tables.stored_facts, name: rows})
    zones = {export.listing.options.get("tz") for export in exports}
    if len(zones) == 1 and (zone := zones.pop()) and "tz" in tables.format.options:
        tables, origin = tables.format.options["tz"].apply(tables, zone), origin.with_setting("tz", zone)
    return tables, origin
