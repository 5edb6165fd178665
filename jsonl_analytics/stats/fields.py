"""What a name means in `by`, in `where` and as the key of a join."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.stats.json_keys import JsonKey, sampled_paths, typed_values
from jsonl_analytics.stats.source import Source, schema_of
from jsonl_analytics.tables.declarations import PROVENANCE
from jsonl_analytics.tables.naming import column_name, snake_case
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import nearest, suggestion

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


def field(name: str, source: Source, aliases: Aliases, refusal: str) -> pl.Expr:
    """A column, an alias, a key in `extra`, or a dotted path into a column of JSON.

    Failing those, another spelling of a column or an alias. `refusal` opens the message for an unknown name.
    """
    schema = schema_of(source)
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
    hint = source.format.hint_for(name) if isinstance(source, Tables) else None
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
