"""The pass over the records that a schema is inferred from. It is a format, so any input can be read."""

from collections.abc import Collection

import msgspec
import polars as pl

from jsonl_analytics.formats.custom.format import Custom
from jsonl_analytics.formats.custom.inference.seen import Seen, add, seen_in
from jsonl_analytics.formats.custom.layout import MAIN
from jsonl_analytics.frames import Frames, eager
from jsonl_analytics.tables.declarations import INT, Table, text
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.ledger import Ledger


class Survey(Custom):
    def __init__(self) -> None:
        super().__init__()
        self.tables = {**self.tables, "_seen": Table("One row a chunk.", {"seen": text("As JSON.")})}

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        records: list[int] = []
        lines: list[int] = []
        seen = Seen()
        for batch in ledger.batches():
            records += batch.records
            lines += batch.lines
            add(seen, seen_in(batch.rows))
        return {
            MAIN: pl.DataFrame({"record": records, "line": lines}, {"record": INT, "line": INT}),
            "_seen": pl.DataFrame({"seen": [msgspec.json.encode(seen).decode()]}),
        }


def all_seen(surveyed: Tables) -> Seen:
    total = Seen()
    for texts in surveyed.stream(lambda part: eager(part["_seen"])["seen"]):
        for own in texts:
            add(total, msgspec.json.decode(own, type=Seen))
    return total
