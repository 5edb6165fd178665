"""Brings each result to its input line, and lists what is wrong with the ids."""

from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from jsonl_analytics.formats.batch import matching, reopening, requests
from jsonl_analytics.formats.batch.matching import NUMBER, Lines
from jsonl_analytics.formats.batch.stored import StoredRequests
from jsonl_analytics.frames import Frames, eager, repeated_values
from jsonl_analytics.tables.declarations import INT
from jsonl_analytics.tables.moving import rebuilt
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.issues import SCHEMA
from jsonl_analytics.wording import counted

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
                inputs[part.shares[0].file].append(own.select("record", "key"))
            else:
                results[part.shares[0].file].append(own)
    return _whole(inputs), _whole(results)


def _whole(pieces: dict[str, list[pl.DataFrame]]) -> Lines:
    return {file: pl.concat(own, rechunk=False) for file, own in pieces.items()}


def _clashes(rows: pl.DataFrame) -> pl.DataFrame:
    """The lines of one input file whose id an earlier one has."""
    sharing = rows.filter(pl.col("key").is_in(repeated_values(rows["key"]).implode()))
    return sharing.filter(~pl.col("key").is_first_distinct()).select("record")


def _claims(inputs: Lines, results: Lines) -> pl.DataFrame:
    inputs_by_folder, found = matching.by_folder(inputs), [_NO_CLAIMS]
    for folder, own in matching.by_folder(results).items():
        if folder in inputs_by_folder:
            found += matching.claims(inputs_by_folder[folder], own)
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
    tables = tables.with_fact("id_issues", _issues(tables, pl.concat(faulty).cast({"record": INT})))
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
    return rebuilt(reopening.reopened(tables, moves["destination"]), "_halves", moves, _tables_of)


def _tables_of(part: Part, staying: pl.DataFrame, arriving: pl.DataFrame) -> Frames:
    return requests.tables_of(staying, arriving, part.format.tables.keys() - part.unwanted)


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
    return pl.concat([tables.facts["id_issues"], of_bodies.select(SCHEMA.names())]).with_columns(earlier=None)
