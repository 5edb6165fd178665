"""Declares tables, columns and the meaning of each number, and the tables that every format has."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from typing import NamedTuple

import polars as pl

from jsonl_analytics.wording import visible

P_VALUES = {"p_value": "p", "p_adjusted": "Adjusted p"}


class Term(NamedTuple):
    kind: str
    """It is `count`, `rate`, `points`, `number`, `mean` (of any size), `money`, `label`, `time` or `day`."""
    label: str
    meaning: str
    unit: str = ""

    @property
    def with_unit(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def in_a_sentence(self) -> str:
        """`Mean logp` loses its capital, and `MRR` or a key of the user's does not."""
        is_plain_word = self.kind != "mean" and re.match(r"[A-Z][a-z]+( |-|$)", self.label)
        return self.label[0].lower() + self.label[1:] if is_plain_word else self.label


class Glossary(dict[str, Term]):
    def __missing__(self, name: str) -> Term:
        return Term("", P_VALUES.get(name) or visible(name.replace("_", " ").capitalize()), "")


def glossary_in(*packages: str) -> Glossary:
    glossary = Glossary()
    for package in packages:
        for line in (resources.files(package) / "glossary.tsv").read_text("utf-8").splitlines()[1:]:
            name, *term = line.split("\t")
            glossary[name] = Term(*term)
    return glossary


INT, FLOAT, STRING, BOOL, DATE = pl.Int64(), pl.Float64(), pl.String(), pl.Boolean(), pl.Date()
TIME = pl.Datetime("us", "UTC")

VALUES = "_values"
"""A read can ask for this as for a table. Without it, a format may leave out whatever no check needs."""

# The key words that PostgreSQL reserves.
_RESERVED = frozenset(
    """
    all analyse analyze and any array as asc asymmetric authorization binary both case cast check collate
    collation column concurrently constraint create cross current_catalog current_date current_role
    current_schema current_time current_timestamp current_user default deferrable desc distinct do else end
    except false fetch for foreign freeze from full grant group having ilike in initially inner intersect into
    is isnull join lateral leading left like limit localtime localtimestamp natural not notnull null offset on
    only or order outer overlaps placing primary references returning right select session_user similar some
    symmetric system_user table tablesample then to trailing true union unique user using variadic verbose
    when where window with
    """.split()  # noqa: SIM905
)


class Column(NamedTuple):
    dtype: pl.DataType
    description: str
    is_text: bool = False
    """The column holds users' words, which an output for sharing leaves out."""
    is_identity: bool = False
    """The column names a person. An output for sharing keeps who is the same as whom, and no more."""
    is_digest: bool = False
    """A digest of users' text could confirm a guess at that text, so an output for sharing salts it."""
    is_counted: bool = False
    """Analyses look at this text, and do not only pass it on."""
    is_recent: bool = False
    """A user's frame may lack the column, as frames of an earlier release do."""
    path: str | None = None
    """Under a user's schema, the value stands at this path in a record."""
    is_json: bool = False


def text(description: str) -> Column:
    return Column(STRING, description, is_text=True)


@dataclass(frozen=True)
class Table:
    description: str
    columns: dict[str, Column]
    is_optional: bool = False
    """The table is built only if it is wanted, as a report needs few child tables."""

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: column.dtype for name, column in self.columns.items()})

    def is_provenance(self, name: str) -> bool:
        """In a list's table, a key of the user's may be called `file` or `line` too."""
        return name in PROVENANCE and name in self.columns and self.columns[name].path is None

    def columns_named(self, *names: str) -> dict[str, Column]:
        return {name: self.columns[name] for name in names}

    def frame(self, rows: list[tuple[object, ...]], without: Collection[str] = ()) -> pl.DataFrame:
        schema = {name: dtype for name, dtype in self.schema.items() if name not in without}
        return pl.DataFrame(list(zip(*rows, strict=True)) or None, schema=schema, orient="col")


RECORD = Column(INT, "Number of the record in the dataset, from 1. Tables join on it.")
PROVENANCE = {
    "record": RECORD,
    "file": Column(STRING, "The file, or the archive and its member."),
    "line": Column(INT, "Physical line on which the record starts, from 1."),
}
EXTRA = text("Keys that the format does not know, as a JSON object.")

ISSUES = Table(
    "Everything that validation found.",
    {
        "file": PROVENANCE["file"],
        "line": Column(INT, "Line on which the record starts. Null for an issue about a whole file."),
        "severity": Column(STRING, "`error` rejected the record; `warning` kept it."),
        "code": Column(STRING, "Stable name of the kind of issue."),
        "field": Column(STRING, "Where in the record, such as `results[2][1]`."),
        "message": Column(STRING, "The cause, in words."),
        "record": Column(INT, "Number of the record, which tells apart records that share a line."),
    },
)
REJECTS = Table(
    "The source text of each rejected record.",
    PROVENANCE
    | {
        "raw_text": text("The record's lines, with U+FFFD for bytes that are not UTF-8."),
        "raw_base64": text("The exact bytes, where `raw_text` cannot hold them."),
    },
    is_optional=True,
)
SOURCE = Table("As `rejects`, for accepted records that `reconcile` may yet reject.", REJECTS.columns, True)
LINES = Table(
    "The source text of each accepted record, on one line.", {"record": RECORD, "text": text("It.")}, True
)


def added_column(dtype: pl.DataType, description: str) -> Column:
    """Declare a column of a user's table, whose text may be anything from a locale to a name."""
    return Column(dtype, description, is_text=dtype == STRING)


def columns_of(glossary: Glossary, *names: str) -> dict[str, Column]:
    """Declare a column for each metric. `NAME_low` and `NAME_high` are the ends of an interval."""
    types = {"count": INT, "label": STRING, "time": TIME, "day": DATE}
    declared = {}
    for name in names:
        if name in glossary:
            declared[name] = Column(types.get(glossary[name].kind, FLOAT), glossary[name].meaning)
        else:
            estimate, _, end = name.rpartition("_")
            declared[name] = Column(FLOAT, f"{end.title()} end of the 95% interval of `{estimate}`.")
    return declared


def snake_case(text: str) -> str:
    """Letters and digits of any script stay, with their accents."""
    letters = unicodedata.normalize("NFC", text.lower())
    return "".join(letter if unicodedata.category(letter)[0] in "LMN" else "_" for letter in letters)


def column_name(text: str) -> str:
    name = snake_case(text)
    if not name or name[0].isdigit():
        return f"_{name}"
    return f"{name}_" if name in _RESERVED else name
