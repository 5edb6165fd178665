"""The settings of an append: those that the export stores, held against those that are given."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from jsonl_analytics.api.applying import require_option, with_option
from jsonl_analytics.api.provenance import PriceTable, Provenance
from jsonl_analytics.api.stored_settings import NAMES, as_json
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports.shaping import SingleTable
from jsonl_analytics.exports.snapshot import Snapshot
from jsonl_analytics.formats.registry import options_of, read_prices
from jsonl_analytics.questions.facts import Facts
from jsonl_analytics.tables.declarations import Table, added_column, text
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.tables import Tables

_KEY = "join_key"


@dataclass(frozen=True)
class Settings:
    options: dict[str, Any]
    in_words: dict[str, str]
    prices: pl.DataFrame | None
    stored_prices: pl.DataFrame | None = None
    stored_formats: Sequence[Format] = ()
    changes: Sequence[str] = ()
    """What is new that holds for the stored rows too, in words."""

    def applied(self, all_tables: list[Tables]) -> list[Tables]:
        for name, value in self._steps():
            if not self._is_for_other_formats(name, all_tables):
                all_tables = [tables for tables, _ in with_option(all_tables, name, value)]
        if self.prices is None or self._is_for_other_formats("prices", all_tables):
            return all_tables
        require_option(all_tables, "prices")
        stored = {} if self.stored_prices is None else {"prices": self.stored_prices}
        return [replace(own.with_fact("prices", self.prices), stored_facts=stored) for own in all_tables]

    def _steps(self) -> Iterator[tuple[str, Any]]:
        for name, value in self.options.items():
            if name in ("join", "where"):  # One at a time, as each may fit another format.
                yield from ((name, [own]) for own in value)
            elif name != "merge":
                yield name, value

    def _is_for_other_formats(self, name: str, all_tables: list[Tables]) -> bool:
        fits_here = _is_option_of(name, [tables.format for tables in all_tables])
        return _is_option_of(name, self.stored_formats) and not fits_here


def settings_for(
    export: Snapshot | None, given: dict[str, Any], prices: PriceTable, formats: Mapping[str, Format]
) -> Settings:
    given_prices = read_prices(prices)
    in_words = _in_words(given if prices is None else given | {"prices": prices})
    if not export:
        return Settings(_in_order(given), in_words, given_prices)

    stored_formats = [formats[name] for name in {entry.format for entry in export.listing.inputs}]
    _require_same_options(export, given, stored_formats)
    options = _in_order(given | export.listing.options)
    if "join" in export.listing.options:
        options["join"] = [
            replace(own, is_joined_again=True) for own in given.get("join") or _stored_joins(export)
        ]
    stored_prices = export.single_table("prices")
    if given_prices is None and stored_prices is None and "prices" in export.listing.settings:
        raise _lacks_table(export, f"with --prices {export.listing.settings['prices']}")

    changes = []
    if (
        given_prices is not None
        and _is_option_of("prices", stored_formats)
        and _differs(export, "prices", given_prices)
    ):
        changes.append("the prices are new, so every request was priced again")
    for name, (declared, rows) in tables_of_facts(options.get("join", ())).items():
        if _differs(export, name, rows):
            changes.append(f"{declared.description} is new, so every record was joined again")
    stored_words = {
        name: own for name, own in export.listing.settings.items() if name not in ("prices", "join")
    }
    in_words = export.listing.settings | in_words | stored_words
    in_force = stored_prices if given_prices is None else given_prices
    return Settings(options, in_words, in_force, stored_prices, stored_formats, changes)


def _in_order(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in NAMES if name in options}


def _in_words(given: dict[str, Any]) -> dict[str, str]:
    described = Provenance([], {}, {})
    for name, value in given.items():
        described = described.with_setting(name, value)
    return described.settings


def _differs(export: Snapshot, table: str, rows: pl.DataFrame) -> bool:
    stored = export.single_table(table)
    return stored is None or not rows.equals(stored)


def _is_option_of(name: str, formats: Collection[Format]) -> bool:
    return any(own.has_separate_runs if name == "merge" else name in options_of(own) for own in formats)


def _require_same_options(
    export: Snapshot, given: dict[str, Any], stored_formats: Collection[Format]
) -> None:
    """An option that concerns none of the stored formats is free."""
    for name, value in as_json(given).items():
        stored = export.listing.options.get(name)
        if _is_option_of(name, stored_formats) and not _is_same(name, value, stored):
            raise UsageError(
                f"{export.name} was made {_as_flags(name, stored)}, so it cannot be appended to "
                f"{_as_flags(name, value)}; leave that out, or export all the logs anew"
            )


def _lacks_table(export: Snapshot, flags: str) -> UsageError:
    return UsageError(f"{export.name} was made {flags}, and does not hold that table; give it once more")


def _is_same(name: str, given: Any, stored: Any) -> bool:
    if isinstance(given, list) and name != "join":
        return sorted(given) == sorted(stored or ())
    return bool(given.lower() == str(stored).lower() if name == "tz" else given == stored)


def _as_flags(name: str, value: Any) -> str:
    flag = f"--{name.replace('_', '-')}"
    if value is None or value is True:
        return f"with {flag}" if value else f"without {flag}"
    if name == "join":
        value = [f"of {', '.join(own['columns'])} by {own['key']}" for own in value]
    return "with " + " ".join(f"{flag} {own}" for own in (value if isinstance(value, list) else [value]))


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


def _stored_joins(export: Snapshot) -> list[Facts]:
    found = []
    for at, join in enumerate(export.listing.options["join"]):
        rows = export.single_table(_facts_table(at))
        if rows is None:
            raise _lacks_table(export, _as_flags("join", [join]))
        name = export.listing.tables[_facts_table(at)].description
        found.append(Facts(name, None, join["key"], rows[_KEY], rows.drop(_KEY)))
    return found
