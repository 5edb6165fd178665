"""Turns keyword arguments into `Settings`, and applies settings to the tables that they fit."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import polars as pl

from jsonl_analytics.core.capabilities import Configurable, Effect, OptionTable
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports.read import StoredExport
from jsonl_analytics.exports.shaping import as_declared
from jsonl_analytics.formats.options import OPTIONS
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.query.facts import read_facts
from jsonl_analytics.query.fields import UnknownKeyError, nearest_miss
from jsonl_analytics.query.join import join
from jsonl_analytics.query.where import where
from jsonl_analytics.redacting.details import details_in
from jsonl_analytics.settings import JOIN, MERGE, REDACT, WHERE, Option, Setting, Settings, strings_of

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

PathLike = str | os.PathLike[str]
FactTable = Any
"""A path, or a frame of Polars or pandas."""
Conditions = str | pl.Expr | Sequence[str | pl.Expr]
PriceTable = PathLike | pl.DataFrame | None

_COMMON_EFFECTS: dict[Option[Any], Effect[Any]] = {
    JOIN: Effect(lambda tables, all_facts: reduce(join, all_facts, tables)),
    WHERE: Effect(lambda tables, conditions: reduce(where, conditions, tables)),
}


def _options_of(*functions: str) -> list[Option[Any]]:
    """Give the options of some functions. Each is `read`, or the function of a command such as `report`."""
    return [
        option
        for option in OPTIONS.values()
        if not set(functions).isdisjoint(["read"] if option.is_for_reading else option.commands)
    ]


def takes_options(*functions: str) -> Callable[[F], F]:
    """Spell out a function's `**options` in its signature, for `help` and for completion."""

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *named, _ = signature.parameters.values()
        for option in _options_of(*functions):
            default = False if option.value_type is bool else () if _takes_strings(option) else None
            named.append(inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=default))
        function.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
        return function

    return decorate


def _takes_strings(option: Option[Any]) -> bool:
    return option.is_repeatable and option.value_type is str


def settings_of(keywords: Mapping[str, Any], *functions: str) -> Settings:
    """Turn keyword arguments into settings, and check what can be checked without data."""
    require_known(keywords, *functions)
    settings = Settings()
    for option in _options_of(*functions):
        if (value := _value_of(option, keywords.get(option.name))) is not None:
            for check in {effect.check for effect in _effects_of(option) if effect.check}:
                check(value)
            settings = settings.with_value(option, value)
    return settings


def require_storable_conditions(settings: Settings) -> None:
    conditions = settings.get(WHERE)
    if WHERE in settings and (conditions is None or _has_an_expression(conditions)):
        raise UsageError(
            "an append stores its condition, so give that in SQL, and not as a Polars expression"
        )


def check_for_append(settings: Settings) -> None:
    for option, _, value in settings:
        for check in {effect.check_for_append for effect in _effects_of(option) if effect.check_for_append}:
            check(value)


def require_known(keywords: Iterable[str], *functions: str) -> None:
    if unknown := set(keywords) - {option.name for option in _options_of(*functions)}:
        raise TypeError(f"{functions[-1]}() got an unexpected keyword argument {min(unknown)!r}")


def _value_of(option: Option[Any], argument: Any) -> Any:
    """None stands for an option that is not set."""
    if option.value_type is bool:
        return True if argument else None
    if option is WHERE:
        return conditions_of(argument) or None
    if _takes_strings(option):
        return strings_of(option.name, argument) or None
    if option.is_repeatable and argument is not None:
        return (list(argument) if isinstance(argument, list | tuple) else [argument]) or None
    return argument


def conditions_of(argument: Any) -> list[str | pl.Expr]:
    items = list(argument) if isinstance(argument, list | tuple) else [argument]
    if items and all(isinstance(item, str | pl.Expr) for item in items):
        return items
    return [*strings_of("where", argument)]


def _has_an_expression(value: Any) -> bool:
    """An export can store a condition in SQL, but not an expression."""
    return isinstance(value, list) and any(isinstance(item, pl.Expr) for item in value)


def effect_of(option: Option[T], format: Format) -> Effect[T] | None:
    return _COMMON_EFFECTS.get(option) or Configurable.of(format).effects.get(option)


def _effects_of(option: Option[T]) -> list[Effect[T]]:
    return [effect for format in FORMATS.values() if (effect := effect_of(option, format))]


def table_of_option(option: Option[Any]) -> OptionTable | None:
    return next((effect.table for effect in _effects_of(option)), None)


def applies_to(option: Option[Any], formats: Iterable[Format]) -> bool:
    if option is MERGE:
        return any(format.has_separate_runs for format in formats)
    return any(effect_of(option, format) for format in formats)


def with_tables_read(settings: Settings, formats: Iterable[Format]) -> Settings:
    """Read the tables that the settings name. The formats tell which column of a table is its key."""
    for setting in settings:
        if setting.option is JOIN:
            likely_keys = {
                name for format in formats for name in (*format.tables[format.main].columns, *format.aliases)
            }
            all_facts = [read_facts(table, likely_keys) for table in setting.value]
            settings = Settings.of([*settings, *Settings().with_value(JOIN, all_facts)])
        elif table := table_of_option(setting.option):
            settings = settings.with_setting(setting._replace(value=table.read(setting.value)))
    return settings


def in_order_of_application(settings: Settings) -> Iterator[Setting]:
    """Give what is to be applied, in order. Each join or condition is a step: it may fit another format."""
    for option in OPTIONS.values():
        if settings.get(option) is None or not _effects_of(option):
            continue
        setting = settings.by_name[option.name]
        if option in _COMMON_EFFECTS:
            yield from (Setting(option, str(value), [value]) for value in setting.value)
        else:
            yield setting


