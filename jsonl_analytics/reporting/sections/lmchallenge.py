"""The report of LM Challenge runs. Runs of the same challenges stand side by side."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from jsonl_analytics.analysis.lmchallenge import passages, profile
from jsonl_analytics.analysis.lmchallenge.definitions import ALIASES, CHALLENGES, ESTIMATES, MIN_USERS, RATIOS
from jsonl_analytics.analysis.lmchallenge.metrics import metrics, metrics_of
from jsonl_analytics.analysis.lmchallenge.tally import tally
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.reporting.cells import label_of
from jsonl_analytics.reporting.model import Chart, Entry, Options, Passages, Section, Table
from jsonl_analytics.reporting.sections.grouped import grouped_table
from jsonl_analytics.reporting.sections.quality import quality
from jsonl_analytics.wording import counted

_HEADLINE = (
    *ESTIMATES,
    *("reranking_a", "reranking_b", "max_candidates", "tokens", "characters", "users", "messages", "skipped"),
    *("fingerprint", "entropy_fingerprint"),
)
_BY_GROUP = (
    "tokens",
    "mean_logp",
    "logp_coverage",
    "mrr",
    "completion_hit_rate",
    "reranking_base_accuracy",
    "reranking_accuracy",
)
_MOST_USERS, _MOST_CHARTED_USERS, _MOST_CHARTED_RUNS = 100, 15, 6
_SHARES = ("completion_hit_rate", "reranking_accuracy")


def sections(corpus: Corpus, options: Options) -> list[Section]:
    together: dict[tuple[str, ...], list[tuple[Entry, dict[str, pl.DataFrame]]]] = {}
    for run in corpus.runs():
        found = tally(run, with_spreads=True)
        entry = Entry.of_row(run.name, metrics_of(found, run).drop("run").row(0, named=True))
        challenges = tuple(name for name, challenge in CHALLENGES.items() if challenge.lead in entry.metrics)
        frames = profile.profile(found, list(challenges)) if challenges else {}
        if frames and not options.has_text:
            frames["users"] = frames["users"].with_columns(
                user_id=pl.format("user {}", pl.int_range(1, pl.len() + 1))
            )
            del frames["words"]
        entry.quality = quality(run, options.has_text)
        entry.tables = list(_tables(frames, challenges))
        if options.by is not None:
            entry.tables.insert(
                0, grouped_table(run, options, ALIASES, metrics(run, options.by).drop("run"), _BY_GROUP)
            )
        if options.has_text and challenges:
            entry.passages = Passages(
                f"Example messages: {run.name}", partial(passages.passages, run, 3, False), "mean score"
            )
        together.setdefault(challenges, []).append((entry, frames))
    return [_section(challenges, runs) for challenges, runs in together.items()]


def _section(challenges: tuple[str, ...], runs: list[tuple[Entry, dict[str, pl.DataFrame]]]) -> Section:
    entries = [entry for entry, _ in runs]
    charted = {entry.name: frames for entry, frames in runs[:_MOST_CHARTED_RUNS]}
    return Section(
        f"LM Challenge: {', '.join(challenges) or 'tokens without results'}",
        entries,
        _HEADLINE,
        notes=list(_notes(entries)),
        quality=[entry.quality for entry in entries if entry.quality],
        charts=list(_charts(charted, CHALLENGES[challenges[0]].lead)) if challenges else [],
    )


def interval_note(unit: str, clusters: int) -> str:
    if clusters < 2:
        return "One message is too few for intervals."
    few = f" (fewer than {MIN_USERS} users, so they speak for these users only)" * (unit == "message")
    return f"In brackets: 95% intervals, clustered by {unit}{few}."


def _notes(entries: list[Entry]) -> Iterator[str]:
    by_note: dict[str, list[str]] = {}
    for entry in entries:
        by_note.setdefault(
            interval_note(entry.metrics["clustered_by"], entry.metrics["clusters"]), []
        ).append(entry.name)
    yield from (
        note if len(by_note) == 1 else f"{', '.join(names)}: {note}" for note, names in by_note.items()
    )
    by_text: dict[str, list[Entry]] = {}
    for entry in entries:
        by_text.setdefault(entry.metrics["fingerprint"], []).append(entry)
    if len(by_text) > 1:
        groups = " | ".join(", ".join(entry.name for entry in same) for same in by_text.values())
        yield f"The fingerprints differ: these are different texts, and cannot be compared: {groups}."
    for same in by_text.values():
        if len({entry.metrics.get("entropy_fingerprint") for entry in same}) > 1:
            yield (
                f"The entropy fingerprints of {', '.join(entry.name for entry in same)} differ: they scored "
                "different tokens, so their entropies cannot be compared. The compare command uses the "
                "tokens that both scored."
            )
    if len(entries) > _MOST_CHARTED_RUNS:
        yield f"Charts show the first {_MOST_CHARTED_RUNS} of {counted(len(entries), 'run')}."


def _tables(frames: dict[str, pl.DataFrame], challenges: tuple[str, ...]) -> Iterator[Table]:
    if not frames:
        return
    lead = CHALLENGES[challenges[0]].lead
    users = frames["users"].sort("tokens", descending=True, maintain_order=True).head(_MOST_USERS)
    found = [
        ("users", "Users", users, f"At most {_MOST_USERS}, those with most tokens first."),
        (
            "word_lengths",
            "Word lengths",
            frames["lengths"],
            f"Longer words are counted at {profile.LONGEST_LENGTH}.",
        ),
    ]
    if "words" in frames:
        found.append(("hardest_words", "Hardest words", profile.hardest_words(frames["words"], lead), ""))
    if "logp_bins" in frames:
        found.append(
            (
                "logp_bins",
                "Distribution of logp",
                frames["logp_bins"].rename({"bin": "logp_from"}),
                "Bins of half a nat.",
            )
        )
    if "ranks" in frames:
        found.append(("hit_curve", "Hit@N", frames["ranks"], ""))
    if "corrections" in frames:
        found.append(
            (
                "corrections",
                "Before and after reranking",
                frames["corrections"].rename({"bin": "outcome"}),
                "",
            )
        )
    yield from (Table(*table, is_detail=True) for table in found)


def _charts(runs: dict[str, dict[str, pl.DataFrame]], lead: str) -> Iterator[Chart]:
    def of(table: str, key: str | pl.Expr, value: str | pl.Expr) -> pl.DataFrame:
        frames = (own[table].select(key=key, value=value, series=pl.lit(name)) for name, own in runs.items())
        return pl.concat(frames).drop_nulls("value")

    first, share = next(iter(runs.values())), pl.col("tokens") / pl.sum("tokens")
    if "logp_bins" in first:
        frame = of("logp_bins", pl.col("bin") + 0.25, share)
        note = "Scored tokens in bins of half a nat. Further right is better."
        yield Chart(
            "logp_distribution", "Distribution of logp", note, "lines", frame, "logp", "share of tokens", True
        )
    if "ranks" in first:
        note = "How often the next word is among the first N predictions."
        yield Chart(
            "hit_curve", "Hit@N", note, "lines", of("ranks", "n", "hit"), "N", "share of tokens", True
        )
        frame, note = (
            of("lengths", "target_length", "completion_hit_rate"),
            "How often the rest of a word is on offer.",
        )
        yield Chart(
            "completion_by_length",
            "Completion by word length",
            note,
            "lines",
            frame,
            "characters in the word",
            "completion hit rate",
            True,
        )
    if "corrections" in first:
        frame, note = (
            of("corrections", "bin", share),
            "What mixing in the language model does to the error model's choice.",
        )
        yield Chart(
            "reranking", "Before and after reranking", note, "bars", frame, "", "share of tokens", True
        )
    yield _users_chart(of("users", "user_id", lead), lead)
    if "words" in first:
        hardest = profile.hardest_words(first["words"], lead).select(key="target")
        chart = partial(Chart, f"hardest_words_{lead}", "Hardest words")
        if RATIOS[lead].is_rate:
            frame = hardest.join(
                of("words", "target", -profile.hardness(lead)), on="key", maintain_order="left_right"
            )
            yield chart(
                "The words that cost the score most, over all their tokens.",
                "bars",
                frame,
                "",
                "tokens' worth lost",
            )
        else:
            frame = hardest.join(of("words", "target", lead), on="key", maintain_order="left_right")
            yield chart(
                "The lowest means, among words seen five times if enough are.",
                "intervals",
                frame,
                "",
                label_of(lead),
            )


def _users_chart(users: pl.DataFrame, lead: str) -> Chart:
    chart = partial(
        Chart, f"users_{lead}", "Spread across users", value_title=label_of(lead), is_share=lead in _SHARES
    )
    if users["key"].n_unique() <= _MOST_CHARTED_USERS:
        return chart("One point a user.", "intervals", users)
    quantiles = [
        users.group_by("series", maintain_order=True).agg(
            key=pl.lit(percent, pl.Int64), value=pl.col("value").quantile(percent / 100)
        )
        for percent in range(0, 101, 5)
    ]
    return chart(
        "Users from the lowest to the highest.", "lines", pl.concat(quantiles), "percentile of users"
    )
