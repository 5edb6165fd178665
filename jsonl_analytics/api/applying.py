"""Applies options, conditions and joins to the datasets that they fit."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jsonl_analytics.api.provenance import FactTable
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.registry import all_options, options_of
from jsonl_analytics.questions.facts import Facts, read_facts
from jsonl_analytics.stats.fields import UnknownKeyError, nearest_miss
from jsonl_analytics.tables.format import Format

if TYPE_CHECKING:
    from jsonl_analytics.api.dataset import Dataset


def with_options(datasets: "list[Dataset]", **options: Any) -> "list[Dataset]":
    """Apply each option that is not None to the datasets whose format has it. At least one must."""
    for name, value in options.items():
        if value is None:
            continue
        if not any(name in options_of(dataset._as_read.format) for dataset in datasets):
            called = all_options()[name].called
            raise UsageError(f"{called} does not apply to the {datasets[0].format} format")
        datasets = _where_it_fits(datasets, name, value)
    return datasets


def _where_it_fits(datasets: "list[Dataset]", name: str, value: Any) -> "list[Dataset]":
    """Among several formats, a key need only fit one. The others say that they were left as they are."""
    changed, refusals = [], []
    for dataset in datasets:
        tables, provenance = dataset._as_read, dataset._provenance
        if option := options_of(tables.format).get(name):
            try:
                tables, provenance = option.apply(tables, value), provenance.with_setting(name, value)
            except UnknownKeyError as error:
                refusals.append(error)
                for run in tables.runs():
                    tables = tables.with_note(
                        run.name, f"{option.called} is not applied, as it names no key of this format"
                    )
        changed.append(dataset._with(tables, provenance))
    if len(refusals) == len(datasets):
        raise nearest_miss(refusals)
    return changed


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
