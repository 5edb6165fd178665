"""Takes records out of an export, under the lock and the commit of an append."""

from collections.abc import Sequence
from contextlib import closing
from datetime import date
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.api import erasing
from jsonl_analytics.api.append_settings import stored_facts, tables_of_facts
from jsonl_analytics.api.applying import PathLike, settings_of, stored_settings, with_stored_context
from jsonl_analytics.core.capabilities import Combining, Configurable, prepared, priced
from jsonl_analytics.core.declarations import INT, STRING
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.exports import manifest, staging, write
from jsonl_analytics.exports.prune import (
    PartMatches,
    count_rejects_with_text,
    matches_in,
    with_changes_marked,
    without_records,
    without_text_of_rejects,
)
from jsonl_analytics.exports.read import StoredExport, formats_as_stored, open_unlocked, read_export
from jsonl_analytics.formats.options import PRICES
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.frames import eager
from jsonl_analytics.query.fields import UnknownKeyError, nearest_miss
from jsonl_analytics.query.sql_text import texts_in
from jsonl_analytics.query.where import RowTest, as_row_test, row_test
from jsonl_analytics.reading.assembly import ClassifiedFiles, assemble
from jsonl_analytics.redacting.details import details_in
from jsonl_analytics.redacting.texts import Redactor
from jsonl_analytics.running.runners import LocalRunner, Runner
from jsonl_analytics.settings import JOIN, REDACT, Settings, strings_of
from jsonl_analytics.sources.stores import location
from jsonl_analytics.wording import counted, first_few

_COUNTS = {"format": STRING, "pruned": INT, "left": INT}


class Pruned(NamedTuple):
    """The result of `prune`.

    - `records`: a row for each `format`, with the records that were `pruned` and those that are `left`.
    - `rejects`: the number of rejected lines that still had their text.
    - `notes`: what could not be judged or removed. `changed` is false if nothing was written.
    """

    records: pl.DataFrame
    rejects: int
    notes: list[str]
    changed: bool


class _FormatMatches(NamedTuple):
    """The conditions have chosen among the records of one format, part by part."""

    tables: Tables
    by_part: list[PartMatches]

    @property
    def pruned(self) -> int:
        return sum(len(matches.records) for matches in self.by_part)

    @property
    def left(self) -> int:
        return sum(matches.rows for matches in self.by_part) - self.pruned


def prune(
    folder: PathLike,
    *,
    where: str | Sequence[str] = (),
    until: str | date | None = None,
    rejects: bool = False,
    dry_run: bool = False,
) -> Pruned:
    """Remove from an export the records that meet every condition, and return a `Pruned`.

    - `folder`: the export.
    - `where`: a condition in SQL, or a list of them.
    - `until`: the last day or time of the API calls to remove, or days back, such as `"90d"`.
    - `rejects`: blanks the text of all rejected lines. `dry_run` only counts.

    >>> _ = ja.append("data/samples/lean/problems.jsonl", folder="labels")
    >>> ja.prune("labels", where="source = 'ProofNet'").records.rows()
    [('lean', 12, 20)]
    """
    conditions, target = strings_of("where", where), staging.require_local(location(folder), "a prune")
    if not (conditions or until is not None or rejects):
        raise UsageError("say what to prune, with --where SQL, --until DATE or --rejects")
    settings_of({"until": until}, "read")  # This refuses a date that cannot be read.
    no_export = InputError(f"{target}: no such export; name the folder with its {manifest.NAME}")
    if not target.absolute().parent.is_dir():  # Or taking the lock would make that folder.
        raise no_export
    with staging.sole_writer(target), closing(LocalRunner()) as runner:
        if not manifest.is_export(target):
            raise no_export
        export = open_unlocked(target, str(target))
        _refuse_redacted_values(export, conditions)
        all_tables = _all_stored(export, runner)
        by_format, notes = _matches_by_format(all_tables, conditions, until)
        reject_count = sum(map(count_rejects_with_text, all_tables))
        if reject_count and not rejects:
            notes.append(
                f"the export stores {counted(reject_count, 'rejected line')}, which no condition can judge; "
                "--rejects blanks their text and keeps their count"
            )
        changed = False
        if not dry_run:
            left = [_without_matches(of_format, rejects) for of_format in by_format]
            changed = any(part.stored and part.stored.revised for tables in left for part in tables.parts)
            if changed:
                notes += _write(export, all_tables, left, conditions, rejects)
            staging.remove_earlier_states(target)
        counts = [(of_format.tables.format.name, of_format.pruned, of_format.left) for of_format in by_format]
        return Pruned(pl.DataFrame(counts, _COUNTS, orient="row"), reject_count, notes, changed)


