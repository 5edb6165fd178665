"""Spilling, byte ranges and worker processes."""

import gc
import os
import subprocess
import sys
import tempfile
import zipfile

import polars as pl
import pytest
from support import EXTRACT, log, rows_of, token, write

import jsonl_analytics as ja
from jsonl_analytics.reading import reader


@pytest.fixture
def spill_folder(tmp_path, monkeypatch, limit, chunk_size):
    chunk_size(100_000)
    limit(MEMORY_BUDGET=0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_tables_spill_and_the_folder_goes_with_the_last_frame(spill_folder):
    run = ja.read(log("3gram.wr"))
    joined = run["candidates"].filter("is_target").join(run["tokens"], on="record")
    assert len(list(spill_folder.rglob("*.arrow"))) > 10
    del run
    gc.collect()
    assert joined.select((pl.col("candidate") == pl.col("target")).sum()).collect().item() == len(
        rows_of(log("3gram.wr"))
    )
    assert joined.head(3).collect().height == 3
    del joined
    gc.collect()
    assert not list(spill_folder.iterdir())


def test_an_interrupted_read_cleans_up(spill_folder, monkeypatch):
    def interrupt(*_):
        assert list(spill_folder.iterdir())
        raise KeyboardInterrupt

    monkeypatch.setattr("jsonl_analytics.reading.assembly.assemble", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ja.read(log("3gram.wr"))
    assert not list(spill_folder.iterdir())


@pytest.mark.parametrize("change", ["grows", "shrinks"])
def test_a_file_may_grow_but_not_shrink_while_it_is_read(tmp_path, monkeypatch, chunk_size, change):
    chunk_size(500)
    path, plan = write(tmp_path / "log", map(token, range(50))), reader.plan_ranges

    def plan_and_change(*arguments, **named):
        planned = plan(*arguments, **named)
        write(path, map(token, range(80 if change == "grows" else 20)))
        return planned

    monkeypatch.setattr(reader, "plan_ranges", plan_and_change)
    if change == "grows":
        assert ja.read(path)["tokens"].collect()["token"].to_list() == list(range(50))
    else:
        with pytest.raises(ja.InputError, match="log: the file shrank"):
            ja.read(path)


@pytest.mark.parametrize("unpacked", [False, True])
def test_processes_and_threads_give_the_same(cli, monkeypatch, limit, tmp_path, chunk_size, unpacked):
    path = zipfile.ZipFile(EXTRACT).extract("extract/part-0.jsonl", tmp_path) if unpacked else EXTRACT
    expected = cli("report", path, "--json").json
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    chunk_size(200_000)
    limit(MIN_BYTES_FOR_PROCESSES=0)
    assert cli("report", path, "--json").json == expected
    assert not list(scratch.iterdir())
    assert ja.report(ja.read(path)).to_dict() == expected


def test_a_plain_script_gets_workers_that_do_not_run_it_again(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import psutil, jsonl_analytics as ja\n"
        "from jsonl_analytics import limits\n"
        "from jsonl_analytics.running import processes\n"
        "limits.MIN_BYTES_FOR_PROCESSES, processes.WORKERS = 0, 2\n"
        "print('started')\n"
        f"print(ja.read({str(EXTRACT)!r}).accepted, len(psutil.Process().children()))\n"
        "print(psutil.Process().cpu_times().children_user > 0)\n"
    )
    (tmp_path / "sitecustomize.py").write_text("print('Loaded', flush=True)")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert (done.stdout, done.stderr) == (f"Loaded\nstarted\n{ja.read(EXTRACT).accepted} 0\nTrue\n", "")
