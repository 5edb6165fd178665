"""Brings each result to its input line, and lists what is wrong with the ids."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

import polars as pl

from jsonl_analytics.core.declarations import BOOL, INT, STRING
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.shuffle import rebuilt
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.traffic.batch import load
from jsonl_analytics.formats.traffic.batch.load import IS_A_LONE_RESULT
from jsonl_analytics.frames import Frames, eager, positions_in, repeated_values
from jsonl_analytics.validation.issues import SCHEMA
from jsonl_analytics.wording import counted

_ROLE = re.compile(
    r"(?<![a-z])(in|out|(input|output|request|response|result|error)s?|batch|jsonl?|gz)(?![a-z])"
)
# A job may have millions of lines, so what is held for each is as narrow as it goes.
NUMBER = pl.UInt32
Lines = dict[str, pl.DataFrame]
"""By file: `record`, and `key`, which is the hash of the `custom_id`."""


def _job_of(file: str) -> str:
    """What its name has beside the words that say whether it is an input or an output."""
    return " ".join(re.findall(r"[^\W_]+", _ROLE.sub(" ", PurePosixPath(file).name.lower())))


def by_folder(lines: Lines) -> dict[PurePosixPath, Lines]:
    folders: dict[PurePosixPath, Lines] = {}
    for file, rows in lines.items():
        folders.setdefault(PurePosixPath(file).parent, {})[file] = rows
    return folders


def claims(inputs: Lines, results: Lines) -> Iterator[pl.DataFrame]:
    """In one folder: each result that has an input line, with that line as its `destination`."""
    files = list(inputs)
    lines = pl.concat(
        rows.select("key", destination="record", input=pl.lit(at, pl.UInt32))
        for at, rows in enumerate(inputs.values())
    ).sort("key")
    is_shared = (lines["key"] == lines["key"].shift(-1)).fill_null(False)
    jobs = [_job_of(file) for file in files]
    for file, rows in results.items():
        namesakes = [at for at, job in enumerate(jobs) if job == _job_of(file)]
        at = positions_in(lines["key"], rows["key"])
        found = _beside(rows, lines, at)
        if is_shared.gather(at).any():
            if len(namesakes) != 1:
                raise _cannot_be_paired(file, files, lines.filter(pl.col("key").is_in(rows["key"].implode())))
            own = lines.filter(input=namesakes[0])
            found = _beside(rows, own, positions_in(own["key"], rows["key"]))
        yield found.select(
            "record", "destination", "has_failed", "size", is_named=pl.col("input").is_in(namesakes)
        )


def _beside(results: pl.DataFrame, lines: pl.DataFrame, at: pl.Series) -> pl.DataFrame:
    return results.filter(at.is_not_null()).hstack(lines.drop("key")[at.drop_nulls()])


def _cannot_be_paired(file: str, inputs: list[str], lines: pl.DataFrame) -> InputError:
    sharing = lines.filter(pl.col("key").is_duplicated())["input"].unique().sort()
    first, second = (PurePosixPath(inputs[at]).name for at in sharing[:2])
    return InputError(
        f"{file}: its results cannot be paired, as {first} and {second} share custom_ids; put each job in a "
        "folder of its own, or name its files alike, as in a_input.jsonl and a_output.jsonl"
    )


_SCHEMA = {
    "record": INT,
    "answered": BOOL,
    "file": STRING,
    "log": STRING,
    "key": pl.UInt64(),
    "has_failed": BOOL,
    "is_lone_result": BOOL,
}


def _by_file(rows: pl.DataFrame, *columns: str) -> Lines:
    return {file: own.select(columns) for (file,), own in rows.partition_by("file", as_dict=True).items()}


class StoredRequests:
    def __init__(self, tables: Tables, inputs: Lines, results: Lines) -> None:
        keys = [rows["key"] for rows in (*inputs.values(), *results.values())]
        self._rows = _with_ids(tables, keys).cast({"record": NUMBER})
        self._logs = {part.segments[0].file: part.segments[0].log for part in tables.parts}

    def has_inputs(self) -> bool:
        return not self._rows["is_lone_result"].all()

    def clashes(self, inputs: Lines) -> list[pl.DataFrame]:
        """The new lines of a grown input file whose id one of its stored lines has."""
        sent = self._rows.filter(~pl.col("is_lone_result"))
        return [
            rows.join(sent.filter(log=self._logs[file]), on="key", how="semi").select("record")
            for file, rows in inputs.items()
        ]

    def with_waiting(self, inputs: Lines) -> Lines:
        """Where one path has held several jobs, a result is for the latest line with its id."""
        found = dict(inputs)
        for file, waiting in _by_file(self._rows.filter(~pl.col("answered")), "record", "key").items():
            rows = pl.concat([waiting, inputs[file]]) if file in inputs else waiting
            found[file] = rows.filter(pl.col("key").is_last_distinct())
        return found

    def lone_results(self) -> Lines:
        rows = self._rows.filter("is_lone_result").with_columns(size=pl.lit(0, NUMBER))
        return _by_file(rows, "record", "has_failed", "key", "size")

    def answered_already(self, results: Lines, apart_from: pl.DataFrame) -> list[pl.DataFrame]:
        """The results whose input line, in their folder, has another."""
        pairs = _by_file(self._rows.filter("answered", ~pl.col("is_lone_result")), "key")
        found = []
        for file, rows in results.items():
            near = [
                own for name, own in pairs.items() if PurePosixPath(name).parent == PurePosixPath(file).parent
            ]
            if near:
                with_a_pair = rows.join(pl.concat(near), on="key", how="semi")
                found.append(with_a_pair.join(apart_from, on="record", how="anti"))
        return found


def _with_ids(tables: Tables, keys: list[pl.Series]) -> pl.DataFrame:
    """The stored requests whose `custom_id` has one of these hashes."""

    stored = tables.stored_only()
    if not (keys and stored.parts):
        return pl.DataFrame(schema=_SCHEMA)
    wanted = pl.concat(keys).implode()

    def matching(part: Part) -> pl.DataFrame:
        rows = part["requests"].select(
            "record",
            "answered",
            file=pl.lit(part.stored.path_now if part.stored else ""),
            log=pl.lit(part.segments[0].log),
            key=pl.col("custom_id").hash(),
            has_failed="failed",
            is_lone_result=IS_A_LONE_RESULT,
        )
        return eager(rows.filter(pl.col("key").is_in(wanted)))

    return pl.concat(stored.stream(matching))


_CAUSES = {
    "repeated_custom_id": "is already the id of an earlier line, which stays",
    "repeated_result": "has another result, so this one counts as a request of its own",
}
_NO_CLAIMS = pl.DataFrame(
    schema={
        "record": NUMBER,
        "destination": NUMBER,
        "has_failed": pl.Boolean,
        "size": NUMBER,
        "is_named": pl.Boolean,
    }
)


def _lines(tables: Tables) -> tuple[Lines, Lines]:
    """Of the inputs, and of the results."""

    def keys(part: Part) -> pl.DataFrame:
        size = pl.col("json").str.len_bytes()
        return eager(
            part["_halves"].select(
                pl.col("record").cast(NUMBER),
                "is_input",
                "has_failed",
                key=pl.col("custom_id").hash(),
                size=size,
            )
        )

    inputs: dict[str, list[pl.DataFrame]] = defaultdict(list)
    results: dict[str, list[pl.DataFrame]] = defaultdict(list)
    for part, rows in zip(tables.parts, tables.stream(keys), strict=True):
        for (is_input,), own in rows.partition_by("is_input", as_dict=True, include_key=False).items():
            if is_input:
                inputs[part.segments[0].file].append(own.select("record", "key"))
            else:
                results[part.segments[0].file].append(own)
    return _whole(inputs), _whole(results)


def _whole(pieces: dict[str, list[pl.DataFrame]]) -> Lines:
    return {file: pl.concat(own, rechunk=False) for file, own in pieces.items()}


def _clashes(rows: pl.DataFrame) -> pl.DataFrame:
    """The lines of one input file whose id an earlier one has."""
    sharing = rows.filter(pl.col("key").is_in(repeated_values(rows["key"]).implode()))
    return sharing.filter(~pl.col("key").is_first_distinct()).select("record")


def _claims(inputs: Lines, results: Lines) -> pl.DataFrame:
    inputs_by_folder, found = by_folder(inputs), [_NO_CLAIMS]
    for folder, own in by_folder(results).items():
        if folder in inputs_by_folder:
            found += claims(inputs_by_folder[folder], own)
    return pl.concat(found, rechunk=False)


def _losers(claims: pl.DataFrame) -> pl.DataFrame:
    """Where several results claim one input line, the file's name decides, and then success."""
    contested = claims.filter(pl.col("destination").is_in(repeated_values(claims["destination"]).implode()))
    ranked = contested.sort(~pl.col("is_named"), "has_failed", "record")
    return ranked.filter(~pl.col("destination").is_first_distinct()).select("record")


