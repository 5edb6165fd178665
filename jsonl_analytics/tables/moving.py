"""Moves rows to the parts of other records, and builds those parts anew, a bounded piece at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import polars as pl

from jsonl_analytics.frames import Frames, detached, eager
from jsonl_analytics.tables.declarations import INT
from jsonl_analytics.tables.ingest import count_codes, trimmed
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.running.runners import Task
from jsonl_analytics.tables.running.storage import Held
from jsonl_analytics.tables.tables import Tables, task_on

ARRIVING_BYTES = 6 << 20

Build = Callable[[Part, pl.DataFrame, pl.DataFrame], Frames]
"""Gets a part, the rows that stay in it and those that arrive. Gives the tables that take their place."""


def rebuilt(tables: Tables, table: str, moves: pl.DataFrame, build: Build) -> Tables:
    """`moves` has each moving `record` in order, with its `destination` record and its `size` in bytes.

    No part may be shared by several files. One that much arrives in is cut into pieces.
    """
    starts = _starts_of_pieces(tables, moves)
    arriving: dict[int, list[Any]] = defaultdict(list)
    with tables.runner.scratch() as scratch:
        senders = (
            task_on(parts, partial(_outgoing_rows, table, _within(moves, parts), starts))
            for parts in tables.groups()
        )
        for pieces, handles in scratch.keep(senders):
            for start, handle in zip(pieces, handles, strict=True):
                arriving[start].append(handle)

        def builders() -> Iterator[Task[Any]]:
            for part in (part for part in tables.parts if table in part.heights):
                end = part.first_record + part.records
                own_starts = starts.filter(starts.is_between(part.first_record, end, closed="left"))
                for span in pairwise([*own_starts, end]):
                    leaving = _within(moves, [part])["record"]
                    function = partial(_build_piece, replace(part, frames=None), span, table, leaving, build)
                    yield Task(function, [part.frames, *arriving.pop(span[0], ())])

        new = [replace(piece, frames=handle) for piece, (handle,) in tables.runner.keep(builders())]
    untouched = [part for part in tables.parts if table not in part.heights]
    return replace(tables, parts=sorted(untouched + new, key=lambda part: (part.first_record, part.records)))


def _within(moves: pl.DataFrame, parts: list[Part]) -> pl.DataFrame:
    first = moves["record"].search_sorted(parts[0].first_record)
    end = moves["record"].search_sorted(parts[-1].first_record + parts[-1].records)
    return moves.slice(first, end - first).select("record", "destination").cast(INT)


def _starts_of_pieces(tables: Tables, moves: pl.DataFrame) -> pl.Series:
    ordered = moves.select("destination", "size").sort("destination")
    arrived = ordered["size"].cast(INT).cum_sum()
    marks = pl.Series(range(ARRIVING_BYTES, arrived[-1] if moves.height else 0, ARRIVING_BYTES), dtype=INT)
    cuts = ordered["destination"].gather(arrived.search_sorted(marks))
    return (
        pl.concat([pl.Series([part.first_record for part in tables.parts]), cuts.cast(INT)]).unique().sort()
    )


def _outgoing_rows(
    table: str, moves: pl.DataFrame, starts: pl.Series, parts: list[Part]
) -> tuple[list[int], list[Mapping[str, Held]]]:
    if not moves.height:
        return [], []
    rows = eager(pl.concat(part[table] for part in parts).join(moves.lazy(), on="record"))
    placed = rows.with_columns(
        _start=starts.gather(starts.search_sorted(rows["destination"], side="right") - 1)
    )
    found = placed.partition_by("_start", as_dict=True, include_key=False)
    return [start for (start,) in found], [{"rows": detached(frame)} for frame in found.values()]


def _build_piece(
    bare: Part, span: tuple[int, int], table: str, leaving: pl.Series, build: Build, fetched: list[Any]
) -> tuple[Part, list[Mapping[str, Held]]]:
    part, (first, end) = replace(bare, frames=fetched[0]), span
    is_here = pl.col("record").is_between(first, end, closed="left").fill_null(first == part.first_record)
    frames = {name: eager(part[name].filter(is_here)) for name in part.heights}
    own_rows = frames.pop(table)
    arrived = [eager(own["rows"].lazy()) for own in fetched[1:]]
    staying = own_rows.filter(~pl.col("record").is_in(leaving.implode()))
    for name, built in build(part, staying, pl.concat(arrived) if arrived else own_rows.clear()).items():
        frames[name] = _in_place_of(own_rows, built, frames[name]) if name in frames else built

    frames = {name: detached(frame) for name, frame in trimmed(frames, part.format).items()}
    errors = eager(part["issues"].filter(is_here, severity="error"))["record"]
    share = part.shares[0]._replace(records=end - first, rejected=errors.drop_nulls().n_unique())
    piece = replace(
        bare,
        heights={name: frame.height for name, frame in frames.items()},
        shares=(share,),
        issue_counts=count_codes(frames.get("issues", pl.DataFrame())),
        first_record=first,
        record_shift=0,
        line_shift=0,
        views=(),
        revised=frozenset(part.format.public_tables),
    )
    return piece, [frames]


def _in_place_of(rows: pl.DataFrame, built: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """In a part from an export, only some records are built anew."""
    others = stored.join(rows.select("record"), on="record", how="anti", maintain_order="left")
    return pl.concat([others, built], how="diagonal_relaxed").sort("record", maintain_order=True)
