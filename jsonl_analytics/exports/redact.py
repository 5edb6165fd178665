"""Replaces the personal details in every table of an export."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from jsonl_analytics.core.capabilities import Redacting
from jsonl_analytics.core.declarations import INT, STRING, Table
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.core.tables import Tables, task_on
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports.rejects import with_sizes_of_last_rejects
from jsonl_analytics.frames import eager
from jsonl_analytics.redacting.details import details_in, is_card
from jsonl_analytics.redacting.texts import Redactor, in_words
from jsonl_analytics.running.storage import Held

# A message may quote only the start of a value, which is too little to be known by.
_CUT_VALUE = r'(?:[+(]?[A-Z0-9][A-Z0-9 ().-]*|[^\s"]*)…'

_SAMPLED_ROWS = 20
_Redacted = tuple[list[str], tuple[LogSegment, ...], Counter[str]]
"""A task gives the tables that it changed, the part's segments, and the count of each kind of detail."""


def all_redacted(all_tables: Sequence[Tables]) -> tuple[list[Tables], list[str]]:
    """Redact each format's tables, and say what was replaced."""
    results = list(map(redacted, all_tables))
    notes = [note for tables in all_tables for note in _notes_on_columns_of_cards(tables)]
    notes.append(in_words(sum((counts for _, counts in results), Counter[str]())))
    return [tables for tables, _ in results], notes


def _notes_on_columns_of_cards(tables: Tables) -> Iterator[str]:
    """A column of integers has no room for a marker."""
    latest = replace(tables, parts=tables.parts[-1:])
    for name, table in tables.format.tables.items():
        if columns := [
            column for column, declared in table.columns.items() if declared.path and declared.dtype == INT
        ]:
            for values in latest.gather(partial(_first_rows, name, columns)):
                if values.count() and all(is_card(str(value)) for value in values.drop_nulls()):
                    yield f"{name}.{values.name} seems to hold card numbers, and only text is redacted"


def _first_rows(table: str, columns: list[str], part: Part) -> pl.LazyFrame:
    return part[table].select(columns).head(_SAMPLED_ROWS)


def redacted(tables: Tables) -> tuple[Tables, Counter[str]]:
    """Redact the tables, and count the details of each kind. An append's stored parts need none of it."""
    _refuse_details_in_column_names(tables.format)
    places = [at for at, part in enumerate(tables.parts) if _has_new_text(tables, part)]
    unredacted = replace(tables, parts=[tables.parts[at] for at in places])
    unredacted, counts = Redacting.of(tables.format).without_details_that_span_rows(unredacted)
    tasks = (task_on([part], _redact_part) for part in unredacted.parts)
    parts = list(tables.parts)
    for at, part, (result, (handle,)) in zip(
        places, unredacted.parts, tables.runner.keep(tasks), strict=True
    ):
        changed, segments, of_part = result
        counts += of_part
        parts[at] = replace(part, frames=handle, segments=segments)
        for table in changed:
            parts[at] = parts[at].with_view(table, partial(_redacted_table, table))
    return replace(tables, parts=parts), counts


def _has_new_text(tables: Tables, part: Part) -> bool:
    """A late result of a batch job goes into a stored part."""
    has_new_rows = part.stored is not None and tables.format.main in part.stored.revised
    return has_new_rows or not tables.must_keep_whole(part)


def _refuse_details_in_column_names(format: Format) -> None:
    for column in (column for table in format.tables.values() for column in table.columns.values()):
        if column.path and details_in(column.path):
            raise UsageError(
                f"--redact cannot hide the key {column.path}, which names a column; "
                "give a --schema that does not list it"
            )


def _redacted_table(table: str, part: Part) -> pl.LazyFrame:
    rows: pl.LazyFrame = part.frames[f"{table}:redacted"].lazy()
    return rows


def _redact_part(parts: list[Part]) -> tuple[_Redacted, list[Mapping[str, Held]]]:
    (part,) = parts
    frames: dict[str, Any] = dict(part.frames)
    changed, redactor = [], Redactor()
    for name, table in part.format.public_tables.items():
        rows = eager(part[name])
        if columns := _redacted_columns(rows, name, table, Redacting.of(part.format), redactor):
            frames[f"{name}:redacted"] = rows.with_columns(columns)
            changed.append(name)
    if "rejects" in changed:
        part = with_sizes_of_last_rejects(part)
    return (changed, part.segments, redactor.counts), [frames]


def _redacted_columns(
    rows: pl.DataFrame, name: str, table: Table, rules: Redacting, redactor: Redactor
) -> list[pl.Series]:
    """Give those columns of a table that change."""
    columns = []
    for column, declared in table.columns.items():
        is_kept = declared.is_digest or table.is_provenance(column) or column in rules.never_redacted
        if declared.dtype != STRING or is_kept or column == "raw_base64" or not rows[column].count():
            continue
        is_a_copy = name == "issues" or name in rules.copies or column in rules.copies
        column_redactor = Redactor() if is_a_copy else redactor
        texts = rows[column]
        if column in rules.identifiers:
            texts = column_redactor.identifiers(texts)
        else:
            texts = column_redactor.texts(texts, declared.is_json)
        if (name, column) == ("issues", "message"):
            texts = texts.str.replace_all(_CUT_VALUE, "…")
        if texts is not rows[column] and not texts.equals(rows[column]):
            columns.append(texts)
    if name == "rejects" and columns:  # The exact bytes would have the details still.
        columns.append(rows["raw_base64"].set(columns[0].ne_missing(rows["raw_text"]), None))
    return columns


def with_linking_ids_redacted(part: Part) -> Part:
    """Give the ids of a new part the markers that stored ones have, before rows are linked by them."""
    for name, table in part.format.tables.items():
        identifiers = table.columns.keys() & Redacting.of(part.format).identifiers
        if linking := [column for column in identifiers if not table.columns[column].is_identity]:
            part = part.with_view(name, partial(_with_redacted_ids, name, linking))
    return part


def _with_redacted_ids(table: str, columns: list[str], part: Part) -> pl.LazyFrame:
    rows = eager(part[table])
    return rows.with_columns(Redactor().identifiers(rows[column]) for column in columns).lazy()
