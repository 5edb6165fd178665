"""Gives an account of the records that were rejected or left out, for reports and for standard error."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core import privacy
from jsonl_analytics.core.capabilities import Combining
from jsonl_analytics.core.declarations import INT, ISSUES, STRING
from jsonl_analytics.core.tables import Counts, Tables
from jsonl_analytics.errors import InputError
from jsonl_analytics.validation.issues import FILE_ERRORS, UNREAD_FILE_CODES
from jsonl_analytics.wording import counted, first_few, shortened, visible

UNREAD_FILES = "Files that were not read"
_MOST_EXAMPLES = 20
_LONGEST_CAUSE = 300
_NOT_READ = {"cut_file": "not read to the end", "skipped_log": "skipped"}


class Doubt(NamedTuple):
    """A doubt tells of issues that change the numbers without rejecting a record."""

    code: str
    subject: str
    """This names the run or, where that would mislead, the files that have the issues."""
    text: str


@dataclass(frozen=True)
class Quality:
    """This tells what became of the records of one dataset or run."""

    name: str
    format: str
    records: int
    accepted: int
    rejected: int
    warnings: int
    codes: pl.DataFrame
    examples: pl.DataFrame
    notes: Sequence[str] = ()
    doubts: Sequence[Doubt] = ()


def quality(tables: Tables, has_text: bool = True) -> Quality:
    format, counts = tables.format, tables.counts
    by_code = counts.errors + counts.warnings
    codes = pl.DataFrame(list(by_code.items()), {"code": STRING, "issues": INT}, orient="row")
    codes = codes.select(format.rules.severity(), "code", "issues", meaning=format.rules.meaning())
    examples = ISSUES.frame([])
    if (flawed := _parts_with_issues(tables)).parts:
        turn = pl.int_range(pl.len()).over("code")
        examples = flawed.gather(lambda part: part["issues"].filter(turn < _MOST_EXAMPLES))
        # Every code gets an example before any gets a second.
        examples = examples.sort(turn, "severity", maintain_order=True).head(
            max(_MOST_EXAMPLES, codes.height)
        )
    if not has_text:
        examples = privacy.issues_without_text(examples, format)
    return Quality(
        tables.name,
        format.name,
        counts.records,
        counts.accepted,
        counts.rejected,
        counts.warnings.total(),
        codes.sort("severity", -pl.col("issues"), "code"),
        examples,
        _notes_of(tables),
        list(_doubts(tables, examples)),
    )


def _parts_with_issues(tables: Tables) -> Tables:
    return replace(tables, parts=[part for part in tables.parts if part.issue_counts])


def _doubts(run: Tables, examples: pl.DataFrame) -> Iterator[Doubt]:
    rules, counts = run.format.rules, run.counts.errors + run.counts.warnings
    for code in (code for code in (*FILE_ERRORS, "skipped_log") if counts[code]):
        faults = examples.filter(code=code)
        if counts[code] == 1:
            yield Doubt(code, faults["file"][0], f"{_NOT_READ.get(code, 'not read')}: {faults['message'][0]}")
        else:
            files = first_few(faults["file"].to_list(), 2)
            yield Doubt(code, counted(counts[code], "file"), f"{_NOT_READ.get(code, 'not read')} ({files})")
    for code in (code for code in (*rules.nulling_warnings, *rules.doubtful_warnings) if counts[code]):
        subject = _subject(run, examples.filter(code=code)["file"])
        yield Doubt(code, subject, f"{rules.warnings[code]} ({counted(counts[code], f'{code} warning')})")


def _subject(run: Tables, files: Iterable[str]) -> str:
    """Pooled files are named for the first of them, which may not be the one at fault."""
    return run.name if len(run.files) == 1 else first_few(list(dict.fromkeys(files)), 2)


def with_unread_files_apart(logs: Sequence[Quality]) -> list[Quality]:
    """The issue of a file that was not read is stored with some log, and is shown apart from it."""
    is_unread = pl.col("code").is_in(UNREAD_FILE_CODES)
    codes = pl.concat(log.codes.filter(is_unread) for log in logs)
    if not codes.height:
        return list(logs)
    codes = codes.group_by("severity", "code", maintain_order=True).agg(pl.sum("issues"), pl.first("meaning"))
    examples = pl.concat(log.examples.filter(is_unread) for log in logs)
    apart = [
        replace(
            log,
            warnings=log.warnings - int(log.codes.filter(code="skipped_log")["issues"].sum()),
            codes=log.codes.filter(~is_unread),
            examples=log.examples.filter(~is_unread),
        )
        for log in logs
    ]
    return [*apart, Quality(UNREAD_FILES, logs[0].format, 0, 0, 0, 0, codes, examples)]


def _notes_of(run: Tables) -> list[str]:
    notes = [*run.format.rules.notes, *(note for name, note in run.notes if name == run.name)]
    exported = [part for part in run.parts if part.export]
    absent = Counts.of(exported).accepted - sum(part.heights.get(run.format.main, 0) for part in exported)
    if absent > 0 and not isinstance(run.format, Combining):
        notes.insert(0, f"the export was made without {counted(absent, 'accepted record')}; see its settings")
    return notes


def require_records(*all_tables: Tables, may_be_pruned: bool = False) -> None:
    for run in (run for tables in all_tables for run in tables.runs()):
        if run.is_emptied:
            if may_be_pruned:
                continue
            raise InputError(f"{run.parts[0].export}: all its records were pruned")
        has_rows_of_no_record = not run.counts.records and any(map(run.has_rows, run.format.tables))
        if not run.counts.accepted and not has_rows_of_no_record:
            message = f"{run.name}: no record was accepted ({run.counts.rejected:,} rejected)"
            errors_first = first_issues(run, _MOST_EXAMPLES).sort("severity", maintain_order=True)
            for place, _, _, cause in issue_lines(errors_first.head(1)):
                message += f"; the first fault is at {place}: {cause}"
            raise InputError(message)


def losses(run: Tables, has_text: bool) -> Iterator[str]:
    """Give a line for each way in which the numbers rest on less than the input."""
    counts = run.counts
    yield from (f"{run.name}: {note}" for note in _notes_of(run))
    if counts.rejected and counts.accepted:
        files = (segment.file for part in run.parts for segment in part.segments if segment.rejected)
        yield f"{_subject(run, files)}: left out {counted(counts.rejected, 'rejected record')}; see validate"
    if any(counts.errors[code] for code in FILE_ERRORS):
        unread = quality(run, has_text).examples.filter(pl.col("code").is_in(FILE_ERRORS))["file"]
        names = first_few(unread.to_list(), 2)
        yield f"part of the input could not be read ({names}); validate says why"
    if nulling := [code for code in run.format.rules.nulling_warnings if counts.warnings[code]]:
        examples = quality(run, has_text).examples
        for code in nulling:
            ((place, _, _, cause),) = issue_lines(examples.filter(code=code).head(1))
            warnings = counted(counts.warnings[code], f"{code} warning")
            yield f"{warnings}, the first at {place}: {cause}"


def first_issues(tables: Tables, limit: int) -> pl.DataFrame:
    flawed = _parts_with_issues(tables)
    return flawed.scan("issues").head(limit).collect() if flawed.parts else ISSUES.frame([])


def issue_lines(issues: pl.DataFrame) -> list[tuple[str, str, str, str]]:
    """Give each issue's place, severity, code and cause."""
    lines = []
    for row in issues.iter_rows(named=True):
        place = visible(row["file"]) + (f":{row['line']}" if row["line"] else "")
        cause = f"{row['field']}: {row['message']}" if row["field"] else row["message"]
        lines.append((place, row["severity"], row["code"], shortened(cause, _LONGEST_CAUSE)))
    return lines
