"""Applies options, conditions and joins to the datasets that they fit."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jsonl_analytics.api.provenance import FactTable, Provenance
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.registry import all_options, options_of
from jsonl_analytics.questions.facts import Facts, read_facts
from jsonl_analytics.stats.fields import UnknownKeyError, nearest_miss
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.tables import Tables

if TYPE_CHECKING:
    from jsonl_analytics.api.dataset import Dataset


def with_options(datasets: "list[Dataset]", **options: Any) -> "list[Dataset]":
    """Apply each option that is not None to the datasets whose format has it. At least one must."""
    for name, value in options.items():
        if value is not None:
            results = apply_where_it_fits([dataset._as_read for dataset in datasets], name, value)
            datasets = [
                own._with(
                    tables,
                    _with_option_noted(own._provenance, tables, name, value) if fits else own._provenance,
                )
                for own, (tables, fits) in zip(datasets, results, strict=True)
            ]
    return datasets


def _with_option_noted(provenance: Provenance, tables: Tables, name: str, value: Any) -> Provenance:
    """The data may come from an export with filters of its own, and a later append must apply those too.

    Where that cannot be done, a filter keeps its words and loses its value, which makes an append refuse.
    """
    option = options_of(tables.format)[name]
    if option.changes_rows and name in provenance.settings and name not in provenance.options:
        return provenance.with_setting(name, value if isinstance(value, list) else [value]).in_words_only(
            [name]
        )
    if name == "tz" and str(value).lower() != str(provenance.options.get(name, "UTC")).lower():
        provenance = provenance.in_words_only(["since", "until", "where"])  # Their days would move.
    if option.combine and name in provenance.options:
        value = option.combine(tables, provenance.options[name], value)
        provenance = provenance.without_settings([name])
    return provenance.with_setting(name, value)


def require_option(all_tables: Sequence[Tables], name: str) -> None:
    if not any(name in options_of(tables.format) for tables in all_tables):
        raise UsageError(
            f"{all_options()[name].called} does not apply to the {all_tables[0].format.name} format"
        )


def apply_where_it_fits(all_tables: Sequence[Tables], name: str, value: Any) -> list[tuple[Tables, bool]]:
    """Each with whether it fits. A key need only fit one format, and the others get a note."""
    require_option(all_tables, name)
    results, refusals = [], []
    for given in all_tables:
        tables, fits = given, False
        if option := options_of(tables.format).get(name):
            try:
                tables, fits = option.apply(tables, value), True
            except UnknownKeyError as error:
                refusals.append(error)
                for run in tables.runs():
                    tables = tables.with_note(
                        run.name, f"{option.called} is not applied, as it names no key of this format"
                    )
        results.append((tables, fits))
    if len(refusals) == len(all_tables):
        raise nearest_miss(refusals)
    return results


def facts_given(join: FactTable | Sequence[FactTable], formats: Iterable[Format]) -> list[Facts]:
    if join is None:
        return []
    likely_keys = {name for own in formats for name in (*own.tables[own.main].columns, *own.aliases)}
    return [read_facts(table, likely_keys) for table in (join if isinstance(join, list | tuple) else [join])]


def with_questions(
    datasets: "list[Dataset]", all_facts: list[Facts], conditions: list[str]
) -> "list[Dataset]":
    """One at a time, as each may fit another format. Joins come first, for conditions to use."""
    for facts in all_facts:
        joined = with_options(datasets, join=[facts])
        datasets = [own._with(own._as_read, own._provenance.with_path(facts.path)) for own in joined]
    for condition in conditions:
        datasets = with_options(datasets, where=[condition])
    return datasets
