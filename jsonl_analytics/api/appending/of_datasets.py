"""Appends datasets. Their logs are read again, as only the text tells what is new in them."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import polars as pl

from jsonl_analytics.api.appending.steps import Workers, append_logs
from jsonl_analytics.api.provenance import PriceTable, Provenance, Reading, joint
from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.exports.growth.texts import Texts
from jsonl_analytics.sources.signatures import probe, sizes_by_opening
from jsonl_analytics.tables.tables import Tables


def append_again(
    datasets: Sequence[tuple[Tables, Provenance]], prices: PriceTable, target: Path
) -> pl.DataFrame:
    all_tables, origins = [tables for tables, _ in datasets], [origin for _, origin in datasets]
    reading = origins[0].reading
    if reading is None or any(origin.reading is not reading for origin in origins):
        raise UsageError("append=True takes datasets from one read(); append the others one at a time")
    if pipe := next((source for source in reading.inputs if source.is_pipe), None):
        raise UsageError(f"{pipe.name}: a pipe cannot be read again; hand it to ja.append()")
    for tables in all_tables:
        _require_same_logs(tables, reading)
    formats = [tables.format.name for tables in all_tables]
    with ExitStack() as while_reading:
        workers = Workers(all_tables[0].runner, while_reading)
        return append_logs(reading, joint(origins).options, prices, target, workers, formats).tables


def _require_same_logs(tables: Tables, reading: Reading) -> None:
    """Refuses a log that has changed since it was read. Growth is allowed."""
    shares = (share for part in tables.new_only().parts for share in part.shares)
    signatures = {share.file: share.addition.signature for share in shares if share.addition.signature}
    look = partial(probe, sizes=sizes_by_opening(signatures.values()))
    found = Texts(reading.inputs, tables.runner).each(look)
    for file, signature in signatures.items():
        if file not in found or signature.whole not in found[file].following:
            raise InputError(
                f"{file}: an append reads it again, and it has changed or gone since it was read"
            )
