"""What each number means. Reports, export manifests and the manual all read a format's `glossary.tsv`."""

from importlib import resources
from typing import NamedTuple

from jsonl_analytics.wording import visible

P_VALUES = {"p_value": "p", "p_adjusted": "Adjusted p"}


class Term(NamedTuple):
    kind: str
    """`count`, `rate`, `points`, `number`, `mean` (of any size), `money`, `label`, `time` or `day`."""
    label: str
    meaning: str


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
