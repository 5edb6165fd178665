"""Large inputs, made from the project's samples."""

import gzip
import json
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

SAMPLES = Path(__file__).parent.parent / "data" / "samples"
KINDS = ("we", "wc", "wr", "mistral")


def _sample(kind: str, model: str) -> bytes:
    if kind != "mistral":
        return gzip.decompress((SAMPLES / "lmchallenge" / f"{model}.{kind}.jsonl.gz").read_bytes())
    with zipfile.ZipFile(SAMPLES / "mistral" / "extract.zip") as archive:
        return archive.read("extract/part-0.jsonl")


def _copies(kind: str, sample: bytes) -> Iterator[bytes]:
    """Each with fresh user names, or fresh dates."""
    start, ticks = datetime(2026, 3, 1, tzinfo=UTC), count()
    pieces = re.split(rb'(?<="request_date": ")[^"]+', sample)
    for copy in count():
        if kind == "mistral":
            dates = ((start + timedelta(seconds=next(ticks))).isoformat().encode() for _ in pieces)
            yield b"".join(piece + date for piece, date in zip(pieces[:-1], dates, strict=False)) + pieces[-1]
        else:
            yield sample.replace(b'"user": "', b'"user": "%05d-' % copy)


def scaled(folder: Path, kind: str, megabytes: float, change: Callable[[bytes], bytes] | None = None) -> Path:
    path = folder / f"{kind}-{megabytes:g}{f'-{change.__name__}' if change else ''}.jsonl"
    if not path.exists():
        sample = _sample(kind, "3gram")
        copies = _copies(kind, change(sample) if change else sample)
        with path.open("wb") as file:
            for _ in range(max(round(megabytes * 1e6 / len(sample)), 1)):
                file.write(next(copies))
    return path


def gzipped(path: Path) -> Path:
    target = path.with_name(path.name + ".gz")
    with path.open("rb") as source, gzip.open(target, "wb", compresslevel=3) as out:
        shutil.copyfileobj(source, out, 1 << 20)
    return target


def bad_rows(sample: bytes) -> bytes:
    """One in a hundred: cut lines and wrong types by turns."""
    lines = sample.splitlines()
    for turn, at in enumerate(range(50, len(lines), 100)):
        wrong = json.dumps(json.loads(lines[at]) | {"token": "x", "model": 1}, sort_keys=True).encode()
        lines[at] = wrong if turn % 2 else lines[at][:60]
    return b"\n".join(lines) + b"\n"


def respelt(sample: bytes) -> bytes:
    """The keys reversed, and no space after a comma."""
    rows = (dict(reversed(json.loads(line).items())) for line in sample.splitlines())
    return "".join(json.dumps(row, separators=(",", ": ")) + "\n" for row in rows).encode()
