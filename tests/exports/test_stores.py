"""Logs, exports and reports in a real S3 server give what they give on a disk."""

import gzip
import itertools
import json
import re
import shlex
import socket
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
import s3fs
from distributed import Client, LocalCluster
from s3_server import READERS_KEY, SECRET
from support import (
    EXTRACT,
    PRICES,
    ROOT,
    SAMPLES,
    chat,
    log,
    rows_of,
    stored,
    token,
    with_unpriced_calls,
    write,
)

import jsonl_analytics as ja
from jsonl_analytics.sources.stores import Address

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")
_numbers = itertools.count()


@pytest.fixture
def prefix(s3):
    s3fs.S3FileSystem.clear_instance_cache()  # A driver keeps the variables that it started with.
    return f"s3://acme/test-{next(_numbers)}"


def text_of(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def assert_same_rows(remote, local):
    for name in local.tables:
        ours, theirs = (
            side[name].drop("file", "asset", "result_file", "call_hash", "message", strict=False)
            for side in (remote, local)
        )
        assert ours.collect().equals(theirs.collect()), name


@pytest.mark.parametrize("logs", [EXTRACT, log("3gram.wc"), SAMPLES / "batch", SAMPLES / "lm-eval"], ids=str)
def test_an_object_or_a_prefix_reads_as_a_file_or_a_folder(s3, prefix, logs):
    s3.store.put(str(logs), f"{prefix}/{logs.name}", recursive=True)
    assert_same_rows(ja.read(f"{prefix}/{logs.name}"), ja.read(logs))


def test_a_listing_of_over_1000_objects_and_globs(s3, prefix):
    s3.store.pipe({f"{prefix}/day={n % 3}/{n}.jsonl": text_of([{"n": n}]) for n in range(1010)}, batch_size=8)
    s3.store.pipe({f"{prefix}/.hidden/a.jsonl": b"{}", f"{prefix}-other/a.jsonl": b"{}"})
    for path, expected in [
        (f"{prefix}/", range(1010)),
        (f"{prefix}/**/100?.jsonl", range(1000, 1010)),
        (f"{prefix}/day=[01]/[0-3].jsonl", [0, 1, 3]),
    ]:
        numbers = ja.read(path, schema={"properties": {"n": {"type": "integer"}}})["records"].collect()["n"]
        assert sorted(numbers) == list(expected)


@pytest.mark.filterwarnings("ignore:redacted")
def test_a_large_object_is_read_in_ranges_on_a_cluster_too(s3, prefix, tmp_path, chunk_size, monkeypatch):
    path = write(tmp_path / "run.jsonl", rows_of(log("3gram.wc")))
    s3.store.put(str(path), f"{prefix}/run.jsonl")
    chunk_size(200_000)
    sizes, fetch = [], s3fs.S3File._fetch_range

    def measured(file, start, end):
        sizes.append(end - start)
        return fetch(file, start, end)

    monkeypatch.setattr(s3fs.S3File, "_fetch_range", measured)
    monkeypatch.setattr("jsonl_analytics.sources.signatures.BLOCK_BYTES", 100_000)
    monkeypatch.setattr("jsonl_analytics.sources.streams.BLOCK_BYTES", 100_000)
    monkeypatch.setattr("jsonl_analytics.sources.stores._MOST_READ_AHEAD", 200_000)
    assert_same_rows(ja.read(f"{prefix}/run.jsonl"), ja.read(path))
    assert max(sizes) < 300_000 < path.stat().st_size / 2

    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=1, processes=True, **local) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        ja.read(f"{prefix}/run.jsonl", executor=client).write_parquet(f"{prefix}/out", redact=True)
        assert_same_rows(ja.read(f"{prefix}/out", executor=client), ja.read(path))


@with_unpriced_calls
def test_exports_and_reports_go_to_the_store(cli, s3, prefix, tmp_path):
    for target in (f"{prefix}/out", "out"):
        assert cli("export", EXTRACT, "-o", target, "--prices", PRICES).err.endswith(f"wrote {target}\n")
    assert_same_rows(ja.read(f"{prefix}/out"), ja.read("out"))
    assert "it is an export" in cli("report", prefix).err
    assert "already exists" in cli("export", EXTRACT, "-o", f"{prefix}/out").err
    assert (
        "would replace the input" in cli("export", f"{prefix}/out", "-o", f"{prefix}/out", "--overwrite").err
    )

    ja.read([token()]).write_csv(f"{prefix}/out", overwrite=True)
    assert not [
        path for path in s3.store.find(f"{prefix}/out") if not path.endswith((".csv", "manifest.json"))
    ]
    s3.store.pipe(f"{prefix}/out/mine.txt", b"notes")
    assert "mine.txt is not part" in cli("export", EXTRACT, "-o", f"{prefix}/out", "--overwrite").err

    path = write(tmp_path / "a.jsonl", [chat(), [1]])
    for words, name, start in [
        ("report LOG -o", "r.html", b"<!"),
        ("export LOG --to jsonl -o", "copy.jsonl.gz", b"\x1f\x8b"),
        ("export LOG --to finetune -o", "train.jsonl", b'{"messages"'),
        ("validate LOG --max-rejected 1 --rejects", "bad.jsonl", b"[1]"),
        ("sql 'SELECT * FROM requests' LOG -o", "q.parquet", b"PAR1"),
    ]:
        assert cli(*shlex.split(words.replace("LOG", str(path))), f"{prefix}/{name}").code == 0
        assert s3.store.cat(f"{prefix}/{name}").startswith(start)


