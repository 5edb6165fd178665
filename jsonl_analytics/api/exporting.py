"""Exports and rejected lines, for one dataset or for the several that a mixed folder gives."""

import base64
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from jsonl_analytics.api.provenance import PathLike, Provenance
from jsonl_analytics.exports import staging, write
from jsonl_analytics.frames import eager
from jsonl_analytics.tables.declarations import INT, STRING
from jsonl_analytics.tables.quality import require_records
from jsonl_analytics.tables.tables import Tables


def write_export(
    all_tables: Sequence[Tables],
    provenance: Provenance,
    folder: PathLike,
    storage: str,
    overwrite: bool,
    has_text: bool,
) -> pl.DataFrame:
    require_records(*all_tables)
    plan = write.Export(Path(folder), storage, overwrite, has_text, provenance.settings, provenance.skipped)
    written = write.write(all_tables, plan, provenance.paths)
    rows = [(name, entry.rows) for name, entry in written.tables.items()]
    return pl.DataFrame(rows, schema={"table": STRING, "rows": INT}, orient="row")


def write_rejects(all_tables: Sequence[Tables], inputs: Sequence[Path], file: PathLike) -> None:
    last = b"\n"
    with staging.new_file(Path(file), inputs) as out:
        for tables in all_tables:
            for frame in tables.stream(lambda part: eager(part["rejects"].select("raw_text", "raw_base64"))):
                for text, exact in frame.iter_rows():
                    # Only a file's last line can lack its end, and it must not run into the next file's.
                    out.write(b"" if last.endswith((b"\n", b"\r")) else b"\n")
                    raw = base64.b64decode(exact) if exact else text.encode()
                    out.write(raw)
                    last = raw or b"\n"
