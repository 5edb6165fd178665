"""Declares the report of LM Challenge runs. Runs of the same challenges stand side by side."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core import privacy
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lmchallenge import passages
from jsonl_analytics.formats.lmchallenge.definitions import (
    CHALLENGES,
    ESTIMATES,
    LOGP_METRICS,
    MIN_USERS,
    RATIOS,
    direction,
    main_metrics,
)
from jsonl_analytics.formats.lmchallenge.metrics import (
    FINGERPRINTS,
    LONGEST_LENGTH,
    breakdowns_of,
    hardest_words,
    hardness,
    metrics,
    metrics_of,
    users_with_intervals,
)
from jsonl_analytics.formats.lmchallenge.pairing import files_of_same_text
from jsonl_analytics.formats.lmchallenge.passages import laid_out
from jsonl_analytics.formats.lmchallenge.tables import TERMS
from jsonl_analytics.formats.lmchallenge.tally import tally
from jsonl_analytics.frames import Frames
from jsonl_analytics.query.grouping import By, Keys
from jsonl_analytics.reporting.arranging import MOST_ABREAST
from jsonl_analytics.reporting.charts import (
    FramesByRun,
    entry_charts,
    estimates,
    metric_chart,
    of_a_few_runs,
    series_of,
    share_chart,
    spread_chart,
)
from jsonl_analytics.reporting.model import (
    Chart,
    Entry,
    MarkedText,
    Passages,
    ReportTable,
    Section,
    most_alike,
)
from jsonl_analytics.reporting.prose import Estimate, leader, percent, with_interval
from jsonl_analytics.reporting.tables import tables_by
from jsonl_analytics.run_names import short_names, without_endings
from jsonl_analytics.wording import counted, first_few, once_each

MOST_SHOWN_TOKENS = 120
NEXT_WORDS_ONLY = (
    "no word after its first letter, as in a log of next-word predictions only. The completion rates and "
    "keystroke savings then mean little, as they count whole words alone; read Hit@N and MRR."
)

_HEADLINE = (
    *ESTIMATES,
    *("reranking_a", "reranking_b", "max_candidates", "tokens", "characters", "users", "messages", "skipped"),
    *("fingerprint", "entropy_fingerprint"),
)
_BY_GROUP = (
    *("tokens", "mean_logp", "logp_coverage", "mrr", "completion_hit_rate", "keystroke_savings"),
    *("reranking_base_accuracy", "reranking_accuracy"),
)
_OF_COMPLETIONS = ("keystroke_savings", "completion_hit_rate")
# The summary gives the first of these metrics that every run has.
_LEAD_METRICS = {
    "entropy": ("perplexity", "entropy"),
    "completion": ("mrr",),
    "reranking": ("reranking_heldout_accuracy", "reranking_accuracy"),
}
_MOST_USERS, _MOST_SENTENCES = 100, 3
_CHALLENGE_IN_NAME = re.compile(r"[._/-]w[ecr](?![^\W_])|^w[ecr][._/-]", re.IGNORECASE)


class _Run(NamedTuple):
    entry: Entry
    challenges: tuple[str, ...]
    profile: Frames
    completes_midway: bool
    pooled_rivals: tuple[str, str] | None
    """These two files were pooled as shards, though they are runs of the same text."""


def sections(tables: Tables, by: By, has_text: bool) -> list[Section]:
    by_challenges: dict[tuple[str, ...], list[_Run]] = {}
    salt = None if has_text else privacy.new_salt()
    for run in tables.runs():
        measured = _measured(run, by, has_text, salt)
        by_challenges.setdefault(measured.challenges, []).append(measured)
    return [_section(challenges, runs) for challenges, runs in by_challenges.items()]


def _measured(run: Tables, by: By, has_text: bool, salt: bytes | None) -> _Run:
    sums = tally(run, with_spreads=True)
    groups = tables_by(run, by, has_text, partial(_metrics_by_group, salt=salt), _BY_GROUP)
    entry = Entry.of_run(run, has_text, metrics_of(sums, run).drop("run").row(0, named=True), groups)
    entry.bases = {
        name: entry.metrics["entropy_fingerprint" if name in LOGP_METRICS else "fingerprint"]
        for name in ESTIMATES
        if name in entry.metrics
    }
    entry.model = _CHALLENGE_IN_NAME.sub("", without_endings(run.name))
    challenges = tuple(name for name, challenge in CHALLENGES.items() if challenge.lead in entry.metrics)
    profile: Frames = {}
    if challenges:
        profile = breakdowns_of(sums, list(challenges))
        lead = CHALLENGES[challenges[0]].lead
        if (bounds := users_with_intervals(sums, lead)) is not None:
            profile["users"] = profile["users"].join(
                bounds, on="user_id", nulls_equal=True, maintain_order="left"
            )
        if has_text:
            entry.passages = Passages(f"Example messages: {run.name}", partial(_examples, run))
        else:
            numbers = pl.format("user {}", pl.int_range(1, pl.len() + 1))
            profile["users"] = profile["users"].with_columns(user_id=numbers)
            del profile["words"]
        entry.tables += _profile_tables(profile, lead)
    completes_midway = "completion" in challenges and sums.clusters.users["completed_midway"].sum() > 0
    return _Run(entry, challenges, profile, completes_midway, files_of_same_text(run))


def _metrics_by_group(run: Tables, by: By, salt: bytes | None) -> pl.DataFrame:
    groups = metrics(run, by)
    if salt:  # A group may be one message or one word, which its fingerprint would give away.
        groups = groups.with_columns(
            privacy.salted(groups[name], salt) for name in FINGERPRINTS if name in groups
        )
    return groups if "run" in Keys.of(by, run).labels else groups.drop("run")


def _examples(run: Tables) -> MarkedText:
    return laid_out(passages.passages(run, limit=3, worst=False), "mean score", MOST_SHOWN_TOKENS)


def _section(challenges: tuple[str, ...], runs: list[_Run]) -> Section:
    entries, directions = [run.entry for run in runs], main_metrics(challenges)
    completes_words = all(run.completes_midway for run in runs)
    telling = [name for name in directions if completes_words or name not in _OF_COMPLETIONS]
    notes = {
        entry.name: [interval_note(entry.metrics["clustered_by"], entry.metrics["clusters"])]
        for entry in entries
    }
    section = Section(
        f"LM Challenge: {', '.join(challenges) or 'tokens without results'}",
        entries,
        _HEADLINE,
        TERMS,
        key_metrics=[*telling[:4], "tokens", "users", "messages"],
        directions=directions,
        summary=_summary(entries, challenges, completes_words),
        caveats=[*_text_caveats(entries), *_log_caveats(runs)],
        notes=list(once_each(notes)),
        charts=entry_charts(entries, list(directions), TERMS),
    )
    if len(entries) > MOST_ABREAST:
        section.notes.append(f"A report on up to {MOST_ABREAST} runs also lists their users and messages.")
        for entry in entries:
            entry.passages = None
    if challenges:
        charts_of = partial(_profile_charts, lead=CHALLENGES[challenges[0]].lead)
        section.charts += of_a_few_runs({run.entry.name: run.profile for run in runs}, charts_of)
    return section


def _summary(entries: list[Entry], challenges: tuple[str, ...], completes_words: bool) -> list[str]:
    sentences = []
    for challenge in challenges:
        *preferred, fallback = _LEAD_METRICS[challenge]
        metric = next((name for name in preferred if all(entry.has(name) for entry in entries)), fallback)
        measured = [entry for entry in entries if entry.has(metric)]
        if len(measured) > 1:
            sentences.append(_of_runs(measured, metric))
        elif measured:
            sentences.append(_of_one_run(measured[0], challenge, metric, completes_words))
    share_a_text = len({entry.metrics["fingerprint"] for entry in entries}) < len(entries)
    if share_a_text and 0 < len(sentences) < _MOST_SENTENCES:
        sentences.append("The compare command tests runs of one text in pairs, which is sharper.")
    tokens = sum(entry.metrics["tokens"] for entry in entries)
    return sentences or [f"None of the {counted(tokens, 'selected token')} has a score."]


def _of_one_run(entry: Entry, challenge: str, metric: str, completes_words: bool) -> str:
    name, figure = without_endings(entry.name), partial(entry.in_words, terms=TERMS)
    if challenge == "entropy":
        scored, with_logp = entry.metrics["scored_tokens"], entry.metrics["logp_tokens"]
        tokens = counted(with_logp, "token")
        if scored != with_logp:
            tokens = f"the {percent(scored, with_logp)} of {tokens} that it scored"
        return f"The {TERMS[metric].in_a_sentence} of {name} is {figure(metric)}, on {tokens}."
    if challenge == "completion":
        saves = f", and saves {figure('keystroke_savings')} of keystrokes" if completes_words else ""
        return f"{name} predicts {figure('hit1')} of words at the first try{saves}."
    base = "reranking_base_accuracy"
    before = with_interval(Estimate(entry.metrics[base]), TERMS[base])
    return f"{name} gets {figure(metric)} of words right after reranking, and {before} before."


def _of_runs(entries: list[Entry], metric: str) -> str:
    alike = most_alike(entries, metric)
    if len(alike) == 1:
        return f"The {len(entries)} runs scored different tokens, so they cannot be ranked."
    names = short_names([entry.name for entry in alike])
    by_name = {name: entry.estimate(metric) for name, entry in zip(names, alike, strict=True)}
    among = "" if len(alike) == len(entries) else f"Among the {len(alike)} runs that scored the same tokens: "
    return among + leader(by_name, TERMS[metric], direction(metric))


def interval_note(unit: str, clusters: int) -> str:
    if clusters < 2:
        return "One message is too few for intervals."
    note = f"In brackets: 95% intervals, clustered by {unit}"
    if unit == "message":
        note += f" (fewer than {MIN_USERS} users, so they speak for these users only)"
    return f"{note}."


def _text_caveats(entries: list[Entry]) -> Iterator[str]:
    by_text: dict[str, list[Entry]] = {}
    for entry in entries:
        by_text.setdefault(entry.metrics["fingerprint"], []).append(entry)
    if len(by_text) > 1:
        groups = first_few([f"[{first_few([entry.name for entry in same])}]" for same in by_text.values()])
        yield f"The fingerprints differ: these are different texts, and cannot be compared: {groups}."
    for same in by_text.values():
        if len({entry.metrics.get("entropy_fingerprint") for entry in same}) > 1:
            yield (
                f"The entropy fingerprints of {first_few([entry.name for entry in same])} differ: they "
                "scored different tokens, so their entropies cannot be compared. The compare command uses "
                "the tokens that both scored."
            )


def _log_caveats(runs: list[_Run]) -> Iterator[str]:
    names = [run.entry.name for run in runs if "completion" in run.challenges and not run.completes_midway]
    if names:
        yield f"{first_few(names)} {'completes' if len(names) == 1 else 'complete'} {NEXT_WORDS_ONLY}"
    for run in runs:
        if run.pooled_rivals:
            files = " and ".join(run.pooled_rivals)
            yield f"{run.entry.name} pools {files}, which are runs of the same text, not shards of a run."


def _profile_tables(profile: Frames, lead: str) -> Iterator[ReportTable]:
    detail = partial(ReportTable, is_detail=True)
    users = profile["users"].sort("tokens", descending=True, maintain_order=True).head(_MOST_USERS)
    yield detail("users", "Users", users, f"At most {_MOST_USERS}, those with most tokens first.")
    note = f"Longer words are counted at {LONGEST_LENGTH}."
    yield detail("word_lengths", "Word lengths", profile["lengths"], note)
    if "words" in profile:
        yield detail("hardest_words", "Hardest words", hardest_words(profile["words"], lead))
    if "logp_bins" in profile:
        bins = profile["logp_bins"].rename({"bin": "logp_from"})
        yield detail("logp_bins", "Distribution of logp", bins, "Bins of half a nat.")
    if "ranks" in profile:
        yield detail("hit_curve", "Hit@N", profile["ranks"])
    if "corrections" in profile:
        outcomes = profile["corrections"].rename({"bin": "outcome"})
        yield detail("corrections", "Before and after reranking", outcomes)


def _profile_charts(profiles: FramesByRun, lead: str) -> Iterator[Chart]:
    first, share = next(iter(profiles.values())), pl.col("tokens") / pl.sum("tokens")
    if "logp_bins" in first:
        title, axis = "How likely each token was found", "log probability (nats)"
        note = "Scored tokens in bins of half a nat. Further right is better."
        frame = series_of(profiles, "logp_bins", pl.col("bin") + 0.25, share)
        yield share_chart("logp_distribution", title, "lines", frame, note, of="tokens", key_title=axis)
    if "ranks" in first:
        title, axis = "Next words found, by predictions shown", "predictions shown (N)"
        note = "How often the next word is among the first N predictions."
        frame = series_of(profiles, "ranks", "n", "hit")
        yield share_chart("hit_curve", title, "lines", frame, note, of="tokens", key_title=axis)
        yield Chart(
            "completion_by_length",
            "Completion by word length",
            "lines",
            series_of(profiles, "lengths", "target_length", "completion_hit_rate"),
            "How often the rest of a word is on offer.",
            key_title="characters in the word",
            value_title="completion hit rate",
            is_share=True,
        )
    if "corrections" in first:
        note = "What mixing in the language model does to the error model's choice."
        frame = series_of(profiles, "corrections", "bin", share)
        yield share_chart("reranking", "Before and after reranking", "bars", frame, note, of="tokens")
    yield spread_chart(f"users_{lead}", "user", _points_of_users(profiles, lead), TERMS[lead])
    if "words" in first:
        yield _words_chart(profiles, hardest_words(first["words"], lead).select(key="target"), lead)


def _points_of_users(profiles: FramesByRun, lead: str) -> pl.DataFrame:
    if not all(f"{lead}_low" in profile["users"] for profile in profiles.values()):
        return series_of(profiles, "users", "user_id", lead)
    points = (
        estimates(profile["users"], "user_id", lead).with_columns(series=pl.lit(run))
        for run, profile in profiles.items()
    )
    return pl.concat(points).drop_nulls("value")


def _words_chart(profiles: FramesByRun, hardest: pl.DataFrame, lead: str) -> Chart:
    value = -hardness(lead) if RATIOS[lead].is_rate else pl.col(lead)
    frame = hardest.join(series_of(profiles, "words", "target", value), on="key", maintain_order="left_right")
    name, title = f"hardest_words_{lead}", "Hardest words"
    if RATIOS[lead].is_rate:
        note = "How often a word occurs, times what its score falls short of 1."
        return Chart(name, title, "bars", frame, note, value_title="misses, in tokens")
    note = "The lowest means, among words seen five times if enough are."
    return metric_chart(name, title, "intervals", frame, note, TERMS[lead])
