"""Builds the report of LM Challenge runs. Runs of the same challenges stand side by side."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core import privacy
from jsonl_analytics.core.quality import quality
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lmchallenge import passages
from jsonl_analytics.formats.lmchallenge.definitions import (
    ALIASES,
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
    hardest_words,
    hardness,
    metrics,
    metrics_of,
    profile_of,
)
from jsonl_analytics.formats.lmchallenge.pairing import files_of_same_text
from jsonl_analytics.formats.lmchallenge.passages import laid_out
from jsonl_analytics.formats.lmchallenge.tables import TERMS
from jsonl_analytics.formats.lmchallenge.tally import tally
from jsonl_analytics.frames import Frames
from jsonl_analytics.query.grouping import By, Keys
from jsonl_analytics.reporting.arranging import MOST_ABREAST, frame_of
from jsonl_analytics.reporting.grouped_table import grouped_table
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
from jsonl_analytics.reporting.run_charts import run_charts
from jsonl_analytics.run_names import natural_order, short_names, without_endings
from jsonl_analytics.wording import counted, some_of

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


_MOST_CHARTED_USERS = 15


def _series(runs: dict[str, Frames], table: str, key: str | pl.Expr, value: str | pl.Expr) -> pl.DataFrame:
    frames = (own[table].select(key=key, value=value, series=pl.lit(name)) for name, own in runs.items())
    return pl.concat(frames).drop_nulls("value")


def profile_charts(runs: dict[str, Frames], lead: str) -> Iterator[Chart]:
    first, share = next(iter(runs.values())), pl.col("tokens") / pl.sum("tokens")
    of_shares = partial(Chart, value_title="share of tokens", is_share=True)
    if "logp_bins" in first:
        frame = _series(runs, "logp_bins", pl.col("bin") + 0.25, share)
        note = "Scored tokens in bins of half a nat. Further right is better."
        yield of_shares(
            "logp_distribution",
            "How likely each token was found",
            "lines",
            frame,
            note,
            key_title="log probability (nats)",
        )
    if "ranks" in first:
        note = "How often the next word is among the first N predictions."
        yield of_shares(
            "hit_curve",
            "Next words found, by predictions shown",
            "lines",
            _series(runs, "ranks", "n", "hit"),
            note,
            key_title="predictions shown (N)",
        )
        frame = _series(runs, "lengths", "target_length", "completion_hit_rate")
        note = "How often the rest of a word is on offer."
        chart = of_shares("completion_by_length", "Completion by word length", "lines", frame, note)
        yield replace(chart, key_title="characters in the word", value_title="completion hit rate")
    if "corrections" in first:
        frame = _series(runs, "corrections", "bin", share)
        note = "What mixing in the language model does to the error model's choice."
        yield of_shares("reranking", "Before and after reranking", "bars", frame, note)
    yield _users_chart(_series(runs, "users", "user_id", lead), lead)
    if "words" in first:
        yield _words_chart(runs, hardest_words(first["words"], lead).select(key="target"), lead)


def _words_chart(runs: dict[str, Frames], hardest: pl.DataFrame, lead: str) -> Chart:
    value = -hardness(lead) if RATIOS[lead].is_rate else pl.col(lead)
    frame = hardest.join(_series(runs, "words", "target", value), on="key", maintain_order="left_right")
    chart = partial(Chart, f"hardest_words_{lead}", "Hardest words")
    if RATIOS[lead].is_rate:
        note = "How often a word occurs, times what its score falls short of 1."
        return chart("bars", frame, note, value_title="misses, in tokens")
    note = "The lowest means, among words seen five times if enough are."
    return chart("intervals", frame, note, value_title=TERMS[lead].with_unit)


def _users_chart(users: pl.DataFrame, lead: str) -> Chart:
    label, is_share = TERMS[lead].with_unit, TERMS[lead].kind == "rate"
    chart = partial(Chart, f"users_{lead}", "Spread across users", value_title=label, is_share=is_share)
    if users["key"].n_unique() <= _MOST_CHARTED_USERS:
        return chart("intervals", users, "One point a user.")
    by_run = users.group_by("series", maintain_order=True)
    quantiles = pl.concat(
        by_run.agg(key=pl.lit(percent, pl.Int64), value=pl.col("value").quantile(percent / 100))
        for percent in range(0, 101, 5)
    )
    return chart("lines", quantiles, "Users from the lowest to the highest.", key_title="percentile of users")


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
_MOST_USERS, _MOST_PROFILES = 100, 6
_CHALLENGE_IN_NAME = re.compile(r"[._/-]w[ecr](?![^\W_])|^w[ecr][._/-]", re.IGNORECASE)


class _Run(NamedTuple):
    entry: Entry
    challenges: tuple[str, ...]
    profile: Frames
    completes_midway: bool
    pooled_rivals: tuple[str, str] | None


def sections(tables: Tables, by: By, has_text: bool) -> list[Section]:
    together: dict[tuple[str, ...], list[_Run]] = {}
    salt = privacy.new_salt()
    for run in tables.runs():
        measured = _measured(run, by, has_text, salt)
        together.setdefault(measured.challenges, []).append(measured)
    return [_section(challenges, runs) for challenges, runs in together.items()]


def _measured(run: Tables, by: By, has_text: bool, salt: bytes) -> _Run:
    found = tally(run, with_spreads=True)
    entry = Entry.of_row(run.name, metrics_of(found, run).drop("run").row(0, named=True))
    entry.quality = quality(run, has_text)
    entry.bases = {
        name: entry.metrics["entropy_fingerprint" if name in LOGP_METRICS else "fingerprint"]
        for name in ESTIMATES
        if name in entry.metrics
    }
    entry.model = _CHALLENGE_IN_NAME.sub("", without_endings(run.name))
    if by is not None:
        entry.tables.append(_by_group(run, by, has_text, salt))
    challenges = tuple(name for name, challenge in CHALLENGES.items() if challenge.lead in entry.metrics)
    frames = profile_of(found, list(challenges)) if challenges else {}
    if frames and has_text:
        entry.passages = Passages(f"Example messages: {run.name}", partial(_examples, run))
    elif frames:
        numbers = pl.format("user {}", pl.int_range(1, pl.len() + 1))
        frames["users"] = frames["users"].with_columns(user_id=numbers)
        del frames["words"]
    if frames:
        entry.tables += _details(frames, CHALLENGES[challenges[0]].lead)
    completes_midway = "completion" in challenges and found.clusters.users["completed_midway"].sum() > 0
    return _Run(entry, challenges, frames, completes_midway, files_of_same_text(run))


def _by_group(run: Tables, by: By, has_text: bool, salt: bytes) -> ReportTable:
    groups = metrics(run, by)
    if not has_text:  # A group may be one message, or one word.
        groups = groups.with_columns(
            privacy.salted(groups[name], salt) for name in FINGERPRINTS if name in groups
        )
    is_by_run = "run" in Keys.of(by, run, ALIASES).labels
    return grouped_table(run, by, has_text, groups if is_by_run else groups.drop("run"), _BY_GROUP)


def _examples(run: Tables) -> MarkedText:
    return laid_out(passages.passages(run, limit=3, worst=False), "mean score", MOST_SHOWN_TOKENS)


def _section(challenges: tuple[str, ...], runs: list[_Run]) -> Section:
    entries = [run.entry for run in runs]
    title = f"LM Challenge: {', '.join(challenges) or 'tokens without results'}"
    section = Section(title, entries, _HEADLINE, TERMS, directions=main_metrics(challenges))
    completes_words = all(run.completes_midway for run in runs)
    section.summary = sentences(entries, challenges, completes_words)
    telling = [name for name in section.directions if completes_words or name not in _OF_COMPLETIONS]
    section.key_metrics = [*telling[:4], "tokens", "users", "messages"]
    section.notes = list(_interval_notes(entries))
    section.caveats = [*_text_caveats(entries), *_log_caveats(runs)]
    section.quality = [entry.quality for entry in entries if entry.quality]
    if len(entries) > 1:
        metrics = list(section.directions)
        is_many = len(entries) > MOST_ABREAST
        section.charts += run_charts(frame_of(entries, "run"), metrics if is_many else metrics[:1], TERMS)
    if len(entries) > MOST_ABREAST:
        section.notes.append(f"A report on up to {MOST_ABREAST} runs also lists their users and messages.")
        for entry in entries:
            entry.passages = None
    if challenges:
        section.charts += _profile_charts(runs, CHALLENGES[challenges[0]].lead)
    return section


def _profile_charts(runs: list[_Run], lead: str) -> Iterator[Chart]:
    """More lines could not be told apart, so some runs stand for the rest."""
    runs = sorted(runs, key=lambda run: natural_order(run.entry.name))
    gaps = _MOST_PROFILES - 1
    chosen = [runs[round(at * (len(runs) - 1) / gaps)] for at in range(_MOST_PROFILES)]
    profiles = {run.entry.name: run.profile for run in chosen}
    for chart in profile_charts(profiles, lead):
        if len(profiles) < len(runs):
            chart = replace(
                chart, note=f"{chart.note} {len(profiles)} of the {len(runs)} runs, evenly spaced."
            )
        yield chart


def interval_note(unit: str, clusters: int) -> str:
    if clusters < 2:
        return "One message is too few for intervals."
    note = f"In brackets: 95% intervals, clustered by {unit}"
    return (
        f"{note} (fewer than {MIN_USERS} users, so they speak for these users only)."
        if unit == "message"
        else f"{note}."
    )


def _interval_notes(entries: list[Entry]) -> Iterator[str]:
    by_note: dict[str, list[str]] = {}
    for entry in entries:
        note = interval_note(entry.metrics["clustered_by"], entry.metrics["clusters"])
        by_note.setdefault(note, []).append(entry.name)
    for note, names in by_note.items():
        yield note if len(by_note) == 1 else f"{some_of(names)}: {note}"


def _text_caveats(entries: list[Entry]) -> Iterator[str]:
    by_text: dict[str, list[Entry]] = {}
    for entry in entries:
        by_text.setdefault(entry.metrics["fingerprint"], []).append(entry)
    if len(by_text) > 1:
        groups = some_of([f"[{some_of([entry.name for entry in same])}]" for same in by_text.values()])
        yield f"The fingerprints differ: these are different texts, and cannot be compared: {groups}."
    for same in by_text.values():
        if len({entry.metrics.get("entropy_fingerprint") for entry in same}) > 1:
            yield (
                f"The entropy fingerprints of {some_of([entry.name for entry in same])} differ: they scored "
                "different tokens, so their entropies cannot be compared. The compare command uses the "
                "tokens that both scored."
            )


def _log_caveats(runs: list[_Run]) -> Iterator[str]:
    names = [run.entry.name for run in runs if "completion" in run.challenges and not run.completes_midway]
    if names:
        yield f"{some_of(names)} {'completes' if len(names) == 1 else 'complete'} {NEXT_WORDS_ONLY}"
    for run in runs:
        if run.pooled_rivals:
            files = " and ".join(run.pooled_rivals)
            yield f"{run.entry.name} pools {files}, which are runs of the same text, not shards of a run."


def _details(frames: Frames, lead: str) -> Iterator[ReportTable]:
    detail = partial(ReportTable, is_detail=True)
    users = frames["users"].sort("tokens", descending=True, maintain_order=True).head(_MOST_USERS)
    yield detail("users", "Users", users, f"At most {_MOST_USERS}, those with most tokens first.")
    note = f"Longer words are counted at {LONGEST_LENGTH}."
    yield detail("word_lengths", "Word lengths", frames["lengths"], note)
    if "words" in frames:
        yield detail("hardest_words", "Hardest words", hardest_words(frames["words"], lead))
    if "logp_bins" in frames:
        bins = frames["logp_bins"].rename({"bin": "logp_from"})
        yield detail("logp_bins", "Distribution of logp", bins, "Bins of half a nat.")
    if "ranks" in frames:
        yield detail("hit_curve", "Hit@N", frames["ranks"])
    if "corrections" in frames:
        yield detail(
            "corrections", "Before and after reranking", frames["corrections"].rename({"bin": "outcome"})
        )
