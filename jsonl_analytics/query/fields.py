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

_SAMPLED_VALUES, _MOST_SAMPLED_KEYS, _SAMPLED_DEPTH = 100, 2000, 4
# Polars' JSON paths have no way to escape these.
_UNREACHABLE = re.compile(r"['\\]")


class JsonKey(NamedTuple):
    column: str
    path: tuple[str, ...]

    def text_in(self, objects: pl.Expr) -> pl.Expr:
        """A string comes without its quotes."""
        return objects.str.json_path_match("$" + "".join(f"['{step}']" for step in self.path))


def typed_values(key: JsonKey, source: Tables) -> pl.Expr | None:
    """Numbers or booleans if all its values are, and otherwise text. None if no row has a value."""
    if any(map(_UNREACHABLE.search, key.path)):
        return None
    kinds = set().union(*source.map_rows(lambda rows: _kinds(key, rows)))
    text = key.text_in(pl.col(key.column))
    if not kinds:
        return None
    if kinds == {"integer"}:
        return text.cast(pl.Int64)
    if kinds <= {"integer", "number"}:
        return text.cast(pl.Float64)
    return text == "true" if kinds == {"boolean"} else text


def _kinds(key: JsonKey, rows: pl.LazyFrame) -> set[str]:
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


def sampled_paths(column: str, source: Tables) -> list[str]:
    """The dotted paths in some of the column's values, to suggest for one that is misspelt."""

    def some_values(rows: pl.LazyFrame) -> list[str]:
        distinct = pl.col(column).drop_nulls().unique(maintain_order=True)
        return eager(rows.select(distinct.head(_SAMPLED_VALUES))).to_series().to_list()

    paths: dict[str, None] = {}
    for values in source.map_rows(some_values):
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


Aliases = Mapping[str, pl.Expr]


class UnknownKeyError(UsageError):
    """Among several formats this is no fault, as a name need only fit one."""

    is_near_miss = False


def nearest_miss(refusals: Sequence[UnknownKeyError]) -> UnknownKeyError:
    """That of a format with a similar name, if there is one."""
    return max(refusals, key=lambda error: error.is_near_miss)


def declared_field(name: str, schema: pl.Schema, aliases: Aliases) -> pl.Expr | None:
    """A column or an alias, which is known without a look at the rows."""
    if name in schema and not is_hidden(name, aliases):
        return pl.col(name)
    return aliases.get(name)


def is_hidden(column: str, aliases: Aliases) -> bool:
    """A key of the user's that is called `file` or `line` comes before our column."""
    return column in aliases and column in (*PROVENANCE, "extra")


def field(name: str, source: Tables, aliases: Aliases, refusal: str) -> pl.Expr:
    """A column, an alias, a key in `extra`, or a dotted path into a column of JSON.

    Failing those, another spelling of a column or an alias. `refusal` opens the message for an unknown name.
    """
    schema = source.schema
    if (declared := declared_field(name, schema, aliases)) is not None:
        return declared
    keys = list(_json_keys(name, schema, aliases))
    for key in keys:
        if (values := typed_values(key, source)) is not None:
            return values.alias(name)
    for spelling in (snake_case(name), column_name(name)):
        if (declared := declared_field(spelling, schema, aliases)) is not None:
            return declared.alias(name)
    known = [*aliases, *schema]
    for column in dict.fromkeys(key.column for key in keys):
        prefix = "" if column == "extra" else f"{column}."
        known += [prefix + path for path in sampled_paths(column, source)]
    hint = source.format.hint_for(name) if isinstance(source.format, UserDefined) else None
    error = UnknownKeyError(f"{refusal} {name!r}; {hint or suggestion(name, known)}")
    error.is_near_miss = nearest(name, known) is not None
    raise error


def _json_keys(name: str, schema: pl.Schema, aliases: Aliases) -> Iterator[JsonKey]:
    """Where the name could lead. A dot may be part of a key, as in `eval.loss`."""
    steps = name.split(".")
    places = []
    for at in range(1, len(steps)):
        head = declared_field(".".join(steps[:at]), schema, aliases)
        if head is not None and head.meta.is_column_selection(allow_aliasing=True):
            places.append((head.meta.root_names()[0], steps[at:]))
    for column, path in [*places, ("extra", steps)]:
        if schema.get(column) == pl.String and all(path):
            yield JsonKey(column, tuple(path))
            if len(path) > 1:
                yield JsonKey(column, (".".join(path),))
