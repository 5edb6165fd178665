"""Each format's part of a report."""

from collections.abc import Callable

from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.reporting.model import Options, Section
from jsonl_analytics.reporting.sections import lean, lmchallenge, mistral

SECTIONS: dict[str, Callable[[Corpus, Options], list[Section]]] = {
    "lmchallenge": lmchallenge.sections,
    "lean": lean.label_sections,
    "lean-verdicts": lean.answer_sections,
    "mistral": mistral.sections,
}
