"""Takes records out of an export, under the lock and the commit of an append."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.api.append_settings import stored_facts, tables_of_facts
from jsonl_analytics.api.applying import PathLike, settings_of, stored_settings, with_stored_context
from jsonl_analytics.core.capabilities import Combining, Configurable, prepared, priced
from jsonl_analytics.core.declarations import INT, STRING
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.exports import manifest, staging, write
from jsonl_analytics.exports import prune as stored_rows
from jsonl_analytics.exports.prune import Choice
from jsonl_analytics.exports.read import StoredExport, formats_as_stored, open_unlocked, read_export
from jsonl_analytics.formats.options import PRICES
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.frames import eager
from jsonl_analytics.query.facts import Facts
from jsonl_analytics.query.fields import UnknownKeyError, nearest_miss
from jsonl_analytics.query.join import matched_key
from jsonl_analytics.query.sql_text import texts_in
from jsonl_analytics.query.where import RowTest, row_test
from jsonl_analytics.reading.assembly import ClassifiedFiles, assemble
from jsonl_analytics.running.runners import LocalRunner, Runner
from jsonl_analytics.settings import JOIN, LEFT_OUT, Settings, strings_of
from jsonl_analytics.sources.stores import location
from jsonl_analytics.wording import counted, first_few

_COUNTS = {"format": STRING, "pruned": INT, "left": INT}


class Pruned(NamedTuple):
    """This tells what a prune did, or in a dry run what it would do.

    `records` has a row for each `format`, with the records that were `pruned` and those that are `left`.
    `rejects` counts the rejected lines that had their text. `notes` say what a prune could not judge or take
    out. `changed` is false if nothing was written.
    """

    records: pl.DataFrame
    rejects: int
    notes: list[str]
    changed: bool


class _Verdict(NamedTuple):
    """The conditions have chosen among the records of one format, part by part."""

    tables: Tables
    choices: list[Choice]

    @property
    def pruned(self) -> int:
        return sum(len(choice.records) for choice in self.choices)

    @property
    def left(self) -> int:
        return sum(choice.rows for choice in self.choices) - self.pruned


def prune(
    folder: PathLike,
    *,
    where: str | Sequence[str] = (),
    until: str | date | None = None,
    rejects: bool = False,
    dry_run: bool = False,
) -> Pruned:
    """Take out of an export the records that meet every condition, with their rows in all its tables.

    `where` is SQL. `until` is the last day or time of the API calls that go, or days back such as `"90d"`.
    `rejects` blanks the text of all rejected lines, which no condition can judge. `dry_run` only counts.
    """
    conditions, target = strings_of("where", where), staging.local_export(location(folder), "a prune")
    if not (conditions or until is not None or rejects):
        raise UsageError("say what to prune, with --where SQL, --until DATE or --rejects")
    settings_of({"until": until}, "read")  # This refuses a date that cannot be read.
    if not target.absolute().parent.is_dir():
        raise InputError(f"{target}: no such export")
    with staging.sole_writer(target), closing(LocalRunner()) as runner:
        if not manifest.is_export(target):
            raise InputError(f"{target}: no such export; name the folder with its {manifest.NAME}")
        export = open_unlocked(target, str(target))
        all_tables = _all_stored(export, runner)
        verdicts, notes = _verdicts(all_tables, conditions, until)
        reject_count = sum(map(stored_rows.count_rejects_with_text, all_tables))
        if reject_count and not rejects:
            notes.append(
                f"the export stores {counted(reject_count, 'rejected line')}, which no condition can judge; "
                "--rejects blanks their text and keeps their count"
            )
        changed = False
        if not dry_run:
            changed = _take_out(export, verdicts, conditions, rejects, notes)
            staging.remove_earlier_states(target)
        counts = [(verdict.tables.format.name, verdict.pruned, verdict.left) for verdict in verdicts]
        return Pruned(pl.DataFrame(counts, _COUNTS, orient="row"), reject_count, notes, changed)


def _all_stored(export: StoredExport, runner: Runner) -> list[Tables]:
    files = read_export(export, formats_as_stored(export, FORMATS), runner, lambda _: True)
    all_tables = assemble(ClassifiedFiles(files, {}, {}), runner, merge=False)
    return [with_stored_context(tables, Settings(), [export])[0] for tables in all_tables]


def _verdicts(
    all_tables: list[Tables], conditions: list[str], until: str | date | None
) -> tuple[list[_Verdict], list[str]]:
    """Judge each format's records, and say which could not be judged. The conditions need fit only one."""
    verdicts, notes, refusals = [], [], []
    for tables in all_tables:
        name, tests = tables.format.name, []
        try:
            tests = _tests(tables, conditions, until)
        except UnknownKeyError as error:
            refusals.append(error)
            notes.append(f"the {name} records all stay: {error}")
        choices = stored_rows.choices_in(tables, partial(_meets_all, tests))
        verdicts.append(_Verdict(tables, choices))
        if undecided := sum(choice.undecided for choice in choices):
            rows = counted(undecided, f"{name} {Combining.of(tables.format).row_noun}")
            notes.append(f"kept {rows} with a null where the condition needs a value or a date")
    if len(refusals) == len(all_tables):
        raise nearest_miss(refusals)
    return verdicts, notes


