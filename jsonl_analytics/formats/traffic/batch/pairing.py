"""Brings each result of a job to its input line, and lists what is wrong with the ids.

Each result claims the input line in its folder that has its `custom_id`, and the best claim wins. That takes
only hashes of the ids. `rebuilt` then moves the lines themselves, and `load` makes a request of each pair.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

import polars as pl

from jsonl_analytics.core.declarations import BOOL, INT, STRING
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.shuffle import rebuilt
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.traffic.batch import load
from jsonl_analytics.frames import eager, positions_in, repeated_values
from jsonl_analytics.validation.issues import SCHEMA
from jsonl_analytics.wording import counted

Lines = dict[str, pl.DataFrame]
"""Each file has a frame with some columns of `keyed_lines`."""

# A job may have millions of lines, so what is held for each is as narrow as it goes.
_NUMBER = pl.UInt32()
_INPUT_COLUMNS = ("record", "key")
_RESULT_COLUMNS = ("record", "key", "has_failed", "size")
_CLAIM = {"record": _NUMBER, "destination": _NUMBER, "has_failed": BOOL, "size": _NUMBER, "is_namesake": BOOL}
_STORED_LINE = {
    **{"record": _NUMBER, "key": pl.UInt64(), "file": STRING, "log": STRING},
    **dict.fromkeys(("is_input", "answered", "has_failed", "has_a_made_id"), BOOL),
}
_ROLE = re.compile(
    r"(?<![a-z])(in|out|(input|output|request|response|result|error)s?|batch|jsonl?|gz)(?![a-z])"
)
_CAUSES = {
    "repeated_custom_id": "is already the id of an earlier line, which stays",
    "repeated_result": "has another result, so this one counts as a request of its own",
}


def paired(tables: Tables) -> Tables:
    tables, moves = _matched(tables)
    return rebuilt(_reopened(tables, moves["destination"]), "_halves", moves, load.tables_of_pairs)


def _matched(tables: Tables) -> tuple[Tables, pl.DataFrame]:
    """Give the tables with what there is to say of the ids, and the move of each line to its other half."""
    inputs, results = _new_lines(tables.new_only())
    stored = _StoredLines(tables, [lines["key"] for lines in (*inputs.values(), *results.values())])
    clashes = _records([*map(_clashes, inputs.values()), *stored.clashes(inputs)]).unique()
    inputs = _without(inputs, clashes)

    claims = _claims(stored.with_waiting(inputs), results)
    repeated = _records([_losers(claims), *stored.answered_already(results, apart_from=claims)])
    moves = claims.filter(~pl.col("record").is_in(repeated.implode())).select("record", "destination", "size")
    lone = sum(lines.height for lines in results.values()) - moves.height - len(repeated)
    if stored_results := stored.lone_results():
        claims = _claims(_without(inputs, moves["destination"]), stored_results)
        winners = claims.join(_losers(claims), on="record", how="anti")
        # A stored row keeps its number, so here it is the input line that moves.
        moves = pl.concat([moves, winners.select(record="destination", destination="record", size="size")])

    id_issues = _id_issues(tables, repeated_custom_id=clashes, repeated_result=repeated)
    tables = tables.with_context("id_issues", id_issues)
    if lone and (inputs or stored.has_inputs()):
        note = (
            f"{counted(lone, 'result')} met no input line; only files in one folder are paired, by their ids"
        )
        tables = tables.with_note(tables.name, note)
    return tables, moves if moves["record"].is_sorted() else moves.sort("record")


def keyed_lines(part: Part) -> pl.LazyFrame:
    """Give a part's lines before pairing, each with its hashed `custom_id` as `key`.

    In an export, an input line may be `answered` already, by a `result_file`.
    """
    if part.export:
        lines = part["requests"].with_columns(is_input=~load.IS_A_LONE_RESULT, has_failed="failed")
    else:
        size = pl.col("json").str.len_bytes()
        lines = part["_halves"].with_columns(answered=False, result_file=pl.lit(None, STRING), size=size)
    # A line without any id gets a key that no other has.
    key = (
        pl.when(pl.col("custom_id").is_null())
        .then(pl.col("record").hash())
        .otherwise(pl.col("custom_id").hash())
    )
    return lines.with_columns(pl.col("record").cast(_NUMBER), key=key, has_a_made_id=load.HAS_A_MADE_ID)


def folder_of(file: str) -> str:
    return str(PurePosixPath(file).parent)


def _new_lines(tables: Tables) -> tuple[Lines, Lines]:
    """Give the input lines, and then the results."""
    pieces: dict[tuple[bool, str], list[pl.DataFrame]] = defaultdict(list)
    columns = ("is_input", "has_a_made_id", *_RESULT_COLUMNS)
    frames = tables.stream(lambda part: eager(keyed_lines(part).select(columns)))
    for part, frame in zip(tables.parts, frames, strict=True):
        for (is_input,), lines in frame.partition_by("is_input", as_dict=True).items():
            kept = _INPUT_COLUMNS if is_input else _RESULT_COLUMNS
            pieces[is_input, part.segments[0].file].append(lines.select(*kept, "has_a_made_id"))
    inputs: Lines = {}
    results: Lines = {}
    for (is_input, file), pieces_of_file in pieces.items():
        (inputs if is_input else results)[file] = pl.concat(pieces_of_file, rechunk=False)
    for file, lines in inputs.items():
        inputs |= _with_twins_told_apart({file: lines})
    for files in _by_folder(results).values():
        results |= _with_twins_told_apart(files)
    return inputs, results


def _key_among_twins(*within: str) -> pl.Expr:
    occurrence = pl.int_range(pl.len(), dtype=pl.UInt64).over("key", *within)
    return pl.col("key").xor(occurrence * pl.col("has_a_made_id"))


def _with_twins_told_apart(files: Lines) -> Lines:
    """Lines without an id may have the same request. The second such input then meets the second result."""
    if not any(lines["has_a_made_id"].any() for lines in files.values()):
        return {file: lines.drop("has_a_made_id") for file, lines in files.items()}
    lines = pl.concat(lines.with_columns(file=pl.lit(file)) for file, lines in files.items())
    lines = lines.with_columns(key=_key_among_twins())
    return _by_file(lines, lines.drop("has_a_made_id", "file").columns)


class _StoredLines:
    """The exports among the inputs have these lines with the same keys as new ones."""

    def __init__(self, tables: Tables, new_keys: list[pl.Series]) -> None:
        self._log_of_file = {part.segments[0].file: part.segments[0].log for part in tables.parts}
        self._lines = pl.DataFrame(schema=_STORED_LINE)
        stored = tables.stored_only()
        if new_keys and stored.parts:
            self._lines = pl.concat(stored.stream(partial(_stored_lines, pl.concat(new_keys).implode())))
            self._lines = self._lines.with_columns(key=_key_among_twins("file", "is_input", "answered"))

    def has_inputs(self) -> bool:
        return self._lines["is_input"].any()

    def clashes(self, inputs: Lines) -> Iterator[pl.DataFrame]:
        """Give the new lines of a grown input file whose id one of its stored lines has."""
        for file, lines in inputs.items():
            stored = self._lines.filter("is_input", has_a_made_id=False, log=self._log_of_file[file])
            yield lines.join(stored, on="key", how="semi")

    def with_waiting(self, inputs: Lines) -> Lines:
        """Add the unanswered lines. If one path has held several jobs, the latest line with an id counts."""
        all_inputs = dict(inputs)
        for file, waiting in _by_file(self._lines.filter(~pl.col("answered")), _INPUT_COLUMNS).items():
            lines = pl.concat([waiting, inputs[file]]) if file in inputs else waiting
            all_inputs[file] = lines.filter(pl.col("key").is_last_distinct())
        return all_inputs

    def lone_results(self) -> Lines:
        results = self._lines.filter(~pl.col("is_input"))
        return _by_file(results.with_columns(size=pl.lit(0, _NUMBER)), _RESULT_COLUMNS)

    def answered_already(self, results: Lines, apart_from: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Give the new results whose input line, in their folder, has a stored result."""
        answered = _by_folder(_by_file(self._lines.filter("answered", "is_input"), ["key"]))
        for file, lines in results.items():
            if neighbours := answered.get(folder_of(file)):
                repeated = lines.join(pl.concat(neighbours.values()), on="key", how="semi")
                yield repeated.join(apart_from, on="record", how="anti")


