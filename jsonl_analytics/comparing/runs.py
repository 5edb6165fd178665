"""Names the baseline and the candidates of a comparison, and splits one dataset into runs."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.core.capabilities import prepared
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.query.facts import as_text
from jsonl_analytics.query.fields import field
from jsonl_analytics.query.where import Matches, with_only
from jsonl_analytics.reading.copies import is_same_log, with_sameness_noted
from jsonl_analytics.reading.numbering import MERGED
from jsonl_analytics.run_names import distinct_endings, natural_order
from jsonl_analytics.wording import suggestion


def renamed(run: Tables, name: str) -> Tables:
    parts = [
        replace(part, segments=tuple(replace(segment, name=name) for segment in part.segments))
        for part in run.parts
    ]
    notes = [(name, note) for owner, note in run.notes if owner == run.name]
    return replace(run, name=name, parts=parts, notes=notes)


def by_file(tables: Tables) -> list[Tables]:
    """For a format that pools its files."""
    parts: dict[str, list[Part]] = defaultdict(list)
    for part in tables.parts:
        for segment in part.segments:
            own = replace(part, segments=(segment,))
            if len(part.segments) > 1:
                own = with_only(
                    own, pl.col("record").is_between(segment.first_record, segment.end_record - 1)
                )
                own = own.with_view("issues", partial(_issues_of, _is_about(segment, part)))
                own = _with_issues_counted(tables, own)
            parts[segment.name].append(own)
    notes = [f"of all {len(parts)} files together, {note}" for _, note in tables.notes]
    return [
        replace(tables, name=name, parts=own, notes=[(name, note) for note in notes])
        for name, own in parts.items()
    ]


def _is_about(segment: LogSegment, part: Part) -> pl.Expr:
    """The issues of files that were not read go with the first."""
    if segment is part.segments[0]:
        return ~pl.col("file").is_in([other.file for other in part.segments[1:]])
    return pl.col("file") == segment.file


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
    if values > limits.MAX_RUNS_OF_A_FILE:
        most = limits.MAX_RUNS_OF_A_FILE
        raise UsageError(f"--runs: {name} has more than {most} values, which is the most runs of a file")


class Runs(NamedTuple):
    baseline: Tables
    candidates: list[Tables]
    """In natural order."""
    logs: list[Tables]
    """Those whose quality a report gives: the runs, or the datasets that were split into them."""
    split_by: str | None = None
    """The key by which they were split."""

    def named(self, name: str) -> Tables:
        return next(run for run in (self.baseline, *self.candidates) if run.name == name)

    def prepared(self) -> "Runs":
        """Each run gets a fit of its own."""
        baseline, *candidates = (prepared(run) for run in (self.baseline, *self.candidates))
        return self._replace(baseline=baseline, candidates=candidates)


def of_logs(baseline: Tables, given: Sequence[Tables]) -> Runs:
    """Each is one run."""
    # A log that is given twice and nothing else is compared with itself.
    others = [run for run in given if not _is_the_baseline(run, baseline)] or given[:1]
    baseline, *candidates = named_apart([baseline, *others])
    candidates = [with_sameness_noted(run, baseline) for run in _in_order(candidates)]
    return Runs(baseline, candidates, [baseline, *candidates])


def of_key(tables: Tables, given: str) -> Runs:
    """`given` is `KEY=BASELINE`."""
    key, wanted = key_and_baseline(given)
    runs = {run.name: run for run in _in_order(by_key(tables, key))}
    wanted = _spelt_as_in(runs, wanted)
    if wanted not in runs:
        raise UsageError(f"--runs {given}: no record has that {key}; {suggestion(wanted, runs)}")
    baseline = runs.pop(wanted)
    if not runs:
        raise UsageError(f"--runs {given}: every record has that {key}, so there is no candidate")
    return Runs(baseline, list(runs.values()), tables.runs(), key)


def _spelt_as_in(names: Collection[str], wanted: str) -> str:
    """`1e-05` in the file is the run `0.00001`."""
    if wanted not in names:
        for name in names:
            with suppress(ValueError):
                if float(name) == float(wanted):
                    return name
    return wanted


def key_and_baseline(given: str) -> tuple[str, str]:
    key, _, baseline = (piece.strip() for piece in given.partition("="))
    if not key or not baseline:
        raise UsageError(f"--runs {given}: give a key and the baseline's value, as in --runs model=small")
    return key, baseline


def _in_order(runs: list[Tables]) -> list[Tables]:
    return sorted(runs, key=lambda run: natural_order(run.name))


def _is_the_baseline(run: Tables, baseline: Tables) -> bool:
    files, own = ({os.path.realpath(file) for file in side.files} for side in (run, baseline))
    return files == own and is_same_log(run, baseline)


def named_apart(runs: list[Tables]) -> list[Tables]:
    paths = [_path_of(run) for run in runs]
    if len(set(paths)) < len(paths):
        paths = [_with_common_start(path, run.files) for path, run in zip(paths, runs, strict=True)]
    names, uses = [], Counter[str]()
    for name in distinct_endings(paths):
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
    return list(map(renamed, runs, names))


def _path_of(run: Tables) -> tuple[str, ...]:
    if export := run.parts[0].export:
        return (*PurePath(export).parts, run.name)
    if len(run.files) > 1:
        return PurePath(_common_start(run.files).rpartition("/")[0]).parts or (".",)
    (file,) = run.files
    return PurePath(file).parts if file.endswith(run.name) or run.name == MERGED else (run.name,)


def _common_start(files: list[str]) -> str:
    return os.path.commonprefix(files)  # noqa: RUF071


def _with_common_start(path: tuple[str, ...], files: list[str]) -> tuple[str, ...]:
    """For the shards of several runs in one folder."""
    return path if len(files) == 1 else (*path, _common_start(files).rpartition("/")[2] + "*")
