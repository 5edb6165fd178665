import json
import shutil
import subprocess
import sys

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from support import (
    COMMAND,
    DATA,
    EXTRACT,
    GOLD,
    SAMPLES,
    assert_same_tables,
    chat,
    contents,
    log,
    rows_of,
    unavailable,
    with_unpriced_calls,
    write,
)

import jsonl_analytics as ja
from jsonl_analytics.exports import staging

BUILT_IN = [SAMPLES / name for name in ("lean", "lmchallenge", "mistral")]
FORMATS = ["lmchallenge", "lean", "lean-verdicts", "mistral"]


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    """Made in two steps."""
    folder = tmp_path_factory.mktemp("export") / "warehouse"
    ja.export(*ja.read_all(BUILT_IN[0], *sorted(BUILT_IN[1].iterdir())[:3]), folder=folder)
    subprocess.run([*COMMAND, "export", *BUILT_IN, "-o", folder, "--append"], check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("format", FORMATS)
def test_round_trip(warehouse, format):
    direct, stored = ja.read(BUILT_IN, format=format), ja.read(warehouse, format=format)
    assert_same_tables(direct, stored)
    assert ja.report(stored).to_dict()["datasets"] == ja.report(direct).to_dict()["datasets"]


def test_round_trip_of_many_parts_and_a_later_selection(tmp_path, chunk_size):
    chunk_size(100_000)
    direct = ja.read(log("3gram.wr"), select="$alpha")
    direct.write_parquet(tmp_path / "out")
    assert_same_tables(ja.read(tmp_path / "out", select="e"), direct.select("e"))


def test_rules_that_span_rows_hold_across_exports(tmp_path):
    for name, numbers in {"a": [0, 1, 1], "b": [1, 2]}.items():
        ja.read(write(tmp_path / f"{name}.jsonl", map(chat, numbers))).write_parquet(tmp_path / name)
    assert_same_tables(
        ja.read(tmp_path / "a", tmp_path / "b"), ja.read(tmp_path / "a.jsonl", tmp_path / "b.jsonl")
    )


@pytest.mark.parametrize("format", FORMATS)
def test_a_version_1_export_still_opens(format):
    stored = ja.read(DATA / "export-v1", format=format)
    manifest = json.loads((DATA / "export-v1" / "manifest.json").read_text("utf-8"))
    for name in set(stored.tables) - {"issues", "rejects"}:
        written = pl.read_parquet(DATA / "export-v1" / name / "*.parquet")
        assert written.height == manifest["tables"][name]["rows"] > 0
        assert stored[name].select(written.columns).collect().equals(written)
    assert sum(dataset["accepted"] for dataset in ja.report(stored).to_dict()["datasets"]) == stored.accepted


@with_unpriced_calls
def test_a_version_2_export_still_opens():
    stored = {dataset.format: dataset for dataset in ja.read_all(DATA / "export-v2")}
    assert list(ja.lmchallenge.metrics(stored["lmchallenge"])["run"]) == [
        "later/tokens.jsonl",
        "tokens.jsonl",
    ]
    for name in ("requests", "messages", "tokens", "candidates", "problems", "verdicts", "inputs", "prices"):
        written = pl.read_parquet(DATA / "export-v2" / name / "*.parquet")
        found = ja.sql(f"SELECT * FROM {name}", *stored.values()).select(written.columns)
        assert written.height and found.sort(pl.all()).equals(written.sort(pl.all()))
    assert ja.mistral.usage(stored["mistral"])["cost"].item() > 0


def test_duckdb_recomputes_the_reports_numbers(warehouse):
    def query(columns, table, rest=""):
        return duckdb.sql(f"SELECT {columns} FROM '{warehouse}/{table}/*.parquet' {rest}").fetchall()

    ours = ja.lmchallenge.metrics(ja.read(BUILT_IN, format="lmchallenge"))
    ours = ours.select(
        "mean_logp", "completion_hit_rate", "reranking_accuracy", "completion_character_rate", "mrr"
    )
    sql = "avg(logp), avg(completed), avg(correct_after), sum(characters_completed) / sum(characters_offered)"
    assert query(f"{sql}, avg(reciprocal_rank)", "token_outcomes", "GROUP BY run ORDER BY run") == list(
        map(pytest.approx, ours.rows())
    )
    counts = query("error_primary, count(*)", "problems", "WHERE expected_verdict = 'YES' GROUP BY 1")
    assert dict(counts) == dict(ja.lean.breakdown(ja.read(GOLD)).select("category", "problems").rows())
    totals = ja.mistral.usage(ja.read(EXTRACT)).select("prompt_tokens", "total_tokens").rows()
    assert query("sum(prompt_tokens), sum(total_tokens)", "requests") == totals
    assert query("sum(prompt_tokens), sum(total_tokens)", "daily_usage") == totals


def test_parquet_profile(warehouse):
    for name, table in json.loads((warehouse / "manifest.json").read_text("utf-8"))["tables"].items():
        files = [pq.ParquetFile(path) for path in (warehouse / name).iterdir()]
        columns = [column["name"] for column in table["columns"]]
        assert files and all(column["description"] for column in table["columns"])
        assert (
            len(duckdb.sql(f"SELECT {', '.join(columns)} FROM '{warehouse}/{name}/*.parquet'"))
            == table["rows"]
        )
        for file in files:
            assert file.schema_arrow == files[0].schema_arrow and file.schema_arrow.names == columns
            assert set(map(str, file.schema_arrow.types)) <= {
                "string",
                "int64",
                "double",
                "bool",
                "date32[day]",
                "timestamp[us, tz=UTC]",
            }
            assert b"ARROW:schema" not in (file.metadata.metadata or {})
            chunks = [
                file.metadata.row_group(g).column(c)
                for g in range(file.num_row_groups)
                for c in range(len(columns))
            ]
            assert {chunk.compression for chunk in chunks} <= {"SNAPPY"}
            # Only version 1.0 pages write booleans plainly.
            assert all("PLAIN" in chunk.encodings for chunk in chunks if chunk.physical_type == "BOOLEAN")


def test_hyper_reads_every_column(warehouse):
    try:
        from tableauhyperapi import Connection, HyperProcess, Telemetry
    except ImportError:
        unavailable("tableauhyperapi is not installed; it is the `hyper` extra")
    process = HyperProcess(Telemetry.DO_NOT_SEND_USAGE_DATA_TO_TABLEAU, parameters={"log_config": ""})
    with process, Connection(process.endpoint) as connection:
        for path in warehouse.glob("*/*.parquet"):
            frame = pl.read_parquet(path)
            counts = ", ".join(f"count({name})" for name in frame.columns)
            found = connection.execute_list_query(
                f"SELECT {counts} FROM external('{path}', format => 'parquet')"
            )
            assert found == [list(frame.count().row(0))]


KILLED_MIDWAY = """
import os, sys
from jsonl_analytics.cli.main import main
from jsonl_analytics.exports.parquet import ParquetFile
ParquetFile.finish = lambda _: os.kill(os.getpid(), 9)
main()
"""
DISK_FULL = """
import resource, signal
from jsonl_analytics.cli.main import main
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
main()
"""


@pytest.mark.parametrize(("script", "code"), [(KILLED_MIDWAY, -9), (DISK_FULL, 2)])
def test_a_failed_export_leaves_the_earlier_one(tmp_path, script, code):
    ja.read(GOLD).write_parquet(target := tmp_path / "out")
    before = contents(target)
    words = [sys.executable, "-B", "-c", script, "export", log("3gram.wc"), "-o", target, "--overwrite"]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == code and "Traceback" not in result.stderr
    assert contents(target) == before
    ja.read(log("3gram.we")).write_parquet(target, overwrite=True)
    assert list(tmp_path.iterdir()) == [target] and ja.read(target).format == "lmchallenge"


@pytest.mark.parametrize("can_swap", [True, False])
def test_overwrite_replaces_only_our_own_export(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(staging, "_exchange", lambda *_: False)
    gold, target = ja.read(GOLD), tmp_path / "out"
    gold.write_parquet(target)
    with pytest.raises(ja.OutputError, match="overwrite=True"):
        gold.write_parquet(target)
    gold.write_csv(target, overwrite=True)
    gold.write_parquet(target, overwrite=True)
    assert list(tmp_path.iterdir()) == [target]
    with pytest.raises(ja.OutputError, match="input"):
        ja.read(target).write_parquet(target, overwrite=True)
    with pytest.raises(ja.OutputError, match="input"):
        ja.read(target).write_rejects(target / "manifest.json")
    with pytest.raises(ja.OutputError, match="not an export"):
        gold.write_parquet(tmp_path, overwrite=True)
    (target / "notes.txt").write_text("mine")
    with pytest.raises(ja.OutputError, match=r"notes\.txt"):
        gold.write_parquet(target, overwrite=True)


def test_a_newer_or_damaged_export_is_refused(tmp_path):
    shutil.copytree(DATA / "export-v1", copy := tmp_path / "copy")
    part = next((copy / "tokens").iterdir())
    part.write_bytes(part.read_bytes()[::-1])
    with pytest.raises(ja.InputError, match="corrupt"):
        ja.read(copy)
    part.unlink()
    with pytest.raises(ja.InputError, match=f"{part.name} is missing"):
        ja.read(copy)
    manifest = copy / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text("utf-8")) | {"format_version": 99}))
    with pytest.raises(ja.InputError, match="version 99"):
        ja.read(copy)