def _without(lines: Lines, records: pl.Series) -> Lines:
    if not len(records):
        return lines
    return {file: rows.filter(~pl.col("record").is_in(records.implode())) for file, rows in lines.items()}


def _records(frames: Iterable[pl.DataFrame]) -> pl.Series:
    return pl.concat([pl.Series("record", [], NUMBER), *(frame["record"] for frame in frames)])


def _matched(tables: Tables) -> tuple[Tables, pl.DataFrame]:
    """The tables with what there is to say of the ids, and the move of each line that has another half."""
    inputs, results = _lines(tables.new_only())
    stored = StoredRequests(tables, inputs, results)
    clashes = _records([*map(_clashes, inputs.values()), *stored.clashes(inputs)]).unique()
    inputs = _without(inputs, clashes)

    claims = _claims(stored.with_waiting(inputs), results)
    repeated = _records([_losers(claims), *stored.answered_already(results, apart_from=claims)])
    moves = claims.filter(~pl.col("record").is_in(repeated.implode())).select("record", "destination", "size")
    lone = sum(rows.height for rows in results.values()) - moves.height - len(repeated)
    if stored_results := stored.lone_results():
        moves = pl.concat([moves, _moves_to(stored_results, _without(inputs, moves["destination"]))])

    faulty = [
        clashes.to_frame().with_columns(code=pl.lit("repeated_custom_id")),
        repeated.to_frame().with_columns(code=pl.lit("repeated_result")),
    ]
    tables = tables.with_context("id_issues", _issues(tables, pl.concat(faulty).cast({"record": INT})))
    if lone and (inputs or stored.has_inputs()):
        note = f"{counted(lone, 'result')} met no input line; only files in one folder are paired"
        tables = tables.with_note(tables.name, note)
    return tables, moves if moves["record"].is_sorted() else moves.sort("record")


