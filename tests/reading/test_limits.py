"""With the limits lowered, no command holds more than a part of its input at a time.

Each record has a long text with a mark of its own. The tests count the marks in the frames that are alive,
and the bytes of Python's own objects, so no result depends on the machine.
"""

import gzip
import random
import threading
import tracemalloc
import weakref
from collections import Counter

import polars as pl
import pytest
from support import chat, token, write

import jsonl_analytics as ja

RECORDS, TEXT_BYTES = 200, 90_000
TEXTS = [f"<{number}>".ljust(TEXT_BYTES, "x") for number in range(RECORDS)]


def shuffled(items):
    return random.Random(1).sample(items, len(items))


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    calls = [chat(number, answer={"role": "assistant", "content": text}) for number, text in enumerate(TEXTS)]
    records = [{"id": text, "score": number % 7} for number, text in enumerate(TEXTS)]
    write(folder / "tokens", (token(number) | {"note": text} for number, text in enumerate(TEXTS)))
    write(folder / "records", records)
    write(folder / "shuffled", shuffled(records))
    (folder / "calls.gz").write_bytes(gzip.compress(write(folder / "calls", calls).read_bytes(), 0))
    (job := folder / "job").mkdir()
    results = [{"custom_id": str(n), "response": {"body": call["response"]}} for n, call in enumerate(calls)]
    write(
        job / "input.jsonl", ({"custom_id": str(n), "body": call["request"]} for n, call in enumerate(calls))
    )
    write(job / "output.jsonl", shuffled(results))
    return folder


class MarksInFrames:
    """Counts the distinct marks in all the frames that are alive."""

    def __init__(self):
        self.most = 0
        self._alive, self._lock, self._thread = Counter(), threading.RLock(), threading.local()

    def watch(self, frame):
        if frame.estimated_size() < TEXT_BYTES or getattr(self._thread, "is_counting", False):
            return frame
        self._thread.is_counting = True  # Counting makes frames too.
        columns = [column.str.extract(r"<(\d+)>") for column in frame if column.dtype == pl.String]
        marks = Counter({mark for column in columns for mark in column if mark})
        self._thread.is_counting = False
        with self._lock:
            self._alive += marks
            self.most = max(self.most, len(self._alive))
        weakref.finalize(frame, self._release, marks)
        return frame

    def _release(self, marks):
        with self._lock:
            self._alive -= marks


@pytest.fixture
def marks(monkeypatch, limit):
    limit(CHUNK_BYTES=450_000, MEMORY_BUDGET=0, MAX_THREADS=2, BUCKET_ROWS=10, ARRIVING_BYTES=450_000)
    limit(MAX_PROFILED_ROWS=20)
    watcher, wrap, construct = MarksInFrames(), pl.DataFrame._from_pydf, pl.DataFrame.__init__

    def construct_and_watch(frame, *arguments, **named):
        construct(frame, *arguments, **named)
        watcher.watch(frame)

    monkeypatch.setattr(pl.DataFrame, "_from_pydf", staticmethod(lambda inner: watcher.watch(wrap(inner))))
    monkeypatch.setattr(pl.DataFrame, "__init__", construct_and_watch)
    return watcher


COMMANDS = [
    "validate calls.gz",
    "report tokens --where token>3",
    "report records --schema infer",
    "export calls -o {out}",
    "export calls -o {out} --to csv",
    "export tokens -o {out}.jsonl --to jsonl",
    "export job -o {out} --append",
    "compare records shuffled --schema infer --on id",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_holds_less_than_half_the_texts(cli, logs, marks, monkeypatch, tmp_path, command):
    monkeypatch.chdir(logs)
    result = cli(*command.format(out=tmp_path / "out").split())
    assert result.code == 0, result.err
    assert marks.most < RECORDS / 2


def test_an_export_is_not_loaded_whole_to_append_to_it(logs, marks, tmp_path):
    ja.append(logs / "calls", folder=tmp_path / "out")
    assert ja.append(write(tmp_path / "more", [chat(RECORDS)]), folder=tmp_path / "out").changed
    assert 0 < marks.most < RECORDS / 2


def test_the_count_notices_tables_that_do_not_spill(logs, marks, limit):
    limit(MEMORY_BUDGET=1 << 40)
    ja.read(logs / "calls")
    assert marks.most == RECORDS


@pytest.mark.parametrize("name", ["calls", "calls.gz"])
def test_the_text_of_a_log_is_never_in_memory_whole(logs, limit, name):
    limit(CHUNK_BYTES=450_000, MEMORY_BUDGET=0, MAX_THREADS=2)
    tracemalloc.start()
    try:
        assert ja.read(logs / name).accepted == RECORDS
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < RECORDS * TEXT_BYTES * 2 / 3
