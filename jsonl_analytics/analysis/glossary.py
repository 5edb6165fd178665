"""What each number that an analysis gives means. Reports, export manifests and the manual all read this."""

from importlib import resources
from typing import NamedTuple

from jsonl_analytics.loaders.format import DATE, FLOAT, INT, STRING, TIME, Column


class Term(NamedTuple):
    kind: str
    label: str
    meaning: str


_DTYPES = {
    "count": INT,
    "rate": FLOAT,
    "number": FLOAT,
    "money": FLOAT,
    "label": STRING,
    "time": TIME,
    "day": DATE,
}

_LINES = (resources.files(__package__) / "glossary.tsv").read_text("utf-8").splitlines()[1:]
TERMS = {name: Term(*rest) for name, *rest in (line.split("\t") for line in _LINES)}


def columns(*names: str) -> dict[str, Column]:
    """Declarations for a table of an export. `NAME_low` and `NAME_high` are the ends of an interval."""
    declared = {}
    for name in names:
        if name in TERMS:
            declared[name] = Column(_DTYPES[TERMS[name].kind], TERMS[name].meaning)
        else:
            estimate, _, end = name.rpartition("_")
            declared[name] = Column(FLOAT, f"{end.title()} end of the 95% interval of `{estimate}`.")
    return declared