def _stored_lines(keys: pl.Series, part: Part) -> pl.DataFrame:
    lines = keyed_lines(part).filter(pl.col("key").is_in(keys))
    file, log = part.stored.path_now if part.stored else "", part.segments[0].log
    return eager(lines.with_columns(file=pl.lit(file), log=pl.lit(log)).select(*_STORED_LINE))


def _clashes(lines: pl.DataFrame) -> pl.DataFrame:
    """Give the lines of one input file whose id an earlier line has."""
    sharing = lines.filter(pl.col("key").is_in(repeated_values(lines["key"]).implode()))
    return sharing.filter(~pl.col("key").is_first_distinct())


def _claims(inputs: Lines, results: Lines) -> pl.DataFrame:
    """Give each result that has an input line in its folder, with that line as its `destination`."""
    inputs_by_folder, claims = _by_folder(inputs), [pl.DataFrame(schema=_CLAIM)]
    for folder, results_in_folder in _by_folder(results).items():
        if folder in inputs_by_folder:
            claims += _claims_in_folder(inputs_by_folder[folder], results_in_folder)
    return pl.concat(claims, rechunk=False)


def _claims_in_folder(inputs: Lines, results: Lines) -> Iterator[pl.DataFrame]:
    """Where input files share ids, results go to their namesake: the one file that is named like theirs."""
    all_lines = pl.concat(
        lines.select("key", destination="record", input=pl.lit(number, _NUMBER))
        for number, lines in enumerate(inputs.values())
    ).sort("key")
    is_shared = (all_lines["key"] == all_lines["key"].shift(-1)).fill_null(False)
    jobs = list(map(_job_name, inputs))
    for file, claimants in results.items():
        namesakes = [number for number, job in enumerate(jobs) if job == _job_name(file)]
        lines, at = all_lines, positions_in(all_lines["key"], claimants["key"])
        if is_shared.gather(at).any():
            if len(namesakes) != 1:
                claimed = lines.filter(pl.col("key").is_in(claimants["key"].implode()))
                raise _cannot_be_paired(file, list(inputs), claimed)
            lines = all_lines.filter(input=namesakes[0])
            at = positions_in(lines["key"], claimants["key"])
        claims = claimants.filter(at.is_not_null()).hstack(lines.drop("key")[at.drop_nulls()])
        yield claims.with_columns(is_namesake=pl.col("input").is_in(namesakes)).select(*_CLAIM)


