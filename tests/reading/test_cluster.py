"""A real Dask cluster gives the local results."""

import json
import socket
import sys
import time

import polars as pl
import psutil
import pytest
from distributed import CancelledError, Client, LocalCluster
from support import EXTRACT, SAMPLES, assert_same_tables, log, rows_of, token, write

import jsonl_analytics as ja
from jsonl_analytics.running import cluster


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
    chunk_size(150_000)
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


def test_questions_on_a_cluster(client, damaged, tmp_path):
    facts = pl.DataFrame({"user": ["carroll-alice"], "year": [1865]})
    local, remote = (
        ja.read(damaged, executor=own, join=facts, where="year > 0 OR token < 3") for own in (None, client)
    )
    assert ja.report(remote, by="year").to_dict() == ja.report(local, by="year").to_dict()
    query = "SELECT year, COUNT(*) FROM tokens JOIN candidates USING (record) GROUP BY 1 ORDER BY 1"
    assert remote.sql(query).equals(local.sql(query))
    local.write_jsonl(tmp_path / "local", keep="message")
    remote.write_jsonl(tmp_path / "remote", keep="message")
    assert (tmp_path / "remote").read_bytes() == (tmp_path / "local").read_bytes()


def test_a_batch_job_and_an_inferred_schema_on_a_cluster(client, chunk_size):
    chunk_size(4000)
    assert_same_tables(ja.read(SAMPLES / "batch", executor=client), ja.read(SAMPLES / "batch"))
    chunk_size(30_000)
    local, remote = (
        ja.read(SAMPLES / "custom" / "small.jsonl", schema="infer", executor=own) for own in (None, client)
    )
    assert ja.report(remote, by="task").to_dict() == ja.report(local, by="task").to_dict()
    assert ja.custom.compare(remote, remote, "id").equals(ja.custom.compare(local, local, "id"))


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


def test_cluster_errors_are_clear(cli, monkeypatch, limit):
    limit(CLUSTER_TIMEOUT_SECONDS=1)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        words = ("report", EXTRACT, "--cluster", f"tcp://127.0.0.1:{unanswered.getsockname()[1]}")
        result = cli(*words)
        assert result.code == 2 and "cannot reach" in result.err
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "[cluster]" in cli(*words).err


def test_small_files_and_an_executor_of_the_client(client, tmp_path):
    for number in range(5):
        write(tmp_path / f"{number}.jsonl", [token(number), token(0, logp="x")])
    remote = ja.read(tmp_path, merge=True, executor=client.get_executor())
    assert_same_tables(remote, ja.read(tmp_path, merge=True))
    # Dask has no public way from an executor to its client. This fails once the private one changes.
    assert client.get_executor()._client is client


def test_a_worker_with_another_polars_is_refused(client):
    run = ja.read(log("3gram.we"), executor=client)
    worker, version = next(iter(client.nthreads())), pl.__version__
    client.run(lambda: setattr(pl, "__version__", "1.0.0"), workers=[worker])
    try:
        with pytest.raises(ja.Error, match=r"a worker has Polars 1\.0\.0"):
            ja.read(log("3gram.we"), executor=client)
        client.run(lambda: setattr(pl, "__version__", "1.0.0"))
        with pytest.raises(ja.Error, match=r"a worker has Polars 1\.0\.0"):
            ja.report(run)
    finally:
        client.run(lambda: setattr(pl, "__version__", version))


def test_a_lost_task_is_the_cancellation_that_we_catch(client):
    future = client.submit(time.sleep, 0.1, pure=False)
    future.cancel()
    with pytest.raises(CancelledError):
        future.result()


def test_a_leaderboard_on_a_cluster(client, chunk_size):
    def board(**options):
        baseline = ja.read(SAMPLES / "checkpoints" / "step-200.jsonl.gz", **options)
        return ja.lmchallenge.leaderboard(baseline, ja.read(SAMPLES / "checkpoints", **options)).to_dicts()

    def split(**options):
        results = ja.read(
            SAMPLES / "custom" / "large.jsonl", SAMPLES / "custom" / "small.jsonl", schema="infer", **options
        )
        return ja.custom.leaderboard(results, on="id", runs="model=small").to_dicts()

    chunk_size(20_000)
    for ranked in (board, split):
        assert ranked(executor=client) == [pytest.approx(row) for row in ranked()]
