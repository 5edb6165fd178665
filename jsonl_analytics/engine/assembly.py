"""Loaded files to one corpus a format: numbers lines and records, and applies the rules that span rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import PurePath

import polars as pl

from jsonl_analytics.engine import sorting
from jsonl_analytics.engine.content import count_codes
from jsonl_analytics.engine.corpus import Corpus, Ref
from jsonl_analytics.engine.files import LoadedFile
from jsonl_analytics.engine.placement import Placement
from jsonl_analytics.engine.runners import Runner
from jsonl_analytics.errors import InputError
from jsonl_analytics.loaders.format import ISSUES, Findings, Format, Part
from jsonl_analytics.loaders.registry import FORMATS
from jsonl_analytics.validation.issues import severity

MERGED = "merged"
_IS_AN_ASSET = "it is taken for an uploaded asset, as it or a file beside it is named for a mapped file id"


def assemble(files: list[LoadedFile], runner: Runner, merge: bool) -> tuple[list[Corpus], dict[str, str]]:
    """The corpora, and the files that were skipped, each with the reason."""
    uploaded = sorting.find_assets(files)
    assets = {file.name: file.within or file.name for file in uploaded}
    files = [file for file in files if file.name not in assets]
    if error := next((file.error for file in files if file.error), None):
        raise InputError(error)
    sorting.skip_twins(files, partial(_digest, runner=runner))
    skipped = {file.name: file.skipped for file in files if file.skipped}
    skipped |= {file.name: _IS_AN_ASSET for file in uploaded if sorting.looks_like_a_log(file)}
    logs = [file for file in files if file.format_name]
    if not logs:
        faulty_first = {file.name: file.skipped for file in files if file.faults} | skipped
        causes = [f"{name}: {cause}" for name, cause in faulty_first.items()] or ["no input was given"]
        more = f" ({len(causes) - 1} more files were skipped)" if len(causes) > 1 else ""
        raise InputError(causes[0] + more)

    # A fault in a member that was not read goes with a log from the same archive.
    faults: dict[str, list[tuple[object, ...]]] = {}
    for file in (file for file in files if file.faults):
        home = file if file.format_name else next((log for log in logs if log.origin == file.origin), logs[0])
        faults.setdefault(home.name, []).extend(
            (file.name, None, "error" if fault.is_error else "warning", *fault, None) for fault in file.faults
        )

    corpora = []
    for format in (FORMATS[name] for name in dict.fromkeys(file.format_name or "" for file in logs)):
        corpus = _numbered([file for file in logs if file.format_name == format.name], format, runner, merge)
        refs = [ref for run in corpus.runs() for ref in _reconciled(run, assets)]
        for name, at in {ref.placement.file: at for at, ref in enumerate(refs)}.items():
            if name in faults:
                refs[at] = _with_issues(refs[at], ISSUES.frame(faults[name]))
        corpora.append(replace(corpus, refs=tuple(sorted(refs, key=lambda ref: ref.placement.first_record))))
    return corpora, skipped


def _short_names(files: list[LoadedFile]) -> list[str]:
    """Each file's name, with as many folders before it as it takes to tell it from the others."""
    paths = [PurePath(f.stored.export, f.stored.name) if f.stored else PurePath(f.name) for f in files]
    names: dict[PurePath, str] = {}
    for length in range(1, max(len(path.parts) for path in paths) + 1):
        endings = {path: PurePath(*path.parts[-length:]).as_posix() for path in set(paths) - names.keys()}
        uses = Counter(endings.values())
        names |= {path: ending for path, ending in endings.items() if uses[ending] == 1}
    return [names[path] for path in paths]


