"""The tables of facts that an append stores, to join them again the next time."""

from collections.abc import Sequence

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports.shaping import SingleTable
from jsonl_analytics.exports.snapshot import Snapshot
from jsonl_analytics.questions.facts import Facts
from jsonl_analytics.tables.declarations import Table, added_column, text

_KEY = "join_key"


def _facts_table(at: int) -> str:
    return f"facts_{at + 1}" if at else "facts"


def tables_of_facts(all_facts: Sequence[Facts]) -> dict[str, SingleTable]:
    found = {}
    for at, facts in enumerate(all_facts):
        columns = {name: added_column(dtype, "A fact.") for name, dtype in facts.columns.schema.items()}
        if _KEY in columns:
            raise UsageError(f"{facts}: an export needs the name {_KEY}; give that column another heading")
        declared = Table(facts.name, {_KEY: text(f"The value of `{facts.key}`, as text.")} | columns)
        found[_facts_table(at)] = SingleTable(
            declared, pl.DataFrame({_KEY: facts.keys}).hstack(facts.columns)
        )
    return found


def stored_facts(export: Snapshot) -> list[Facts] | None:
    """None unless it holds them all."""
    found = []
    for at, join in enumerate(export.listing.options["join"]):
        rows = export.single_table(_facts_table(at))
        if rows is None:
            return None
        name = export.listing.tables[_facts_table(at)].description
        found.append(Facts(name, None, join["key"], rows[_KEY], rows.drop(_KEY)))
    return found
