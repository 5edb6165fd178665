"""Makes several runs of one dataset: by file, or by the value of a key."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.questions.facts import as_text
from jsonl_analytics.questions.narrowing import Matches, with_only
from jsonl_analytics.stats.fields import field
from jsonl_analytics.tables.part import Part, Share
from jsonl_analytics.tables.tables import Tables

MOST_RUNS = 200


def renamed(run: Tables, name: str) -> Tables:
    parts = [
        replace(part, shares=tuple(share._replace(short_name=name) for share in part.shares))
        for part in run.parts
    ]
    notes = [(name, note) for owner, note in run.notes if owner == run.name]
    return replace(run, name=name, parts=parts, notes=notes)


def by_file(tables: Tables) -> list[Tables]:
    """For a format that pools its files."""
    parts: dict[str, list[Part]] = defaultdict(list)
    for part in tables.parts:
        for first, share in part.numbered_shares():
            own = replace(part, shares=(share,), first_record=first)
            if len(part.shares) > 1:
                own = with_only(own, pl.col("record").is_between(first, first + share.records - 1))
                own = own.with_view("issues", partial(_issues_of, _is_about(share, part)))
                own = _with_issues_counted(tables, own)
            parts[share.short_name].append(own)
    notes = [f"of all {len(parts)} files together, {note}" for _, note in tables.notes]
    return [
        replace(tables, name=name, parts=own, notes=[(name, note) for note in notes])
        for name, own in parts.items()
    ]


def _is_about(share: Share, part: Part) -> pl.Expr:
    """The issues of files that were not read go with the first."""
    if share is part.shares[0]:
        return ~pl.col("file").is_in([other.file for other in part.shares[1:]])
    return pl.col("file") == share.file


def _issues_of(test: pl.Expr, part: Part) -> pl.LazyFrame:
    return part["issues"].filter(test)


def _with_issues_counted(tables: Tables, part: Part) -> Part:
    if not part.issue_counts:
        return part
    codes = replace(tables, parts=[part]).gather(lambda own: own["issues"].group_by("code").len())
    return replace(part, issue_counts=Counter(dict(codes.rows())))


class _Portion(NamedTuple):
    """What one run has of a part."""

    records: Matches
    issue_counts: Counter[str]


def by_key(tables: Tables, name: str) -> list[Tables]:
    """Each is named by its value. Its issues are those of its records, and those that belong to no run."""
    format = tables.format
    key = field(name, tables, format.aliases, "--runs: there is no column or key")
    (dtype,) = format.tables[format.main].frame([]).select(key).dtypes
    parts: dict[str, list[Part]] = defaultdict(list)
    all_portions = tables.stream(partial(_portions, name, as_text(key, dtype)))
    for part, portions in zip(tables.parts, all_portions, strict=True):
        for value, (records, issue_counts) in portions.items():
            parts[value].append(replace(with_only(part, records.test()), issue_counts=issue_counts))
        _require_few(name, len(parts))
    # A part without an accepted record may still tell of a file that broke off.
    barren = [part for part in tables.parts if part.records == part.rejected]
    return [renamed(replace(tables, parts=own + barren, notes=()), value) for value, own in parts.items()]


def _portions(name: str, key: pl.Expr, part: Part) -> dict[str, _Portion]:
    rows = eager(part[part.format.main].select("record", "file", "line", run=key))
    if rows["run"].has_nulls():
        file, line = rows.filter(pl.col("run").is_null()).select("file", "line").row(0)
        raise UsageError(f"{file}:{line}: the record has no {name} to name its run; --where can leave it out")
    _require_few(name, rows["run"].n_unique())
    issues = eager(part["issues"].select("record", "code")).join(rows, on="record", how="left")
    portions = {}
    for (value,), own in rows.partition_by("run", as_dict=True).items():
        codes = issues.filter(pl.col("run").fill_null(value) == value)["code"].value_counts()
        portions[value] = _Portion(Matches.of(rows["record"], own["record"]), Counter(dict(codes.rows())))
    return portions


def _require_few(name: str, values: int) -> None:
    if values > MOST_RUNS:
        raise UsageError(f"--runs: {name} has more than {MOST_RUNS} values, which is the most runs of a file")
