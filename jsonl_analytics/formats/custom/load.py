"""A chunk of any records as flat tables."""

from collections.abc import Collection

import polars as pl

from jsonl_analytics.formats.custom.gathering import Gathered, GatheredList, Misfit
from jsonl_analytics.formats.custom.layout import BLANKS, MAIN, Node
from jsonl_analytics.formats.custom.values import Miss, json_text, typed
from jsonl_analytics.frames import Frames
from jsonl_analytics.tables.declarations import INT, STRING
from jsonl_analytics.validation.breaches import Path
from jsonl_analytics.validation.issues import Fault, field_name
from jsonl_analytics.validation.ledger import Ledger

Warnings = list[tuple[int, Path, Miss]]
"""Each after the index of its record among the accepted ones."""


def load(ledger: Ledger, root: Node, wanted: Collection[str]) -> Frames:
    main = Gathered(wanted)
    records: list[int] = []
    lines: list[int] = []
    for batch in ledger.batches():
        records += batch.records
        lines += batch.lines
        main.add(root, batch.rows)
    places = pl.DataFrame({"record": records, "line": lines}, {"record": INT, "line": INT})

    columns, misfits = _typed_columns(main)
    warnings: Warnings = [(own.row, own.keys, own.miss) for own in misfits]
    frames, blanks = {}, [BLANKS.frame([]), _blanks(main, places.drop("line"))]
    for keys, gathered in main.lists.items():
        items = gathered.places()
        item_places = items.select(places["record"].gather(items["parent"]), "position")
        frames[gathered.table], of_items = _child_table(gathered, item_places)
        blanks.append(_blanks(gathered.items, item_places))
        for own in of_items:
            parent, position = items.row(own.row)
            warnings.append((parent, (*keys, position, *own.keys), own.miss))
            if not own.keys:
                # A whole item goes to its record's `extra`, under its position.
                misfits.append(own._replace(row=parent, keys=(*keys, str(position))))
    frames[MAIN] = places.hstack(columns + _extra(main, misfits))
    if main.wants_blanks:
        frames["blanks"] = pl.concat(blanks, how="diagonal").sort("record", "path", "position")

    for at, path, miss in warnings:
        if miss.code:
            message = f"{miss.cause}; the column is null, and extra has the value"
            ledger.note(records[at], lines[at], [Fault(miss.code, field_name(path), message)])
    return frames if main.wants_values else {MAIN: places}


def _child_table(gathered: GatheredList, places: pl.DataFrame) -> tuple[pl.DataFrame, list[Misfit]]:
    columns, misfits = _typed_columns(gathered.items)
    inside_items = [own for own in misfits if own.keys]
    return places.hstack(columns + _extra(gathered.items, inside_items)), misfits


def _typed_columns(table: Gathered) -> tuple[list[pl.Series], list[Misfit]]:
    columns, misfits = [], list(table.misfits)
    for keys, own in table.columns.items():
        own.pad_to(table.height)
        column, misses = typed(own.values, own.types - {type(None)}, own.node)
        columns.append(column)
        misfits += [Misfit(at, keys, own.values[at], miss) for at, miss in misses.items()]
        own.values.clear()  # In a wide table, the lists take as much memory as the columns.
    return columns, misfits


def _extra(table: Gathered, misfits: list[Misfit]) -> list[pl.Series]:
    """The column, unless it would be all null."""
    for own in misfits:
        table.put_in_extra(own.row, own.keys, own.value)
    if not table.extras:
        return []
    return [pl.Series("extra", [json_text(table.extras.get(at)) for at in range(table.height)], STRING)]


def _blanks(table: Gathered, places: pl.DataFrame) -> pl.DataFrame:
    found = pl.DataFrame(table.blanks, {"at": INT, "path": STRING, "value": STRING}, orient="row")
    return places[found["at"]].hstack(found.drop("at"))
