"""Writes the rejected lines, byte for byte."""

import base64
from collections.abc import Sequence
from pathlib import Path

from jsonl_analytics.exports import staging
from jsonl_analytics.frames import eager
from jsonl_analytics.tables.tables import Tables


def raw_bytes(text: str, exact: str | None) -> bytes:
    """From a row's `raw_text` and `raw_base64`."""
    return base64.b64decode(exact) if exact else text.encode()


def write_rejects(all_tables: Sequence[Tables], inputs: Sequence[Path], file: Path) -> None:
    last = b"\n"
    with staging.new_file(file, inputs) as out:
        for tables in all_tables:
            for frame in tables.stream(lambda part: eager(part["rejects"].select("raw_text", "raw_base64"))):
                for text, exact in frame.iter_rows():
                    # Only a file's last line can lack its end, and it must not run into the next file's.
                    out.write(b"" if last.endswith((b"\n", b"\r")) else b"\n")
                    raw = raw_bytes(text, exact)
                    out.write(raw)
                    last = raw or b"\n"