def _job_name(file: str) -> str:
    """Give a file's name without the words that say whether it is an input or an output."""
    return " ".join(re.findall(r"[^\W_]+", _ROLE.sub(" ", PurePosixPath(file).name.lower())))


def _cannot_be_paired(file: str, input_files: list[str], claimed: pl.DataFrame) -> InputError:
    sharing = claimed.filter(pl.col("key").is_duplicated())["input"].unique().sort()
    first, second = (PurePosixPath(input_files[number]).name for number in sharing[:2])
    return InputError(
        f"{file}: its results cannot be paired, as {first} and {second} share custom_ids; put each job in a "
        "folder of its own, or name its files alike, as in a_input.jsonl and a_output.jsonl"
    )


def _losers(claims: pl.DataFrame) -> pl.DataFrame:
    """Where several results claim one input line, the file's name decides, and then success."""
    contested = claims.filter(pl.col("destination").is_in(repeated_values(claims["destination"]).implode()))
    ranked = contested.sort(~pl.col("is_namesake"), "has_failed", "record")
    return ranked.filter(~pl.col("destination").is_first_distinct()).select("record")


def _reopened(tables: Tables, destinations: pl.Series) -> Tables:
    """Give a table of halves to each stored part that a line moves to."""

    def reopened(part: Part) -> Part:
        is_in_part = destinations.is_between(part.first_record, part.end_record, closed="left")
        records = destinations.filter(is_in_part).cast(INT)
        if not len(records):
            return part
        part = replace(part, heights=part.heights | {"_halves": len(records)})
        return part.with_view("_halves", partial(load.stored_halves, records))

    return replace(tables, parts=[reopened(part) if part.export else part for part in tables.parts])


def _id_issues(tables: Tables, **by_code: pl.Series) -> pl.DataFrame:
    faulty = pl.concat(
        records.cast(INT).to_frame().with_columns(code=pl.lit(code)) for code, records in by_code.items()
    )
    if not faulty.height:
        return pl.DataFrame(schema=SCHEMA)
    lines = tables.gather(
        lambda part: part["_halves"].select("record", "line", "custom_id").join(faulty.lazy(), on="record")
    )
    message = pl.format('"{}" {}', pl.col("custom_id").str.head(60), pl.col("code").replace(_CAUSES))
    return lines.with_columns(field=pl.lit("custom_id"), message=message).select(SCHEMA.names())


def issues_of(tables: Tables) -> pl.DataFrame:
    """Give what pairing met in the ids and in the bodies, in the shape of `Findings.issues`."""
    body_issues = tables.gather(lambda part: part["_body_issues"])
    body_issues = body_issues.rename({"result_record": "record", "result_line": "line"}).select(
        SCHEMA.names()
    )
    return pl.concat([tables.context["id_issues"], body_issues]).with_columns(earlier=None)


def _by_file(lines: pl.DataFrame, columns: Iterable[str]) -> Lines:
    return {file: rows.select(columns) for (file,), rows in lines.partition_by("file", as_dict=True).items()}


def _by_folder(files: Lines) -> dict[str, Lines]:
    folders: dict[str, Lines] = {}
    for file, lines in files.items():
        folders.setdefault(folder_of(file), {})[file] = lines
    return folders


def _without(files: Lines, records: pl.Series) -> Lines:
    if not len(records):
        return files
    return {file: lines.filter(~pl.col("record").is_in(records.implode())) for file, lines in files.items()}


def _records(frames: Iterable[pl.DataFrame]) -> pl.Series:
    return pl.concat([pl.Series("record", [], _NUMBER), *(frame["record"] for frame in frames)])