def test_an_export_of_an_export_keeps_its_settings_and_rejected_lines(tmp_path):
    ja.read(SAMPLES / "lmchallenge" / "bad-rows.we.jsonl", select="a", merge=True).write_parquet(
        tmp_path / "a"
    )
    ja.read(tmp_path / "a", select="e").write_parquet(tmp_path / "b")
    again = ja.read(tmp_path / "b")
    assert ja.report(again).to_dict()["settings"] == {"merge": "yes", "select": "a and e"}
    assert again["rejects"].collect().height == 5


def test_a_problem_that_two_exports_share_is_kept_as_a_rejected_line(tmp_path):
    shared = rows_of(GOLD)[1] | {"note": [1]}
    for name in "ab":
        ja.read(write(tmp_path / f"{name}.jsonl", [shared, shared | {"id": name}])).write_parquet(
            tmp_path / name
        )
    ja.read(tmp_path / "a", tmp_path / "b").write_parquet(tmp_path / "both")
    ja.read(tmp_path / "both").write_rejects(tmp_path / "rejects")
    assert rows_of(tmp_path / "rejects") == [shared]


@pytest.mark.usefixtures("in_a_scratch_folder")
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("report LOG -o https://host/a.html", "only local paths, s3://"),
        ("report ftp://pat:hunter2@host/logs", "only local paths, s3://"),
        ("report s3://pat:hunter2@bucket/logs", "holds a credential"),
        ("export LOG -o abfs://box/out?sv=1&sig=hunter2", "holds a credential"),
        ("export LOG -o gs://bucket/out --append", "keep the export on a disk"),
        ("prune s3://bucket/out --until 90d", "keep the export on a disk"),
        ("report gs://bucket/logs", 'pip install ".[gcs]"'),
    ],
)
def test_some_addresses_are_refused_before_any_request(cli, tmp_path, monkeypatch, words, cause):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    ending = cli(*words.replace("LOG", str(write(tmp_path / "log.jsonl", [chat()]))).split())
    assert ending.code == 2 and cause in ending.err and "hunter2" not in ending.err
    assert [path.name for path in tmp_path.iterdir()] == ["log.jsonl"]
