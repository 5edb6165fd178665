"""Finds the text of pruned records outside their rows: in stored conditions, in facts and in names."""

import re
from dataclasses import replace

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.exports.manifest import Manifest
from jsonl_analytics.query.facts import Facts
from jsonl_analytics.query.join import matched_key
from jsonl_analytics.query.sql_text import texts_in

# Short words and numbers are the condition's own, such as IN or 0.5.
_WORD = re.compile(r"[^\W\d_]{4,}|\d{5,}")


def names_pruned_text(before: list[Tables], left: list[Tables], condition: str) -> bool:
    """Tell whether a condition has a string or a word that pruned records had, and that no other has."""
    texts = texts_in(condition) | set(_WORD.findall(condition))
    return any(not _occurs_in(left, text) and _occurs_in(before, text) for text in texts)


def _occurs_in(all_tables: list[Tables], text: str) -> bool:
    in_a_cell = pl.all().cast(pl.String).str.contains(_as_a_word(text)).any()
    return any(
        tables.gather(lambda part: part[part.format.main].select(pl.any_horizontal(in_a_cell)))
        .to_series()
        .any()
        for tables in all_tables
    )


def _as_a_word(text: str) -> str:
    return rf"(?i)(?:^|[\W_]){pl.escape_regex(text)}(?:$|[\W_])"


def without_unused_rows(facts: Facts, before: list[Tables], left: list[Tables]) -> Facts:
    """Take out the facts that were joined to pruned records and to no other."""
    used_before: set[str] = set()
    used_now: set[str] = set()
    for earlier, later in zip(before, left, strict=True):
        if earlier.format.added_columns.keys() >= set(facts.columns.columns):
            key = matched_key(earlier, facts)
            used_before.update(_distinct(key, earlier))
            used_now.update(_distinct(key, later))
    is_kept = ~facts.keys.is_in(list(used_before - used_now))
    return replace(facts, keys=facts.keys.filter(is_kept), columns=facts.columns.filter(is_kept))


def _distinct(value: pl.Expr, tables: Tables) -> pl.Series:
    return tables.gather(lambda part: part[part.format.main].select(value.unique().drop_nulls())).to_series()


def names_that_mention(conditions: list[str], manifest: Manifest) -> list[str]:
    """List the logs and keys that are named with a string of the conditions."""
    names = {log.file for log in manifest.inputs}
    names.update(column.path for table in manifest.tables.values() for column in table.columns if column.path)
    patterns = [_as_a_word(text) for condition in conditions for text in texts_in(condition)]
    return sorted(name for name in names if any(re.search(pattern, name) for pattern in patterns))