def require_option(all_tables: Sequence[Tables], option: Option[Any]) -> None:
    if not applies_to(option, [tables.format for tables in all_tables]):
        raise UsageError(f"{option.noun} does not apply to the {all_tables[0].format.name} format")


def apply_where_it_fits(all_tables: Sequence[Tables], setting: Setting) -> list[tuple[Tables, bool]]:
    """Apply a setting, and say of each result whether it fitted.

    A key need only fit one format, and the others get a note.
    """
    option = setting.option
    require_option(all_tables, option)
    results, refusals = [], []
    for tables in all_tables:
        fits = False
        if effect := effect_of(option, tables.format):
            try:
                tables, fits = effect.apply(tables, setting.value), True
            except UnknownKeyError as error:
                refusals.append(error)
                note = f"{option.noun} is not applied, as it names no key of this format"
                for run in tables.runs():
                    tables = tables.with_note(run.name, note)
        results.append((tables, fits))
    if len(refusals) == len(all_tables):
        raise nearest_miss(refusals)
    return results


def after_applying(setting: Setting, earlier: Settings, tables: Tables) -> Settings:
    """Give the settings that hold once this one is applied.

    The rows may come from an export with filters of its own, and a later append must apply those too.

    Where that cannot be done, a filter keeps its words and loses its value, which makes an append refuse.
    """
    option, _, value = setting
    earlier_value, effect = earlier.get(option), effect_of(option, tables.format)
    if _has_an_expression(value) or (option.changes_rows and option in earlier and earlier_value is None):
        values = value if option.is_repeatable else [value]
        # A prune could not find an erased value in the printed form of an expression.
        words = ["a Polars expression" if isinstance(item, pl.Expr) else item for item in values]
        return earlier.with_value(option, words).without_values([option.name])
    if option.invalidates and not option.is_same(value, earlier_value or option.usual):
        earlier = earlier.without_values(option.invalidates)
    if effect and effect.combine and earlier_value is not None:
        others = Settings.of(other for other in earlier if other.option is not option)
        return others.with_value(option, effect.combine(tables, earlier_value, value))
    return earlier.with_value(option, value) if option.is_repeatable else earlier.with_setting(setting)


def joint_settings(all_settings: Sequence[Settings]) -> Settings:
    joint = Settings.of(setting for settings in all_settings for setting in settings)
    for option in _COMMON_EFFECTS:  # Each join or condition may have fitted only some of the formats.
        for value in (value for settings in all_settings for value in settings.get(option) or ()):
            if str(value) not in map(str, joint.get(option) or ()):
                joint = joint.with_value(option, [value])
    return joint


def stored_table(export: StoredExport, name: str, table: OptionTable) -> pl.DataFrame | None:
    """Give an option's table, with nulls in the columns that an earlier release did not store."""
    rows = export.single_table(name)
    return None if rows is None else as_declared(rows.lazy(), table.declared).collect()


def stored_settings(export: StoredExport) -> Settings:
    return Settings.of_manifest(OPTIONS, export.manifest.settings, export.manifest.options)


def settings_of_exports(exports: Sequence[StoredExport], inputs: int) -> Settings:
    """Give the settings that shaped the exports' rows. One that only some inputs have is in words only."""
    stored = {export.name: stored_settings(export) for export in exports}
    built_in = []
    for option in (option for option in OPTIONS.values() if option.changes_rows):
        by_export = {
            name: settings.by_name[option.name] for name, settings in stored.items() if option in settings
        }
        if len(by_export) == inputs and len({setting.words for setting in by_export.values()}) == 1:
            built_in.append(next(iter(by_export.values())))
        elif by_export:
            words = ", ".join(f"{setting.words} (in {name})" for name, setting in by_export.items())
            built_in.append(Setting(option, words))
    return Settings.of(built_in)


def with_stored_context(
    tables: Tables, settings: Settings, exports: Sequence[StoredExport]
) -> tuple[Tables, Settings]:
    """Apply again the options of the tables' exports that change no row, where those exports agree."""
    settings = Settings.of(
        setting
        for setting in settings
        if effect_of(setting.option, tables.format) or not _effects_of(setting.option)
    )
    names = {part.export for part in tables.parts}
    exports = [export for export in exports if export.name in names]
    for option, effect in Configurable.of(tables.format).effects.items():
        if effect.table:
            tables, settings = _with_stored_table(tables, settings, exports, option, effect)
        elif not option.changes_rows:
            values = [export.manifest.options.get(option.name) for export in exports]
            if values and values[0] is not None and values.count(values[0]) == len(values):
                tables, settings = effect.apply(tables, values[0]), settings.with_value(option, values[0])
    return tables, settings


def _with_stored_table(
    tables: Tables,
    settings: Settings,
    exports: Sequence[StoredExport],
    option: Option[Any],
    effect: Effect[Any],
) -> tuple[Tables, Settings]:
    name, table = option.name, effect.table
    assert table is not None
    all_rows = ((export, stored_table(export, name, table)) for export in exports)
    stored = [(export, rows) for export, rows in all_rows if rows is not None]
    if not stored:
        return tables, settings
    export, rows = stored[0][0], table.merged([rows for _, rows in stored])
    if rows is None:
        return tables.with_note(
            tables.name, f"the exports hold different {name}; give {option.flag}"
        ), settings
    if len(exports) == 1:
        tables = replace(tables, stored_context={**tables.stored_context, name: rows})
    words = export.manifest.settings.get(name, "")
    return effect.apply(tables, rows), settings.with_setting(Setting(option, words))


def with_redaction(settings: Settings) -> Settings:
    """Note that an export is redacted. It must then not store a condition that has a personal detail."""
    return settings.with_value(REDACT, True).without_conditions(lambda words: bool(details_in(words)))