def _numbered(files: list[LoadedFile], format: Format, runner: Runner, merge: bool) -> Corpus:
    refs, record = [], 1
    for file, short_name in zip(files, _short_names(files), strict=True):
        name = MERGED if merge and format.separate_runs else short_name
        line, first_record = 1, record
        for summary, handle, slot in file.pieces:
            placement = Placement(format.name, file.name, name, record, line, record_shift=record)
            if file.stored:
                shift = first_record - file.stored.first_record
                placement = replace(placement, first_line=0, export=file.stored.export, record_shift=shift)
            refs.append(Ref(handle, slot, placement, summary, file.origin))
            record, line = record + summary.records, line + summary.line_ends
    origins = list(dict.fromkeys(file.origin for file in files))
    name = PurePath(origins[0]).name + (f" and {len(origins) - 1} more" if len(origins) > 1 else "")
    return Corpus(format, name, runner, tuple(refs))


def _digest(file: LoadedFile, runner: Runner) -> object:
    """Equal for files with equal records, however they are laid out."""
    corpus = _numbered([file], FORMATS[file.format_name or ""], runner, merge=True)
    name_column = corpus.format.name_column
    tables = [name for name, table in corpus.format.tables.items() if not (table.on_demand or name[0] == "_")]

    def sum_of_hashes(part: Part) -> int:
        unplaced = (part[name].drop("file", "line", name_column or "file", strict=False) for name in tables)
        return sum(sum(frame.collect(engine="in-memory").hash_rows()) for frame in unplaced)

    return corpus.counts, sum(corpus.map(sum_of_hashes))


def _reconciled(run: Corpus, assets: Mapping[str, str]) -> Iterator[Ref]:
    findings = run.format.reconcile(run, {within: name for name, within in assets.items()})
    # A part without records has the same first record as the next, and the last of equals is found.
    starts = pl.Series([ref.placement.first_record for ref in run.refs])

    def owner(records: pl.Series) -> pl.Series:
        return starts.search_sorted(records.cast(pl.Int64), side="right") - 1

    def by_owner(frame: pl.DataFrame) -> dict[tuple[object, ...], pl.DataFrame]:
        owned = frame.with_columns(_owner=owner(frame["record"]))
        return owned.partition_by("_owner", as_dict=True, include_key=False)

    issues = _new_issues(findings, run, owner)
    issues_of = by_owner(issues) if issues.height else {}
    updates_of = {table: by_owner(frame) for table, frame in findings.updates.items() if frame.height}
    for at, ref in enumerate(run.refs):
        updates = {table: frames[at,] for table, frames in updates_of.items() if (at,) in frames}
        additions = findings.additions if at == len(run.refs) - 1 else {}
        ref = replace(ref, placement=replace(ref.placement, updates=updates, additions=additions))
        if (at,) in issues_of:
            found = issues_of[at,].with_columns(file=pl.lit(ref.placement.file), severity=severity())
            ref = _with_issues(ref, found.select(*ISSUES.columns))
        yield ref


def _new_issues(findings: Findings, run: Corpus, owner: Callable[[pl.Series], pl.Series]) -> pl.DataFrame:
    """Without those between two rows of one export, which already lists them."""
    issues = pl.concat(findings.issues, how="vertical_relaxed")
    exports = pl.Series([ref.placement.export for ref in run.refs], dtype=pl.String)
    earlier = issues["earlier"].fill_null(issues["record"])
    known = exports.gather(owner(issues["record"])) == exports.gather(owner(earlier))
    return issues.filter(~known.fill_null(False))


def _with_issues(ref: Ref, issues: pl.DataFrame) -> Ref:
    place, summary = ref.placement, ref.summary
    rejected = issues["record"].filter(issues["severity"] == "error").drop_nulls().unique().to_list()
    together = pl.concat([place.additions.get("issues", issues.clear()), issues])
    return replace(
        ref,
        placement=replace(
            place, rejected=(*place.rejected, *rejected), additions=place.additions | {"issues": together}
        ),
        summary=replace(
            summary, rejected=summary.rejected + len(rejected), codes=summary.codes + count_codes(issues)
        ),
    )
