"""Turns the inputs of a comparison into a baseline and candidates, each a run with a name of its own."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import NamedTuple

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.core.capabilities import prepared
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.core.quality import require_records
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.query.facts import as_text
from jsonl_analytics.query.fields import field
from jsonl_analytics.query.where import Matches, with_only
from jsonl_analytics.reading.copies import is_same_log, with_sameness_noted
from jsonl_analytics.reading.numbering import MERGED
from jsonl_analytics.run_names import distinct_endings, natural_order
from jsonl_analytics.wording import counted, suggestion


class ComparedDataset(NamedTuple):
    """An input is a dataset that was passed to a comparison."""

    tables: Tables
    is_merged: bool
    """If so, its files are shards of one run."""


class Runs(NamedTuple):
    baseline: Tables
    candidates: list[Tables]
    """They are in natural order."""
    logs: list[Tables]
    """A report gives the quality of these: the runs, or the datasets that were split into them."""
    split_by: str | None = None
    """If one dataset was split into the runs, this key named them."""

    def named(self, name: str) -> Tables:
        return next(run for run in (self.baseline, *self.candidates) if run.name == name)


class _Portion(NamedTuple):
    """A portion is what one run has of a part."""

    records: Matches
    issue_counts: Counter[str]


def runs_of(inputs: Sequence[ComparedDataset], split: str | None) -> Runs:
    """Take the first input as the baseline, or else split the only one as `KEY=BASELINE` says."""
    if split is None:
        runs = _runs_of_logs(inputs)
    elif len(inputs) > 1:
        raise UsageError("runs= splits one dataset, so it takes no candidates")
    else:
        runs = _runs_of_key(inputs[0].tables, split)
    # Each run gets a fit of its own.
    return runs._replace(baseline=prepared(runs.baseline), candidates=list(map(prepared, runs.candidates)))


def _runs_of_logs(inputs: Sequence[ComparedDataset]) -> Runs:
    if len(inputs) == 1:
        raise UsageError("give a candidate, or split one file into runs with --runs KEY=BASELINE")
    baseline, *surplus = _single_runs(inputs[0])
    if surplus:
        raise UsageError(
            f"the baseline holds {counted(len(surplus) + 1, 'run')}; give one or, if they are shards of one "
            "run, pool them with --merge"
        )
    logs = [run for candidate in inputs[1:] for run in _single_runs(candidate)]
    require_records(*logs)
    # A log that is given twice and nothing else is compared with itself.
    others = [run for run in logs if not _is_the_baseline(run, baseline)] or logs[:1]
    baseline, *candidates = named_apart([baseline, *others])
    candidates = [with_sameness_noted(run, baseline) for run in _in_order(candidates)]
    return Runs(baseline, candidates, [baseline, *candidates])


def _single_runs(source: ComparedDataset) -> list[Tables]:
    tables = source.tables
    if tables.format.has_separate_runs or len(tables.files) == 1 or source.is_merged:
        return tables.runs()
    return _split_by_file(tables)


def _split_by_file(tables: Tables) -> list[Tables]:
    parts_by_file: dict[str, list[Part]] = defaultdict(list)
    for part in tables.parts:
        for segment in part.segments:
            parts_by_file[segment.name].append(_only_segment(tables, part, segment))
    notes = [f"of all {len(parts_by_file)} files together, {note}" for _, note in tables.notes]
    return [
        replace(tables, name=name, parts=parts, notes=[(name, note) for note in notes])
        for name, parts in parts_by_file.items()
    ]


def _only_segment(tables: Tables, part: Part, segment: LogSegment) -> Part:
    if len(part.segments) == 1:
        return part
    is_its_issue = pl.col("file") == segment.file
    if segment is part.segments[0]:  # The issues of files that were not read go with the first.
        is_its_issue = ~pl.col("file").is_in([other.file for other in part.segments[1:]])
    piece = with_only(replace(part, segments=(segment,)), segment.holds_record())
    piece = piece.with_view("issues", lambda whole: whole["issues"].filter(is_its_issue))
    if not piece.issue_counts:
        return piece
    codes = replace(tables, parts=[piece]).gather(lambda only: only["issues"].group_by("code").len())
    return replace(piece, issue_counts=Counter(dict(codes.rows())))


def _is_the_baseline(run: Tables, baseline: Tables) -> bool:
    files, baseline_files = ({os.path.realpath(file) for file in side.files} for side in (run, baseline))
    return files == baseline_files and is_same_log(run, baseline)


def _runs_of_key(tables: Tables, split: str) -> Runs:
    key, wanted = key_and_baseline(split)
    runs = {run.name: run for run in _in_order(_split_by_key(tables, key))}
    wanted = _spelt_as_in(runs, wanted)
    if wanted not in runs:
        raise UsageError(f"--runs {split}: no record has that {key}; {suggestion(wanted, runs)}")
    baseline = runs.pop(wanted)
    if not runs:
        raise UsageError(f"--runs {split}: every record has that {key}, so there is no candidate")
    return Runs(baseline, list(runs.values()), tables.runs(), key)


def key_and_baseline(split: str) -> tuple[str, str]:
    key, _, baseline = (piece.strip() for piece in split.partition("="))
    if not key or not baseline:
        raise UsageError(
            f"--runs {split}: give a key and the baseline's value, as in --runs model=small, "
            "or for API calls day, week or month"
        )
    return key, baseline


def _spelt_as_in(names: Collection[str], wanted: str) -> str:
    """Match a number by its value, as `1e-05` in the file is the run `0.00001`."""
    if wanted not in names:
        for name in names:
            with suppress(ValueError):
                if float(name) == float(wanted):
                    return name
    return wanted


def key_of_runs(name: str, tables: Tables) -> pl.Expr:
    return field(name, tables, "--runs: there is no column or key")


def _split_by_key(tables: Tables, name: str) -> list[Tables]:
    """Name each run by its value. It gets the issues of its records, and those that belong to no run."""
    key = key_of_runs(name, tables)
    (dtype,) = tables.schema.to_frame().select(key).dtypes
    parts_by_run: dict[str, list[Part]] = defaultdict(list)
    all_portions = tables.stream(partial(_portions, name, as_text(key, dtype)))
    for part, portions in zip(tables.parts, all_portions, strict=True):
        for run, (records, issue_counts) in portions.items():
            parts_by_run[run].append(replace(with_only(part, records.test()), issue_counts=issue_counts))
        _require_few(name, len(parts_by_run))
    # A part without an accepted record may still tell of a file that broke off.
    barren = [part for part in tables.parts if part.records == part.rejected]
    return [
        _renamed(replace(tables, parts=parts + barren, notes=()), run) for run, parts in parts_by_run.items()
    ]


def _portions(name: str, key: pl.Expr, part: Part) -> dict[str, _Portion]:
    rows = eager(part[part.format.main].select("record", "file", "line", run=key))
    if rows["run"].has_nulls():
        file, line = rows.filter(pl.col("run").is_null()).select("file", "line").row(0)
        raise UsageError(f"{file}:{line}: the record has no {name} to name its run; --where can leave it out")
    _require_few(name, rows["run"].n_unique())
    issues = eager(part["issues"].select("record", "code")).join(rows, on="record", how="left")
    portions = {}
    for (value,), of_run in rows.partition_by("run", as_dict=True).items():
        codes = issues.filter(pl.col("run").fill_null(value) == value)["code"].value_counts()
        portions[value] = _Portion(Matches.of(rows["record"], of_run["record"]), Counter(dict(codes.rows())))
    return portions


def _require_few(name: str, values: int) -> None:
    if values > limits.MAX_RUNS_OF_A_FILE:
        most = limits.MAX_RUNS_OF_A_FILE
        raise UsageError(f"--runs: {name} has more than {most} values, which is the most runs of a file")


def _in_order(runs: list[Tables]) -> list[Tables]:
    return sorted(runs, key=lambda run: natural_order(run.name))


def named_apart(runs: list[Tables]) -> list[Tables]:
    """Name each run by the shortest end of its path that no other run has."""
    paths = [_path_of(run) for run in runs]
    if len(set(paths)) < len(paths):
        paths = [_with_common_start(path, run.files) for path, run in zip(paths, runs, strict=True)]
    names, uses = [], Counter[str]()
    for name in distinct_endings(paths):
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
    return list(map(_renamed, runs, names))


def _path_of(run: Tables) -> tuple[str, ...]:
    if export := run.parts[0].export:
        return (*PurePath(export).parts, run.name)
    if len(run.files) > 1:
        return PurePath(_common_start(run.files).rpartition("/")[0]).parts or (Path.cwd().name,)
    (file,) = run.files
    return PurePath(file).parts if file.endswith(run.name) or run.name == MERGED else (run.name,)


def _with_common_start(path: tuple[str, ...], files: list[str]) -> tuple[str, ...]:
    """Tell apart the shards of several runs in one folder."""
    return path if len(files) == 1 else (*path, _common_start(files).rpartition("/")[2] + "*")


def _common_start(files: list[str]) -> str:
    return os.path.commonprefix(files)  # noqa: RUF071


def _renamed(run: Tables, name: str) -> Tables:
    parts = [
        replace(part, segments=tuple(segment.changed(name=name) for segment in part.segments))
        for part in run.parts
    ]
    notes = [(name, note) for owner, note in run.notes if owner == run.name]
    return replace(run, name=name, parts=parts, notes=notes)
