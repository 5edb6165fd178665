"""The report of LM Challenge runs. Runs of the same challenges stand side by side."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.formats.lmchallenge.analysis import passages, profile
from jsonl_analytics.formats.lmchallenge.analysis.definitions import (
    ALIASES,
    CHALLENGES,
    ESTIMATES,
    LOGP_METRICS,
    MIN_USERS,
    main_metrics,
)
from jsonl_analytics.formats.lmchallenge.analysis.metrics import FINGERPRINTS, metrics, metrics_of
from jsonl_analytics.formats.lmchallenge.analysis.shards import files_of_same_text
from jsonl_analytics.formats.lmchallenge.analysis.tally import tally
from jsonl_analytics.formats.lmchallenge.charts import profile_charts
from jsonl_analytics.formats.lmchallenge.passage_layout import laid_out
from jsonl_analytics.formats.lmchallenge.summary import sentences
from jsonl_analytics.formats.lmchallenge.tables import TERMS
from jsonl_analytics.frames import Frames
from jsonl_analytics.reporting.arranging import MOST_ABREAST, frame_of
from jsonl_analytics.reporting.model import Chart, Entry, MarkedText, Passages, ReportTable, Section
from jsonl_analytics.reporting.run_charts import run_charts
from jsonl_analytics.run_names import natural_order, without_endings
from jsonl_analytics.stats.grouped_table import grouped_table
from jsonl_analytics.stats.grouping import Keys
from jsonl_analytics.tables import privacy
from jsonl_analytics.tables.format import By
from jsonl_analytics.tables.quality import quality
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import some_of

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
    frames = profile.profile(found, list(challenges)) if challenges else {}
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
    note = f"Longer words are counted at {profile.LONGEST_LENGTH}."
    yield detail("word_lengths", "Word lengths", frames["lengths"], note)
    if "words" in frames:
        yield detail("hardest_words", "Hardest words", profile.hardest_words(frames["words"], lead))
    if "logp_bins" in frames:
        bins = frames["logp_bins"].rename({"bin": "logp_from"})
        yield detail("logp_bins", "Distribution of logp", bins, "Bins of half a nat.")
    if "ranks" in frames:
        yield detail("hit_curve", "Hit@N", frames["ranks"])
    if "corrections" in frames:
        yield detail(
            "corrections", "Before and after reranking", frames["corrections"].rename({"bin": "outcome"})
        )
