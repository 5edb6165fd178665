"""Works out the settings of an append: those that the export stores, held against those asked for."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from jsonl_analytics.api.applying import (
    applies_to,
    apply_where_it_fits,
    check_for_append,
    in_order_of_application,
    require_storable_conditions,
    stored_settings,
    stored_table,
    table_of_option,
)
from jsonl_analytics.core.declarations import Table, added_column, text
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports.read import StoredExport
from jsonl_analytics.exports.redact import redacted
from jsonl_analytics.exports.shaping import SingleTable
from jsonl_analytics.formats.options import OPTIONS
from jsonl_analytics.query.facts import Facts
from jsonl_analytics.redacting.texts import Redactor
from jsonl_analytics.settings import JOIN, REDACT, WHERE, Option, Setting, Settings

_KEY = "join_key"


@dataclass(frozen=True)
class AppendSettings:
    in_force: Settings
    stored_formats: Sequence[Format] = ()
    stored_context: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """The export stores these tables for options such as prices."""
    changes: Sequence[str] = ()
    """These sentences say what is new that holds for the stored rows too."""

    def applied_to(self, all_tables: list[Tables]) -> list[Tables]:
        all_tables = [
            replace(tables, is_appending=True, stored_context=self.stored_context) for tables in all_tables
        ]
        for setting in in_order_of_application(self.in_force):
            fits_here = applies_to(setting.option, [tables.format for tables in all_tables])
            if fits_here or not applies_to(setting.option, self.stored_formats):
                all_tables = [tables for tables, _ in apply_where_it_fits(all_tables, setting)]
        return all_tables

    @property
    def redacts(self) -> bool:
        return REDACT in self.in_force

    def as_stored(self, tables: Tables) -> Tables:
        """Give new records the values that they would have in the export, to compare them with its rows."""
        return redacted(tables)[0] if self.redacts else tables


def append_settings(
    asked: Settings, export: StoredExport | None, formats: Mapping[str, Format]
) -> AppendSettings:
    """Work out the settings in force.

    The tables that `asked` names have been read. Only those can replace what the export stores.
    """
    check_for_append(asked)
    require_storable_conditions(asked)
    stored = stored_settings(export) if export else Settings()
    if REDACT in asked or REDACT in stored:
        _require_facts_without_details(asked.get(JOIN) or ())
    if not export:
        return AppendSettings(asked)
    stored = _with_forgotten_conditions(stored, asked, export.name)
    check_for_append(stored)
    stored_formats = [formats[name] for name in {segment.format for segment in export.manifest.inputs}]
    _require_same_options(asked, stored, export.name, stored_formats)
    in_force = Settings.of([*asked, *stored])
    if JOIN in in_force:
        in_force = in_force.with_setting(_join_in_force(asked, stored, export))

    stored_context, changes = {}, []
    for option, words, _ in in_force:
        if not (table := table_of_option(option)):
            continue
        stored_rows, new_rows = stored_table(export, option.name, table), asked.get(option)
        if stored_rows is not None:
            stored_context[option.name] = stored_rows
        if new_rows is not None:
            in_force = in_force.with_setting(asked.by_name[option.name])
            is_new = stored_rows is None or not table.is_as_stored(stored_rows, new_rows)
            if is_new and applies_to(option, stored_formats):
                changes.append(table.when_replaced)
        elif stored_rows is not None:
            in_force = in_force.with_setting(Setting(option, words, stored_rows))
        else:
            raise _lacks_table(export, f"with {option.flag} {words}")
    changes += _changes_of_facts(export, in_force.get(JOIN) or (), has_conditions=WHERE in stored)
    return AppendSettings(in_force, stored_formats, stored_context, changes)


def _require_facts_without_details(all_facts: Sequence[Facts]) -> None:
    for facts in all_facts:
        for column in (facts.keys.alias(facts.key), *facts.columns.select(pl.col(pl.String))):
            if not Redactor().texts(column).equals(column):
                raise UsageError(
                    f"{facts}: its column {column.name} has personal details, and an append stores the "
                    "table; with --redact, join a table that has none"
                )


def _with_forgotten_conditions(stored: Settings, asked: Settings, export: str) -> Settings:
    for option in stored.forgotten_conditions():
        if option not in asked:
            raise UsageError(
                f"{export} was made with {option.flag}, and does not store its value, which named "
                f"pruned or redacted text; give {option.flag} again"
            )
        stored = stored.with_setting(asked.by_name[option.name])
    return stored


def _require_same_options(
    asked: Settings, stored: Settings, export: str, stored_formats: Collection[Format]
) -> None:
    """Refuse an option that differs from the stored one, unless it applies to no stored format."""
    for option, words, value in stored:
        if option.is_for_reading and value is None:
            raise UsageError(
                f"{export} has {option.name} = {words}, which cannot be applied to more logs; "
                "export all the logs anew"
            )
    if REDACT in asked and REDACT not in stored:
        raise UsageError(
            f"{export} was made without --redact, so its rows have their personal details; "
            "export it to a new folder with --redact, and append to that"
        )
    for name, value in asked.as_json().items():
        option = OPTIONS[name]
        if applies_to(option, stored_formats) and not option.is_same(
            value, stored.get(option) or option.usual
        ):
            raise UsageError(
                f"{export} was made {_as_flags(option, stored.get(option))}, so it cannot be appended to "
                f"{_as_flags(option, value)}; leave that out, or export all the logs anew"
            )


def _join_in_force(asked: Settings, stored: Settings, export: StoredExport) -> Setting:
    if JOIN not in stored:
        return asked.by_name[JOIN.name]
    all_facts = asked.get(JOIN) or stored_facts(export)
    if all_facts is None:
        raise _lacks_table(export, _as_flags(JOIN, stored.get(JOIN)))
    words = (asked if JOIN in asked else stored).by_name[JOIN.name].words
    return Setting(JOIN, words, [replace(facts, is_joined_again=True) for facts in all_facts])


def _changes_of_facts(
    export: StoredExport, all_facts: Sequence[Facts], has_conditions: bool
) -> Iterator[str]:
    for name, (declared, rows) in tables_of_facts(all_facts).items():
        if _differs(export.single_table(name), rows):
            yield f"{declared.description} is new, so every record was joined again"
            if has_conditions:
                yield "records that --where left out earlier are not stored, so they stay out"


def _differs(stored_rows: pl.DataFrame | None, rows: pl.DataFrame) -> bool:
    return stored_rows is None or not rows.equals(stored_rows)


def _lacks_table(export: StoredExport, flags: str) -> UsageError:
    return UsageError(f"{export.name} was made {flags}, and does not hold that table; give it once more")


def _as_flags(option: Option[Any], value: Any) -> str:
    if value is None or value is True:
        return f"with {option.flag}" if value else f"without {option.flag}"
    if option is JOIN:
        value = [f"of {', '.join(join['columns'])} by {join['key']}" for join in value]
    items = value if option.is_repeatable else [value]
    words = (f'"{item}"' if " " in str(item) else item for item in items)
    return "with " + " ".join(f"{option.flag} {word}" for word in words)


def _facts_table(at: int) -> str:
    return f"facts_{at + 1}" if at else "facts"


def tables_of_facts(all_facts: Sequence[Facts]) -> dict[str, SingleTable]:
    """Give the joined tables as an export stores them, so that the next append can join them again."""
    tables = {}
    for at, facts in enumerate(all_facts):
        columns = {name: added_column(dtype, "A fact.") for name, dtype in facts.columns.schema.items()}
        if _KEY in columns:
            raise UsageError(f"{facts}: an export needs the name {_KEY}; give that column another heading")
        declared = Table(facts.name, {_KEY: text(f"The value of `{facts.key}`, as text.")} | columns)
        rows = pl.DataFrame({_KEY: facts.keys}).hstack(facts.columns)
        tables[_facts_table(at)] = SingleTable(declared, rows)
    return tables


def stored_facts(export: StoredExport) -> list[Facts] | None:
    """Give the tables that the export was joined with, or None unless it holds them all."""
    all_facts = []
    for at, join in enumerate(export.manifest.options["join"]):
        rows = export.single_table(_facts_table(at))
        if rows is None:
            return None
        name = export.manifest.tables[_facts_table(at)].description
        all_facts.append(Facts(name, None, join["key"], rows[_KEY], rows.drop(_KEY)))
    return all_facts
