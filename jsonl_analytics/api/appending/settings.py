"""The settings of an append: those that the export stores, held against those that are given."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from jsonl_analytics.api.appending.stored_facts import stored_facts, tables_of_facts
from jsonl_analytics.api.applying import apply_where_it_fits, require_option
from jsonl_analytics.api.provenance import PriceTable, Provenance
from jsonl_analytics.api.stored_settings import OPTIONS_IN_ORDER, as_json
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports.snapshot import Snapshot
from jsonl_analytics.formats.registry import options_of, read_prices
from jsonl_analytics.questions.facts import Facts
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.tables import Tables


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
        all_tables = [replace(tables, is_appending=True) for tables in all_tables]
        for name, value in self._steps():
            if not self._is_for_other_formats(name, all_tables):
                all_tables = [tables for tables, _ in apply_where_it_fits(all_tables, name, value)]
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
    options = _options_in_force(export, given)
    stored_prices = export.single_table("prices")
    if given_prices is None and stored_prices is None and "prices" in export.listing.settings:
        raise _lacks_table(export, f"with --prices {export.listing.settings['prices']}")
    reprices = given_prices is not None and _is_option_of("prices", stored_formats)
    # The stored words stay, except for prices and joins, which can be replaced.
    replaced = {name: words for name, words in in_words.items() if name in ("prices", "join")}
    return Settings(
        options=options,
        in_words=in_words | export.listing.settings | replaced,
        prices=stored_prices if given_prices is None else given_prices,
        stored_prices=stored_prices,
        stored_formats=stored_formats,
        changes=list(_changes(export, given_prices if reprices else None, options.get("join", ()))),
    )


def _options_in_force(export: Snapshot, given: dict[str, Any]) -> dict[str, Any]:
    options = _in_order(given | export.listing.options)
    if "join" in export.listing.options:
        all_facts = given.get("join") or stored_facts(export)
        if all_facts is None:
            raise _lacks_table(export, _as_flags("join", export.listing.options["join"]))
        options["join"] = [replace(facts, is_joined_again=True) for facts in all_facts]
    return options


def _changes(export: Snapshot, prices: pl.DataFrame | None, all_facts: Sequence[Facts]) -> Iterator[str]:
    if prices is not None and _differs(export, "prices", prices):
        yield "the prices are new, so every request was priced again"
    for name, (declared, rows) in tables_of_facts(all_facts).items():
        if _differs(export, name, rows):
            yield f"{declared.description} is new, so every record was joined again"
            if "where" in export.listing.options:
                yield "records that --where left out earlier are not stored, so they stay out"


def _in_order(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in OPTIONS_IN_ORDER if name in options}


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
    """An option that concerns none of the stored formats may still be set."""
    for name, words in export.listing.settings.items():
        if name in OPTIONS_IN_ORDER and name not in export.listing.options:
            raise UsageError(
                f"{export.name} has {name} = {words}, which cannot be applied to more logs; "
                "export all the logs anew"
            )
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
