"""What each number means. Reports, export manifests and the manual all read a format's `glossary.tsv`."""

import re
from importlib import resources
from typing import NamedTuple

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
