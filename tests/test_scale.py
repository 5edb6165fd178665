"""Spilling, worker processes and a real Dask cluster."""

import gc
import json
import socket
import sys
import tempfile
import time
import zipfile

import polars as pl
import psutil
import pytest
from distributed import Client, LocalCluster
from support import EXTRACT, assert_same_tables, log, rows_of, token, write

import jsonl_analytics as ja
from jsonl_analytics.engine import cluster, plans, processes, runners, storage


@pytest.fixture
def spill_folder(tmp_path, monkeypatch, chunk_size):
    chunk_size(100_000)
    monkeypatch.setattr(storage, "MEMORY_BUDGET", 0)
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

    monkeypatch.setattr("jsonl_analytics.engine.assembly.assemble", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ja.read(log("3gram.wr"))
    assert not list(spill_folder.iterdir())


@pytest.mark.parametrize("change", ["grows", "shrinks"])
def test_a_file_may_grow_but_not_shrink_while_it_is_read(tmp_path, monkeypatch, chunk_size, change):
    chunk_size(500)
    path, plan = write(tmp_path / "log", map(token, range(50))), plans.plan

    def plan_and_change(*arguments, **named):
        planned = plan(*arguments, **named)
        write(path, map(token, range(80 if change == "grows" else 20)))
        return planned

    monkeypatch.setattr(plans, "plan", plan_and_change)
    if change == "grows":
        assert ja.read(path)["tokens"].collect()["token"].to_list() == list(range(50))
    else:
        with pytest.raises(ja.InputError, match="log: the file shrank"):
            ja.read(path)


@pytest.mark.parametrize("unpacked", [False, True])
def test_processes_and_threads_give_the_same(cli, monkeypatch, tmp_path, chunk_size, unpacked):
    path = zipfile.ZipFile(EXTRACT).extract("extract/part-0.jsonl", tmp_path) if unpacked else EXTRACT
    expected = cli("report", path, "--json").json
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    chunk_size(200_000)
    monkeypatch.setattr(processes, "MIN_BYTES", 0)
    assert cli("report", path, "--json").json == expected
    assert not list(scratch.iterdir())
    monkeypatch.setattr(runners, "WORKERS", 1)
    assert ja.report(ja.read(path)).to_dict() == expected


@pytest.fixture(scope="module")
def client():
    # Left to itself, Dask finds its address by pointing a socket at a public one.
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    workers = LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **local)
    with workers, Client(workers, set_as_default=False) as connected:
        yield connected


@pytest.fixture
def damaged(tmp_path, chunk_size):
    chunk_size(60_000)
    lines = [
        json.dumps(row, indent=1 if at % 50 == 0 else None) for at, row in enumerate(rows_of(log("3gram.wr")))
    ]
    for at in range(7, len(lines), 301):
        lines[at] = lines[at][:40]
    (path := tmp_path / "damaged.jsonl").write_text("\n".join(lines + lines[:3]))
    return path


def test_a_cluster_gives_the_local_results(cli, client, damaged, tmp_path):
    for path in (damaged, EXTRACT):
        local, remote = ja.read(path), ja.read(path, executor=client)
        assert ja.report(remote).to_dict() == ja.report(local).to_dict()
        remote.write_parquet(tmp_path / path.stem)
        assert_same_tables(ja.read(tmp_path / path.stem), local)
    assert_same_tables(ja.read(tmp_path / "extract", executor=client), local)
    for words in (("compare", log("2gram.we"), log("3gram.we")), ("validate", damaged)):
        assert cli(*words, "--json", "--cluster", client.scheduler.address).json == cli(*words, "--json").json


def test_a_worker_may_die_midway(client, damaged, monkeypatch):
    results, killed = cluster._results, []

    def kill_one_after_the_first_result(futures):
        for result in results(futures):
            if not killed:
                holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
                killed.append(client.run(lambda: psutil.Process().pid, workers=[holder])[holder])
                psutil.Process(killed[0]).kill()
                time.sleep(0.2)
            yield result

    monkeypatch.setattr(cluster, "_results", kill_one_after_the_first_result)
    local, remote = ja.read(damaged), ja.read(damaged, executor=client)
    assert killed and remote.issues.equals(local.issues)
    assert ja.report(remote).to_dict() == ja.report(local).to_dict()


def test_cluster_errors_are_clear(cli, monkeypatch):
    monkeypatch.setattr(cluster, "TIMEOUT_SECONDS", 1)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        words = ("report", EXTRACT, "--cluster", f"tcp://127.0.0.1:{unanswered.getsockname()[1]}")
        result = cli(*words)
        assert result.code == 2 and "cannot reach" in result.err
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "[cluster]" in cli(*words).err