def _moves_to(stored_results: Lines, inputs: Lines) -> pl.DataFrame:
    """A stored row keeps its number, so here it is the input line that moves."""
    claims = _claims(inputs, stored_results)
    winners = claims.join(_losers(claims), on="record", how="anti")
    return winners.select(record="destination", destination="record", size="size")


def paired(tables: Tables) -> Tables:
    tables, moves = _matched(tables)
    return rebuilt(load.reopened(tables, moves["destination"]), "_halves", moves, _tables_of)


def _tables_of(part: Part, staying: pl.DataFrame, arriving: pl.DataFrame) -> Frames:
    return load.tables_of(staying, arriving, part.format.tables.keys() - part.unwanted)


def _issues(tables: Tables, faulty: pl.DataFrame) -> pl.DataFrame:
    """`faulty` has each `record` with its `code`."""
    if not faulty.height:
        return pl.DataFrame(schema=SCHEMA)
    rows = tables.gather(
        lambda part: part["_halves"].select("record", "line", "custom_id").join(faulty.lazy(), on="record")
    )
    message = pl.format('"{}" {}', pl.col("custom_id").str.head(60), pl.col("code").replace(_CAUSES))
    return rows.with_columns(field=pl.lit("custom_id"), message=message).select(SCHEMA.names())


def issues_of(tables: Tables) -> pl.DataFrame:
    """After pairing, as findings."""
    of_bodies = tables.gather(lambda part: part["_body_issues"]).rename(
        {"its_record": "record", "its_line": "line"}
    )
    return pl.concat([tables.context["id_issues"], of_bodies.select(SCHEMA.names())]).with_columns(
        earlier=None
    )
