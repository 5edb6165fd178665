"""What a report on LM Challenge runs found, in a few sentences."""

from collections import Counter

from jsonl_analytics.formats.lmchallenge.analysis.definitions import direction
from jsonl_analytics.formats.lmchallenge.tables import TERMS
from jsonl_analytics.reporting.model import Entry
from jsonl_analytics.reporting.prose import Estimate, leader, level, percent
from jsonl_analytics.run_names import short_names, without_endings
from jsonl_analytics.wording import counted

_TELLING = {
    "entropy": ("perplexity", "entropy"),
    "completion": ("mrr",),
    "reranking": ("reranking_heldout_accuracy", "reranking_accuracy"),
}
"""By challenge, the metric that a sentence is about. The first that the runs have is taken."""


def sentences(entries: list[Entry], challenges: tuple[str, ...], completes_words: bool) -> list[str]:
    found = []
    for challenge in challenges:
        metric = next(
            (
                name
                for name in _TELLING[challenge]
                if all(own.metrics.get(name) is not None for own in entries)
            ),
            _TELLING[challenge][-1],
        )
        measured = [entry for entry in entries if entry.metrics.get(metric) is not None]
        if len(measured) > 1:
            found.append(_of_runs(measured, metric))
        elif measured:
            found.append(_of_one_run(measured[0], challenge, metric, completes_words))
    if len(entries) > 1 and 0 < len(found) < 3:
        found.append("The compare command tests runs of one text in pairs, which is sharper.")
    tokens = sum(entry.metrics["tokens"] for entry in entries)
    return found or [f"None of the {counted(tokens, 'selected token')} has a score."]


def _of_one_run(entry: Entry, challenge: str, metric: str, completes_words: bool) -> str:
    def figure(name: str) -> str:
        return level(entry.estimate(name), TERMS[name])

    name, metrics = without_endings(entry.name), entry.metrics
    if challenge == "entropy":
        scored, given = metrics["scored_tokens"], metrics["logp_tokens"]
        tokens = counted(given, "token")
        which = tokens if scored == given else f"the {percent(scored, given)} of {tokens} that it scored"
        return f"The {TERMS[metric].in_a_sentence} of {name} is {figure(metric)}, on {which}."
    if challenge == "completion":
        saves = f", and saves {figure('keystroke_savings')} of keystrokes" if completes_words else ""
        return f"{name} predicts {figure('hit1')} of words at the first try{saves}."
    before = level(Estimate(metrics["reranking_base_accuracy"]), TERMS["reranking_base_accuracy"])
    return f"{name} gets {figure(metric)} of words right after reranking, and {before} before."


def _of_runs(entries: list[Entry], metric: str) -> str:
    ((basis, count),) = Counter(entry.bases[metric] for entry in entries).most_common(1)
    if count == 1:
        return f"The {len(entries)} runs scored different tokens, so they cannot be ranked."
    names = short_names([entry.name for entry in entries])
    alike = {
        name: entry.estimate(metric)
        for name, entry in zip(names, entries, strict=True)
        if entry.bases[metric] == basis
    }
    among = "" if count == len(entries) else f"Among the {count} runs of one text: "
    return among + leader(alike, TERMS[metric], direction(metric))
