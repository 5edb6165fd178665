"""The baseline and the candidates of a comparison, each under a name of its own."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from jsonl_analytics.errors import UsageError
from jsonl_analytics.ranking.splitting import by_key, renamed
from jsonl_analytics.run_names import distinct_endings, natural_order
from jsonl_analytics.tables.reading.doubles import is_same_log, with_sameness_noted
from jsonl_analytics.tables.reading.numbering import MERGED
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import suggestion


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
        baseline, *candidates = (
            run if run.is_prepared else run.format.prepare(run) for run in (self.baseline, *self.candidates)
        )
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