def test_an_export_that_broke_off_is_never_taken_for_whole(s3, prefix, monkeypatch):
    logs, upload = ja.read([chat()]), Address.upload
    logs.write_parquet(prefix)
    count = len(s3.store.find(prefix))
    for room in (1, count // 2, count):
        calls = itertools.count()

        def upload_or_fail(address, file, room=room, calls=calls):
            if next(calls) >= room:
                raise ja.OutputError("the connection broke")
            upload(address, file)

        with monkeypatch.context() as patch, pytest.raises(ja.OutputError):
            patch.setattr(Address, "upload", upload_or_fail)
            logs.write_parquet(prefix, overwrite=room == 1)
        with pytest.raises(ja.InputError, match="unfinished"):
            ja.read(prefix)
    logs.write_parquet(prefix)
    assert ja.read(prefix).records == 1 and len(s3.store.find(prefix)) == count
    s3.store.pipe(f"{prefix}/requests/mistral-00000.parquet", b"PAR1")
    with pytest.raises(ja.InputError, match="corrupt or was changed"):
        ja.read(prefix)


def test_remote_logs_grow_a_local_export(s3, prefix, tmp_path):
    for count in (2, 5):
        s3.store.pipe(f"{prefix}/a.jsonl.gz", gzip.compress(text_of(map(chat, range(count)))))
        done = ja.append(prefix, folder="store")
    assert done.logs.select("outcome", "records").row(0) == ("grown", 3)
    assert set(stored(tmp_path / "store", "requests")["file"]) == {f"{prefix}/a.jsonl.gz"}
    assert SECRET not in (tmp_path / "store" / "manifest.json").read_text()


@pytest.mark.parametrize(
    ("words", "variables", "cause"),
    [
        ("report s3://no-bucket/logs", {}, "no such bucket"),
        ("export LOG -o s3://no-bucket/out", {}, "no such bucket"),
        ("report s3://acme/nothing", {}, "no such object or folder"),
        ("report s3://acme/nothing/*.jsonl", {}, "no object matches"),
        ("report s3://acme/logs", {"AWS_SECRET_ACCESS_KEY": f"{SECRET}3"}, "denied"),
        ("export LOG -o s3://acme/denied", {"AWS_ACCESS_KEY_ID": READERS_KEY}, "denied"),
        ("report s3://acme/logs", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "credentials"),
    ],
)
def test_faults_have_a_cause_and_no_credential(cli, prefix, tmp_path, monkeypatch, words, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    ending = cli(*words.replace("LOG", str(write(tmp_path / "a.jsonl", [chat()]))).split())
    assert ending.code == 2 and cause in ending.err and not re.search("hunter2|-key|Traceback", ending.err)


def test_a_connection_that_breaks(cli, prefix, monkeypatch):
    def hang_up():
        with suppress(OSError):
            while True:
                server.accept()[0].close()

    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=hang_up, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        ending = cli("report", prefix)
    assert ending.code == 2 and "the connection to the store failed" in ending.err


def test_a_store_that_fails_midway_ends_an_append(s3, prefix, tmp_path, monkeypatch):
    s3.store.pipe({f"{prefix}/{n}.jsonl": text_of([chat(n)]) for n in range(2)})
    fetch = s3fs.S3FileSystem._cat_file

    async def fetch_or_fail(store, path, **options):
        if path.endswith("1.jsonl"):
            raise ConnectionResetError
        return await fetch(store, path, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_cat_file", fetch_or_fail)
    s3fs.S3FileSystem.clear_instance_cache()
    with pytest.raises(ja.InputError, match=r"1\.jsonl: the connection"):
        ja.append(prefix, folder="store")
    assert not (tmp_path / "store").exists()


@with_unpriced_calls
def test_the_nightly_job_of_the_manual(cli, s3, prefix, tmp_path):
    script = re.search(
        r"```sh\n#!/bin/sh\n(.*?)```", (ROOT / "docs/guides/append.md").read_text("utf-8"), re.S
    )[1]
    commands = [
        shlex.split(line) for line in script.replace("\\\n", "").splitlines() if line.startswith("jsonl-")
    ]
    write(tmp_path / "prices.csv", []).write_text("model,input,output\nm,1,2\n")
    today = datetime.now(UTC)
    for night, days_ago in enumerate([(200, 1), (0, 0)]):
        calls = [
            chat(f"{night} {n} pat@example.org", str(today - timedelta(days)))
            for n, days in enumerate(days_ago)
        ]
        s3.store.pipe(f"s3://acme/extracts/{night}.jsonl", text_of(calls))
        assert [cli(*words[1:]).code for words in commands] == [0] * len(commands)
    said = ja.read("s3://acme/warehouse")["messages"].filter(role="user").collect()["content"]
    assert said.to_list() == [f"Hello {place} [EMAIL]" for place in ("0 1", "1 0", "1 1")]
    assert s3.store.exists("s3://acme/reports/usage.html")
