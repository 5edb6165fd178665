"""Looks up what a name means in `by`, in `where` and as the key of a join."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.core.capabilities import UserDefined
from jsonl_analytics.core.declarations import PROVENANCE, column_name, snake_case
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.validation.rows import JSON_FAULTS, decode_json
from jsonl_analytics.wording import nearest, suggestion

Aliases = Mapping[str, pl.Expr]

_SAMPLED_VALUES = 100
_MOST_SAMPLED_KEYS = 2000
_SAMPLED_DEPTH = 4
# Polars' JSON paths have no way to escape these.
_UNREACHABLE = re.compile(r"['\\]")


class UnknownKeyError(UsageError):
    """A name means nothing in a format. Among several formats that is no fault, as it need only fit one."""

    is_near_miss = False


class _JsonKey(NamedTuple):
    column: str
    path: tuple[str, ...]

    def text_in(self, objects: pl.Expr) -> pl.Expr:
        """Give the key's value in each object as text. A string comes without its quotes."""
        return objects.str.json_path_match("$" + "".join(f"['{step}']" for step in self.path))


def field(name: str, tables: Tables, refusal: str) -> pl.Expr:
    """Look a name up as a column, an alias, a key in `extra`, or a dotted path into a column of JSON.

    Failing those, try another spelling of a column or an alias.
    `refusal` opens the message for an unknown name.
    """
    schema, aliases = tables.schema, tables.format.aliases
    if (declared := declared_field(name, schema, aliases)) is not None:
        return declared
    keys = list(_json_keys(name, schema, aliases))
    for key in keys:
        if (values := _typed_values(key, tables)) is not None:
            return values.alias(name)
    for spelling in (snake_case(name), column_name(name)):
        if (declared := declared_field(spelling, schema, aliases)) is not None:
            return declared.alias(name)
    known = [*aliases, *schema]
    for column in dict.fromkeys(key.column for key in keys):
        prefix = "" if column == "extra" else f"{column}."
        known += [prefix + path for path in _sampled_paths(column, tables)]
    hint = tables.format.hint_for(name) if isinstance(tables.format, UserDefined) else None
    if name in tables.format.list_keys:
        hint = "it is a list, so use it in an SQL condition, or to group a report or a score"
    error = UnknownKeyError(
        f"{refusal} {name!r}; {hint or suggestion(name, [*known, *tables.format.list_keys])}"
    )
    error.is_near_miss = nearest(name, known) is not None
    raise error


def declared_field(name: str, schema: pl.Schema, aliases: Aliases) -> pl.Expr | None:
    """Look a name up among the columns and aliases, which takes no look at the rows."""
    if name in schema and not is_hidden(name, aliases):
        return pl.col(name)
    return aliases.get(name)


def is_hidden(column: str, aliases: Aliases) -> bool:
    """Tell whether a key of the user's, such as `file` or `line`, takes the place of our column."""
    return column in aliases and column in (*PROVENANCE, "extra")


def nearest_miss(refusals: Sequence[UnknownKeyError]) -> UnknownKeyError:
    """Choose the refusal of a format that has a similar name, if there is one."""
    return max(refusals, key=lambda error: error.is_near_miss)


def _json_keys(name: str, schema: pl.Schema, aliases: Aliases) -> Iterator[_JsonKey]:
    """List the keys that the name could stand for. A dot may be part of a key, as in `eval.loss`."""
    steps = name.split(".")
    places = []
    for at in range(1, len(steps)):
        head = declared_field(".".join(steps[:at]), schema, aliases)
        if head is not None and head.meta.is_column_selection(allow_aliasing=True):
            places.append((head.meta.root_names()[0], steps[at:]))
    for column, path in [*places, ("extra", steps)]:
        if schema.get(column) == pl.String and all(path):
            yield _JsonKey(column, tuple(path))
            if len(path) > 1:
                yield _JsonKey(column, (".".join(path),))


def _typed_values(key: _JsonKey, tables: Tables) -> pl.Expr | None:
    """Give the key's values as numbers or booleans if all are, or else as text. Give None if it has none."""
    if any(map(_UNREACHABLE.search, key.path)):
        return None
    kinds = set().union(*tables.map_rows(lambda rows: _kinds(key, rows)))
    text = key.text_in(pl.col(key.column))
    if not kinds:
        return None
    if kinds == {"integer"}:
        return text.cast(pl.Int64)
    if kinds <= {"integer", "number"}:
        return text.cast(pl.Float64)
    return text == "true" if kinds == {"boolean"} else text


def _kinds(key: _JsonKey, rows: pl.LazyFrame) -> set[str]:
    # A mark at the start of the key's strings tells "7" from 7.
    opening_quote = rf'("{pl.escape_regex(key.path[-1])}"\s*:\s*")'
    marked = pl.col(key.column).drop_nulls().unique().str.replace_all(opening_quote, "${1}~")
    value = pl.col("value")
    kind = (
        pl.when(value.is_in(["true", "false"])).then(pl.lit("boolean"))
        .when(value.cast(pl.Int64, strict=False).is_not_null()).then(pl.lit("integer"))
        .when(value.str.contains(r"^-?\d+[.e]")).then(pl.lit("number"))
        .otherwise(pl.lit("text"))
    )  # fmt: skip
    values = rows.select(value=key.text_in(marked)).drop_nulls()
    return set(eager(values.select(kind.unique())).to_series())


def _sampled_paths(column: str, tables: Tables) -> list[str]:
    """List the dotted paths in a sample of the column's values, to suggest in place of a misspelt one."""

    def sample(rows: pl.LazyFrame) -> list[str]:
        distinct = pl.col(column).drop_nulls().unique(maintain_order=True)
        return eager(rows.select(distinct.head(_SAMPLED_VALUES))).to_series().to_list()

    paths: dict[str, None] = {}
    for values in tables.map_rows(sample):
        for text in values:
            with suppress(*JSON_FAULTS):
                paths |= dict.fromkeys(_paths_in(decode_json(text), _SAMPLED_DEPTH))
        if len(paths) > _MOST_SAMPLED_KEYS:
            break
    return list(paths)[:_MOST_SAMPLED_KEYS]


def _paths_in(value: Any, depth: int) -> Iterator[str]:
    if not isinstance(value, dict) or depth == 0:
        return
    for key, item in value.items():
        if item is not None and not _UNREACHABLE.search(key):
            yield key
            yield from (f"{key}.{rest}" for rest in _paths_in(item, depth - 1))