def _refuse_redacted_values(export: StoredExport, conditions: list[str]) -> None:
    """Such a condition would match nothing, and the customer would seem to be gone."""
    if REDACT not in stored_settings(export):
        return
    for text in sorted(set().union(*map(texts_in, conditions))):
        if details_in(text):
            raise UsageError(
                f"{export.name} is redacted, so no record has {text!r}; choose the records by another key. "
                f"In an id such as user_id, it reads {Redactor().identifiers(pl.Series([text])).item()!r}"
            )


def _all_stored(export: StoredExport, runner: Runner) -> list[Tables]:
    files = read_export(export, formats_as_stored(export, FORMATS), runner, lambda _: True)
    all_tables = assemble(ClassifiedFiles(files, {}, {}), runner, merge=False)
    return [with_stored_context(tables, Settings(), [export])[0] for tables in all_tables]


def _matches_by_format(
    all_tables: list[Tables], conditions: list[str], until: str | date | None
) -> tuple[list[_FormatMatches], list[str]]:
    """Judge each format's records, and say which could not be judged. The conditions need fit only one."""
    by_format, notes, refusals = [], [], []
    for tables in all_tables:
        name, tests = tables.format.name, []
        try:
            tests = _tests(tables, conditions, until)
        except UnknownKeyError as error:
            refusals.append(error)
            notes.append(
                f"the {name} records all stay, as they lack a key or a date that the condition needs"
            )
        by_part = matches_in(tables, partial(_meets_all, tests))
        by_format.append(_FormatMatches(tables, by_part))
        if undecided := sum(matches.undecided for matches in by_part):
            rows = counted(undecided, f"{name} {Combining.of(tables.format).row_noun}")
            notes.append(f"kept {rows} with a null where the condition needs a value or a date")
    if len(refusals) == len(all_tables):
        raise nearest_miss(refusals)
    return by_format, notes


def _tests(tables: Tables, conditions: list[str], until: str | date | None) -> list[RowTest]:
    tests = [row_test(tables, condition) for condition in conditions]
    if until is None:
        return tests
    is_old = Configurable.of(tables.format).until_condition(tables, until)
    if is_old is None:
        dates = [name for name, dtype in tables.schema.items() if dtype.is_temporal()]
        remedy = f"; use --where \"{dates[0]} < '2026-03-01'\" with your date" if dates else "; use --where"
        raise UnknownKeyError(f"--until goes by the dates of API calls{remedy}")
    return [*tests, as_row_test(is_old)]


def _meets_all(tests: list[RowTest], rows: pl.LazyFrame) -> pl.Series:
    """Without a test, no row is chosen."""
    is_met = pl.repeat(bool(tests), eager(rows.select(pl.len())).item(), eager=True)
    for test in tests:
        is_met &= test(rows)
    return is_met


def _without_matches(of_format: _FormatMatches, rejects: bool) -> Tables:
    tables = without_records(*of_format)
    return with_changes_marked(without_text_of_rejects(tables) if rejects else tables)


def _write(
    export: StoredExport, before: list[Tables], left: list[Tables], conditions: list[str], rejects: bool
) -> list[str]:
    """Write what is left, and say what else went and what could not."""
    stored, skipped = stored_settings(export), export.manifest.skipped_files
    settings, all_facts = stored, []
    # To age out is no reason to forget a customer. A condition may be about someone, though.
    if conditions:
        settings = stored.without_conditions(partial(erasing.names_pruned_text, before, left))
        all_facts = (stored_facts(export) or []) if JOIN in stored else []
    kept_facts = [erasing.without_unused_rows(facts, before, left) for facts in all_facts]
    plan = write.WritePlan(
        export.folder,
        settings,
        dict.fromkeys(skipped, "skipped") if rejects else skipped,  # A reason can quote its file.
        more_tables=tables_of_facts(kept_facts),
        covered_logs=export.manifest.covered_logs,
        earlier=export,
    )
    written = write.write([priced(prepared(tables)) for tables in left], plan, inputs=())

    notes = []
    for facts, kept in zip(all_facts, kept_facts, strict=True):
        if gone := len(facts.keys) - len(kept.keys):
            notes.append(f"took {counted(gone, 'row')} out of the stored {facts}; edit that file too")
    for option in settings.forgotten_conditions():
        notes.append(f"the export does not store its {option.flag}, so the next append must be given one")
    if PRICES in stored and PRICES.name not in written.tables:
        notes.append("this older export does not hold its prices; append with --prices to have costs again")
    if names := erasing.names_that_mention(conditions, written):
        notes.append(f"the names of logs and keys stay in the manifest, such as {first_few(names, 3)}")
    if others := write.other_files(export.folder, written.paths()):
        notes.append(f"files that are not part of the export were not pruned: {first_few(others, 3)}")
    return notes
