"""Lists samples for a person to read: the first ones, or those whose values changed from a baseline."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import polars as pl

from jsonl_analytics.comparing.pairing import Pairs
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lm_eval.comparison import SamplePairing, values_of_pairs
from jsonl_analytics.reporting.model import MarkedText, MarkedWord
from jsonl_analytics.stats import intervals
from jsonl_analytics.validation.rows import decode_json, strict_value
from jsonl_analytics.validation.rules import Row, leaves
from jsonl_analytics.wording import counted, shortened, visible

_LONGEST_TEXT = 600
_LOST, _GAINED, _OTHER = range(3)
_TONES = {_LOST: "bad", _GAINED: "good", _OTHER: "plain"}


def first_samples(tables: Tables, limit: int | None) -> MarkedText:
    records = tables.scan("samples").filter("is_latest").select("record").slice(0, limit).collect()["record"]
    samples = _samples(tables, records).values()
    return MarkedText(
        [], [(_heading(sample), [*_question(sample), *_answer("", sample, "plain")]) for sample in samples]
    )


def changed_samples(baseline: Tables, candidate: Tables, limit: int | None, common: bool) -> MarkedText:
    """The samples that went from right to wrong come first, then the reverse, and then other changes."""
    pairing = SamplePairing(baseline, candidate)
    buckets = list(pairing.map(partial(_changes, limit)))
    pairing.require_partners(common)
    changes = pl.concat(first for first, _ in buckets).sort("kind", "new").slice(0, limit)
    old, new = _samples(baseline, changes["old"]), _samples(candidate, changes["new"])
    messages = []
    for kind, old_record, new_record in changes.iter_rows():
        answers = [
            *_answer("baseline ", old[old_record], "plain"),
            *_answer("candidate ", new[new_record], _TONES[kind]),
        ]
        messages.append((_heading(new[new_record]), [*_question(new[new_record]), *answers]))
    count = f"{sum(count for _, count in buckets):,} of {counted(pairing.tally.paired, 'sample')} changed."
    legend = [
        MarkedWord(" ", "now wrong", "bad"),
        MarkedWord(" ", "now right", "good"),
        MarkedWord(" ", count, "plain"),
    ]
    return MarkedText(legend, messages)


def _changes(limit: int | None, pairs: Pairs) -> tuple[pl.DataFrame, int]:
    old, new = pl.col("baseline"), pl.col("candidate")
    has_flipped = intervals.is_binary(old) & intervals.is_binary(new) & pl.col("baseline:second").is_null()
    kind = pl.when(has_flipped & (new < old)).then(_LOST).when(has_flipped).then(_GAINED).otherwise(_OTHER)
    differs = old.ne_missing(new) | pl.col("baseline:second").ne_missing(pl.col("candidate:second"))
    changed = values_of_pairs([], pairs).filter(differs).group_by("pair").agg(kind=kind.min())
    old_records, new_records = (side["record"].gather(changed["pair"]) for side in pairs)
    return changed.select("kind", old=old_records, new=new_records).sort("kind", "new").slice(
        0, limit
    ), changed.height


def _samples(run: Tables, records: pl.Series) -> dict[int, Row]:
    is_wanted = pl.col("record").is_in(records.implode())
    rows = run.gather(
        lambda part: (
            part["samples"]
            .filter(is_wanted)
            .join(part["responses"].filter(is_wanted), on="record", maintain_order="left")
        )
    )
    return {row["record"]: row for row in rows.iter_rows(named=True)}


def _heading(sample: Row) -> str:
    under = "" if sample["filter"] == "none" else f" ({sample['filter']})"
    return visible(f"{sample['task']}{under}, doc_id {sample['doc_id']}: {sample['file']}:{sample['line']}")


def _question(sample: Row) -> Iterator[MarkedWord]:
    prompt = next((value for _, value in leaves(strict_value(sample["arguments"] or "null"))), None)
    if isinstance(prompt, str):  # Few-shot examples come first, so it is the end that asks the question.
        yield from _line(
            "prompt", "…" + prompt[-_LONGEST_TEXT + 1 :] if len(prompt) > _LONGEST_TEXT else prompt
        )
    yield from _line("target", sample["target"])


def _answer(whose: str, sample: Row, tone: str) -> Iterator[MarkedWord]:
    yield from _line(f"{whose}response", sample["filtered_resps"])
    values = decode_json(sample["extra"] or "{}")
    yield from _line(
        f"{whose}metrics", ", ".join(f"{name} {_spelt(value)}" for name, value in values.items()), tone
    )


def _spelt(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelt, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _line(label: str, text: str | None, tone: str = "plain") -> Iterator[MarkedWord]:
    if text:
        yield MarkedWord("\n", f"{label}:", "label")
        yield MarkedWord(" ", shortened(text, _LONGEST_TEXT), tone)
