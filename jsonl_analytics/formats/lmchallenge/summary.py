"""What a report on LM Challenge runs found, in a few sentences."""

from jsonl_analytics.formats.lmchallenge.analysis.definitions import direction
from jsonl_analytics.formats.lmchallenge.tables import TERMS
from jsonl_analytics.reporting.model import Entry, most_alike
from jsonl_analytics.reporting.prose import Estimate, leader, percent, with_interval
from jsonl_analytics.run_names import short_names, without_endings
from jsonl_analytics.wording import counted

_MOST_SENTENCES = 3
_LEAD_METRICS = {
    "entropy": ("perplexity", "entropy"),
    "completion": ("mrr",),
    "reranking": ("reranking_heldout_accuracy", "reranking_accuracy"),
}


def sentences(entries: list[Entry], challenges: tuple[str, ...], completes_words: bool) -> list[str]:
    found = []
    for challenge in challenges:
        metric = _lead_metric(challenge, entries)
        measured = [entry for entry in entries if entry.metrics.get(metric) is not None]
        if len(measured) > 1:
            found.append(_of_runs(measured, metric))
        elif measured:
            found.append(_of_one_run(measured[0], challenge, metric, completes_words))
    share_a_text = len({entry.metrics["fingerprint"] for entry in entries}) < len(entries)
    if share_a_text and 0 < len(found) < _MOST_SENTENCES:
        found.append("The compare command tests runs of one text in pairs, which is sharper.")
    tokens = sum(entry.metrics["tokens"] for entry in entries)
    return found or [f"None of the {counted(tokens, 'selected token')} has a score."]


def _lead_metric(challenge: str, entries: list[Entry]) -> str:
    """The first that every run has."""
    *preferred, last = _LEAD_METRICS[challenge]
    for name in preferred:
        if all(entry.metrics.get(name) is not None for entry in entries):
            return name
    return last


def _of_one_run(entry: Entry, challenge: str, metric: str, completes_words: bool) -> str:
    def figure(name: str) -> str:
        return with_interval(entry.estimate(name), TERMS[name])

    name, metrics = without_endings(entry.name), entry.metrics
    if challenge == "entropy":
        scored, given = metrics["scored_tokens"], metrics["logp_tokens"]
        tokens = counted(given, "token")
        which = tokens if scored == given else f"the {percent(scored, given)} of {tokens} that it scored"
        return f"The {TERMS[metric].in_a_sentence} of {name} is {figure(metric)}, on {which}."
    if challenge == "completion":
        saves = f", and saves {figure('keystroke_savings')} of keystrokes" if completes_words else ""
        return f"{name} predicts {figure('hit1')} of words at the first try{saves}."
    before = with_interval(Estimate(metrics["reranking_base_accuracy"]), TERMS["reranking_base_accuracy"])
    return f"{name} gets {figure(metric)} of words right after reranking, and {before} before."


def _of_runs(entries: list[Entry], metric: str) -> str:
    alike = most_alike(entries, metric)
    if len(alike) == 1:
        return f"The {len(entries)} runs scored different tokens, so they cannot be ranked."
    names = short_names([entry.name for entry in alike])
    estimates = {name: entry.estimate(metric) for name, entry in zip(names, alike, strict=True)}
    among = "" if len(alike) == len(entries) else f"Among the {len(alike)} runs that scored the same tokens: "
    return among + leader(estimates, TERMS[metric], direction(metric))