def _tests(tables: Tables, conditions: list[str], until: str | date | None) -> list[RowTest]:
    tests = [row_test(tables, condition) for condition in conditions]
    if until is None:
        return tests
    is_old = Configurable.of(tables.format).is_dated_until(tables, until)
    if is_old is None:
        dates = [name for name, dtype in tables.schema.items() if dtype.is_temporal()]
        remedy = f"; use --where \"{dates[0]} < '2026-03-01'\" with your date" if dates else "; use --where"
        raise UnknownKeyError(f"--until goes by the dates of API calls{remedy}")
    return [*tests, lambda rows: eager(rows.select(is_old)).to_series()]


def _meets_all(tests: list[RowTest], rows: pl.LazyFrame) -> pl.Series:
    """Without a test, no row is chosen."""
    is_met = pl.repeat(bool(tests), eager(rows.select(pl.len())).item(), eager=True)
    for test in tests:
        is_met &= test(rows)
    return is_met


def _take_out(
    export: StoredExport, verdicts: list[_Verdict], conditions: list[str], rejects: bool, notes: list[str]
) -> bool:
    """Write the export without the chosen records, if that changes it. Add to the notes."""
    left = [stored_rows.without_records(*verdict) for verdict in verdicts]
    if rejects:
        left = list(map(stored_rows.without_text_of_rejects, left))
    left = list(map(stored_rows.with_changes_marked, left))
    if not any(part.stored and part.stored.revised for tables in left for part in tables.parts):
        return False

    # A condition that is about someone names them, so nothing that it quotes should stay.
    texts = set().union(*map(texts_in, conditions)) if any(verdict.pruned for verdict in verdicts) else set()
    stored = stored_settings(export)
    settings = stored.without_text(partial(_has_any, texts))
    all_facts = (stored_facts(export) or []) if conditions and JOIN in stored else []
    kept_facts = [_without_unused_rows(facts, verdicts, left) for facts in all_facts]
    plan = write.WritePlan(
        export.folder,
        settings,
        export.manifest.skipped_files,
        more_tables=tables_of_facts(kept_facts),
        covered_logs=export.manifest.covered_logs,
        earlier=export,
    )
    written = write.write([priced(prepared(tables)) for tables in left], plan, inputs=())

    for facts, kept in zip(all_facts, kept_facts, strict=True):
        if gone := len(facts.keys) - len(kept.keys):
            notes.append(
                f"took {counted(gone, 'row')} out of the stored {facts}; take them out of that file too"
            )
    for option in (option for option, words, _ in settings if words == LEFT_OUT):
        notes.append(f"the export does not store its {option.flag}, so each append must be given one")
    if PRICES in stored and PRICES.name not in written.tables:
        notes.append("this older export does not hold its prices; append with --prices to have costs again")
    notes += _what_stays(export, written, texts)
    return True


def _has_any(texts: set[str], words: str) -> bool:
    return any(re.search(rf"(?i)(?<![^\W_]){re.escape(text)}(?![^\W_])", words) for text in texts)


def _without_unused_rows(facts: Facts, verdicts: list[_Verdict], left: list[Tables]) -> Facts:
    """Take out the facts that were joined to pruned records and to no other."""
    used_before: set[str] = set()
    used_now: set[str] = set()
    for verdict, tables in zip(verdicts, left, strict=True):
        if tables.format.added_columns.keys() >= set(facts.columns.columns):
            key = matched_key(verdict.tables, facts)
            used_before.update(_distinct(key, verdict.tables))
            used_now.update(_distinct(key, tables))
    is_kept = ~facts.keys.is_in(list(used_before - used_now))
    return replace(facts, keys=facts.keys.filter(is_kept), columns=facts.columns.filter(is_kept))


def _distinct(value: pl.Expr, tables: Tables) -> pl.Series:
    return tables.gather(lambda part: part[part.format.main].select(value.unique().drop_nulls())).to_series()


def _what_stays(export: StoredExport, written: manifest.Manifest, texts: set[str]) -> Iterator[str]:
    names = [log.file for log in written.inputs]
    names += (column.path for table in written.tables.values() for column in table.columns if column.path)
    if named := sorted({name for name in names if _has_any(texts, name)}):
        yield f"the names of logs and keys stay in the manifest, such as {first_few(named, 3)}"
    if others := write.other_files(export.folder, written.paths()):
        yield f"files that are not part of the export were not pruned: {first_few(others, 3)}"
