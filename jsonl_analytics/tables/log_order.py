"""Puts each log's records together again, where several logs have grown by turns in an export."""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import groupby

import polars as pl

from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables


def in_log_order(tables: Tables) -> Tables:
    """For a pass over the first table that depends on which rows are neighbours."""
    logs = [share.addition.log for part in tables.parts for share in part.shares]
    turns = Counter(log for log, _ in groupby(logs))
    if all(count == 1 for count in turns.values()):
        return tables
    places = {log: at for at, log in enumerate(turns)}
    pieces = [
        (places[share.addition.log], part.with_view(tables.format.main, partial(_some, first, share.records)))
        for part in tables.parts
        for first, share in part.numbered_shares()
    ]
    return replace(tables, parts=[part for _, part in sorted(pieces, key=lambda piece: piece[0])])


def _some(first_record: int, count: int, part: Part) -> pl.LazyFrame:
    return part[part.format.main].filter(pl.col("record").is_between(first_record, first_record + count - 1))
