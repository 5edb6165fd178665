"""Nothing hangs, blows up or ends in a traceback."""

import gzip
import json
import os
import signal
import subprocess
import sys

import pytest
from support import COMMAND, GOLD, chat, log, token, write

import jsonl_analytics as ja

LINE = json.dumps(token()).encode()


@pytest.mark.parametrize("text", [(":" + " " * 16 + "\n") * 200 + "data: x", "data: {\n" * 30_000])
def test_text_that_is_almost_a_stream(tmp_path, text):
    logs = ja.read(write(tmp_path / "log", [chat() | {"response": text}]))
    assert logs["requests"].collect()["streamed"].to_list() == [False]


@pytest.mark.parametrize(
    ("line", "accepted"),
    [
        (b"1" + b" " * 900_000 + b"x", 1),
        (LINE[:-1] + b" " * 900_000 + b"}", 2),
        (LINE[:-1] + b', "x": [' + b"[], " * 200_000 + b"1]}", 2),
        (json.dumps(token() | {f"k{n}": "" for n in range(30_000)}).encode(), 2),
    ],
    ids=range(4),
)
def test_lines_that_would_make_a_pattern_backtrack(tmp_path, line, accepted):
    (path := tmp_path / "log").write_bytes(line + b"\n" + LINE)
    assert ja.read(path).accepted == accepted


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
@pytest.mark.parametrize("blank", [b"\n", b"\r\n", b"\r", b" \t\n"])
def test_millions_of_blank_lines_keep_the_line_numbers(tmp_path, chunk_size, packed, blank):
    chunk_size(300_000)
    gap, cut = blank * 1_200_000, LINE[:30] + blank
    (path := tmp_path / "log").write_bytes(packed(gap + LINE + gap + cut + gap + LINE + gap))
    run = ja.read(path)
    assert run["tokens"].collect()["line"].to_list() == [1_200_001, 3_600_002]
    assert run["rejects"].collect().select("line", "raw_text").rows() == [(2_400_001, cut.decode())]


def test_a_log_that_was_truncated_under_its_writer_still_reads(tmp_path):
    (path := tmp_path / "log").write_bytes(b"\0" * 100 + LINE + b"\n" + LINE)
    assert (ja.read(path).accepted, ja.read(path).rejected) == (1, 1)


SLOW_SELECT = """
import regex
from jsonl_analytics.cli.main import main
from jsonl_analytics import limits

class Announced:
    def __init__(self, pattern):
        self.pattern = pattern
    def search(self, text):
        print("matching", flush=True)
        return self.pattern.search(text)

compile, limits.MEMORY_BUDGET = regex.compile, 0
regex.compile = lambda text: Announced(compile(text))
main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_a_slow_pattern_and_leaves_no_files(tmp_path, number):
    path = write(tmp_path / "log", [token(n, "a" * 60 + "!") for n in range(500)])
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", SLOW_SELECT, "report", path, "--select", r"^(a|aa)+\1$"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == b"matching\n" and list(scratch.iterdir())
            process.send_signal(number)
            assert process.wait(60) == 128 + number
        finally:
            process.kill()
        assert (process.stderr.read().strip(), list(scratch.iterdir())) == (b"", [])


def test_a_closed_dataset_says_so_and_its_report_still_saves(tmp_path, limit):
    limit(MEMORY_BUDGET=0)
    with ja.read(log("3gram.we")) as run:
        report = ja.report(run.select("a"))
    report.save(tmp_path / "report.html")
    assert "Example messages" in (tmp_path / "report.html").read_text("utf-8")
    for use in (lambda: run["tokens"], lambda: ja.report(run), lambda: run.write_parquet(tmp_path / "out")):
        with pytest.raises(ja.UsageError, match="closed"):
            use()


@pytest.mark.parametrize(("redirect", "path", "code"), [(">&- <&-", GOLD, 0), ("2>&-", "absent", 2)])
def test_a_closed_stream_ends_quietly(redirect, path, code):
    done = subprocess.run(
        ["sh", "-c", f'"$@" {redirect}', "sh", *COMMAND, "validate", path], capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (code, b"", b"")


def test_a_standard_error_that_nobody_reads_does_not_stop_the_work():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "validate", GOLD, "--json"], stdout=subprocess.PIPE, stderr=writer)
    os.close(writer)
    assert (done.returncode, json.loads(done.stdout)["passed"]) == (0, True)


FORKED = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
import polars
import jsonl_analytics as ja

def count(_):
    try:
        return ja.read(sys.argv[1]).accepted
    except ja.UsageError as error:
        return error

def pool():
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))

print(pool().submit(count, 0).result())
print(count(0))
print(pool().submit(count, 0).result())
try:
    ja.read(sys.argv[1], executor=pool())
except ja.UsageError as error:
    print(error)
"""


def test_a_forked_child_works_or_refuses():
    out = subprocess.run(
        [sys.executable, "-c", FORKED, GOLD], capture_output=True, text=True, timeout=90
    ).stdout
    before_threads, in_parent, *after_threads = out.splitlines()
    assert before_threads == in_parent == "32"
    assert ["spawn" in line for line in after_threads] == [True, True]
