"""After a prune, an export equals one export of the rows that are left, and has no byte of the others."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from batch_jobs import line, result
from polars.testing import assert_frame_equal
from support import DATA, GOLD, JUDGES, SAMPLES, chat, contents, log, outcomes, rows_of, stored, token, write
from test_export import DISK_FULL

import jsonl_analytics as ja

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")
PLACES = ("record", "file", "line", "thread", "result_file", "result_line", "call_hash")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "disk" / "store"


def call(customer, number=0, day=1, **more):
    return chat(
        f"{customer} {number}", f"2026-03-{day:02d}T12:00:00Z", metadata={"customer": customer}, **more
    )


def all_text(folder):
    """Every cell of every Parquet file, and the bytes of any other file, hidden ones too."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return "".join(
        pl.read_parquet(file).write_ndjson() if file.suffix == ".parquet" else file.read_text()
        for file in files
    )


def assert_equals_one_export(store, whole):
    for name in json.loads((whole / "manifest.json").read_bytes())["tables"].keys() - {"inputs"}:
        places = (*PLACES, "message") if name == "issues" else PLACES
        ours, theirs = (stored(folder, name).drop(places, strict=False) for folder in (store, whole))
        assert_frame_equal(ours, theirs, check_row_order=False)
    ours, theirs = ja.read(store), ja.read(whole)
    assert (ours.records, ours.rejected, ours.warnings) == (theirs.records, theirs.rejected, theirs.warnings)
    metrics = ([run["metrics"] for run in ja.report(side).to_dict()["datasets"]] for side in (ours, theirs))
    assert next(metrics) == next(metrics)


class KilledError(BaseException):
    pass


def killed(monkeypatch, store, step, work):
    """Stop at some step of the work, and put the disk back as it was at that moment."""
    copy, steps = store.parent.with_name("at-the-kill"), iter(range(step))

    def or_die(function):
        def run(*args, **options):
            if not copy.exists() and next(steps, None) is None:
                subprocess.run(["cp", "-a", store.parent, copy], check=True)
                raise KilledError
            return function(*args, **options)

        return run

    with monkeypatch.context() as patch:
        for name in ("fsync", "link", "unlink"):
            patch.setattr(os, name, or_die(getattr(os, name)))
        try:
            work()
        except KilledError:
            shutil.rmtree(store.parent)
            copy.rename(store.parent)


@pytest.mark.parametrize("seed", range(3))
def test_random_appends_prunes_and_kills_equal_one_export(store, tmp_path, monkeypatch, chunk_size, seed):
    chance = random.Random(seed)
    chunk_size(chance.choice([1500, 1 << 20]))
    (logs := tmp_path / "logs").mkdir()
    written, left, seen_keys = {}, [], {}

    def state():
        return stored(store, "requests")["record"].to_list()

    def perhaps_killed(work):
        if store.exists() and chance.random() < 0.6:
            before = state()
            killed(monkeypatch, store, chance.randrange(40), work)
            between = state()
            assert ja.read(store)["requests"].collect()["record"].to_list() == between
            work()
            assert between in (before, state())
        else:
            work()

    for night in range(6):
        name = chance.choice("ab") if night else "a"
        new = [
            call("keeper", night, 28),
            *(
                call(chance.choice(["ann", "bob", "cy"]), chance.randrange(2), chance.randint(1, 3))
                for _ in range(5)
            ),
        ]
        written[name] = written.get(name, []) + new
        left += new
        write(logs / f"{name}.jsonl", written[name])
        perhaps_killed(lambda: ja.append(logs, folder=store))
        for record, *place in stored(store, "requests").select("record", "file", "line").rows():
            assert seen_keys.setdefault(record, place) == place

        if chance.random() < 0.5:
            customer = chance.choice(["ann", "bob", "cy"])
            perhaps_killed(lambda name=customer: ja.prune(store, where=f"metadata.customer = '{name}'"))
            left = [row for row in left if row["request"]["metadata"]["customer"] != customer]
            assert f"{customer} " not in all_text(store.parent)
        else:
            day = chance.randint(1, 2)
            perhaps_killed(lambda day=day: ja.prune(store, until=f"2026-03-{day:02d}"))
            left = [row for row in left if int(row["request_date"][8:10]) > day]
        assert stored(store, "requests").height == len(left)
    assert not ja.append(logs, folder=store).changed
    ja.read(left).write_parquet(tmp_path / "whole")
    assert_equals_one_export(store, tmp_path / "whole")


def problems():
    first, second, *others = rows_of(GOLD)
    return [first, second | {"lean_code": first["lean_code"]}, *others]


KINDS = {
    "wc": (lambda: rows_of(log("3gram.wc"))[:80], "token < 3", lambda row: row["token"] < 3),
    "wr": (lambda: rows_of(log("3gram.wr"))[:240], "message = 0", lambda row: row["message"] == 0),
    "lean": (problems, "line = 1", lambda row: row["id"] == rows_of(GOLD)[0]["id"]),
    "verdicts": (
        lambda: [rows_of(JUDGES[0])[0] | {"first": True}, *rows_of(JUDGES[0])],
        "line = 1",
        lambda row: "first" in row,
    ),
    "custom": (
        lambda: [{"n": n, "tags": [f"t{n}", None]} for n in range(9)],
        "n % 2 = 0",
        lambda row: row["n"] % 2 == 0,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_any_format_equals_one_export_of_what_is_left(store, tmp_path, chunk_size, kind):
    make, condition, goes = KINDS[kind]
    rows, options = make(), {"schema": "infer"} if kind == "custom" else {}
    path = write(tmp_path / "a.jsonl", rows)
    chunk_size(path.stat().st_size // 3)
    ja.append(path, folder=store, **options)
    gone = sum(map(goes, rows))
    assert ja.prune(store, where=condition).records.row(0)[1:] == (gone, len(rows) - gone)
    assert not ja.append(path, folder=store).changed
    ja.read(write(path, [row for row in rows if not goes(row)]), **options).write_parquet(tmp_path / "whole")
    assert_equals_one_export(store, tmp_path / "whole")


def test_a_batch_job_loses_both_halves_and_does_not_get_them_back(store, tmp_path):
    def job(folder, ids):
        folder.mkdir(exist_ok=True)
        write(folder / "input.jsonl", [line(id, f"ask {id}") for id in ids])
        write(folder / "output.jsonl", [result(id, f"say {id}") for id in ids if id != "late"])
        return folder

    ja.append(job(tmp_path / "job", ["ann", "bob", "late"]), folder=store)
    ja.prune(store, where="custom_id = 'ann'")
    assert "ann" not in all_text(store).replace("cannot", "")
    ja.append(shutil.copytree(tmp_path / "job", tmp_path / "copy") / "input.jsonl", folder=store)
    ja.read(job(tmp_path / "left", ["bob", "late"])).write_parquet(tmp_path / "whole")
    assert_equals_one_export(store, tmp_path / "whole")
    ja.append(write(tmp_path / "job" / "more.jsonl", [result("late", "at last")]), folder=store)
    assert stored(store, "requests").select("custom_id", "answered").rows() == [("bob", True), ("late", True)]
    assert ja.read(store).records == 4


def test_a_task_and_a_run_of_the_harness(store):
    ja.append(SAMPLES / "lm-eval", folder=store)
    before = stored(store, "scores")
    task = before.filter(~pl.col("is_group"))["task"][0]
    ja.prune(store, where="run = 'acme__small'")
    ja.prune(store, where=f"task = '{task}'")
    expected = before.filter(pl.col("run") != "acme__small", pl.col("task") != task, ~pl.col("is_group"))
    assert_frame_equal(stored(store, "scores").filter(~pl.col("is_group")), expected, check_row_order=False)
    assert not ja.append(SAMPLES / "lm-eval", folder=store).changed and ja.validate(ja.read(store)).passed


def test_threads_and_repeats_follow_and_other_parts_stay(store):
    first = call("ann")
    history = [
        *first["request"]["messages"],
        {"role": "assistant", "content": "Hi"},
        {"role": "user", "content": "?"},
    ]
    for night in (
        [first],
        [call("bob", messages=history), call("cy")],
        [call("dee")],
        [call("eve"), call("cy")],
    ):
        ja.append(night, folder=store)
    inodes = {path.name: path.stat().st_ino for path in (store / "requests").iterdir()}
    assert stored(store, "requests")["thread"].to_list() == [1, 1, 3, 4, 5, 3]
    ja.prune(store, where="record IN (1, 3)")
    rows = stored(store, "requests").select("record", "thread", "is_repeat").rows()
    assert rows == [(2, 2, False), (4, 4, False), (5, 5, False), (6, 6, False)]
    assert stored(store, "issues").height == 0
    kept = [path.name for path in (store / "requests").iterdir() if path.stat().st_ino == inodes[path.name]]
    assert kept == ["mistral-00002.parquet"]


def test_unselected_tokens_go_too_and_an_emptied_run_is_no_run(store, tmp_path):
    runs = [
        write(tmp_path / f"{name}.jsonl", [token(0, "1", name), token(1, "word", name)])
        for name in ("ann", "bob")
    ]
    ja.append(runs, folder=store, select="$alpha")
    assert ja.prune(store, where="user = 'ann'").records.rows() == [("lmchallenge", 2, 2)]
    assert stored(store, "run_metrics")["run"].to_list() == ["bob.jsonl"]
    assert [run["name"] for run in ja.report(ja.read(store)).to_dict()["datasets"]] == ["bob.jsonl"]
    ja.append(write(runs[0], [*rows_of(runs[0]), token(2, "more", "cy")]), folder=store)
    assert stored(store, "tokens").select("record", "run").rows()[-1] == (5, "ann.jsonl")


@pytest.mark.parametrize("logs", [[call("ann")], [token()], GOLD, SAMPLES / "batch"])
def test_an_export_can_be_emptied_and_used_again(cli, store, logs):
    ja.append(logs, folder=store)
    main, last = ja.read(store).tables[0], stored(store, "inputs")["last_record"].max()
    ja.prune(store, where="TRUE")
    assert cli("sql", f"SELECT COUNT(*) AS n FROM {main}", store, "--json").json["rows"] == [{"n": 0}]
    assert "all its records were pruned" in cli("report", store).err
    assert cli("export", store, "-o", "copy").code == 0 and stored(Path("copy"), main).is_empty()
    assert not ja.append(logs, folder=store).changed
    ja.append([call("bob")], folder=store)
    assert ja.read(store).accepted == 1
    assert stored(store, "requests")["record"].item() == (last + 1 if main == "requests" else 1)


def test_a_new_log_with_the_first_line_of_a_pruned_one_is_added(store, tmp_path):
    def night(number):
        return write(tmp_path / "today.jsonl", [{"n": 0}, {"n": number}, {"n": number + 1}])

    ja.append(night(10), folder=store, schema="infer")
    ja.prune(store, where="n > 0")
    assert outcomes(ja.append(night(20), folder=store)) == {"today.jsonl": ("added", 3)}


def test_rejects_are_blanked_and_a_cut_line_still_gives_way(cli, store, tmp_path):
    path = write(tmp_path / "a.jsonl", [call("quillon"), "quillon", call("bob"), call("cy")])
    whole = path.read_bytes()
    path.write_bytes(whole[:-30])
    ja.append(path, folder=store)
    dry = cli("prune", store, "--where", "metadata.customer = 'quillon'", "--dry-run")
    assert dry.out == "would prune 1 of 2 mistral records\n" and "2 rejected lines" in dry.err
    assert cli("prune", store, "--where", "metadata.customer = 'quillon'", "--rejects").code == 0
    assert "quillon" not in all_text(store.parent) and ja.read(store).rejected == 2
    assert not ja.prune(store, rejects=True).changed
    path.write_bytes(whole)
    ja.append(path, folder=store)
    assert (ja.read(store).accepted, ja.read(store).rejected) == (2, 1)


def test_the_stored_condition_the_facts_and_a_readers_copy_go_too(store):
    facts = pl.DataFrame({"metadata.customer": ["quillon", "bob", "cy"], "plan": ["gilded", "free", "free"]})
    where = "metadata.customer IN ('quillon', 'bob', 'cy')"
    ja.append([call("quillon"), call("bob")], folder=store, join=facts, where=where)
    reader = ja.read(store)
    ja.prune(store, where="record = 1")
    assert "quillon" not in all_text(store.parent) and "gilded" not in all_text(store.parent)
    with pytest.raises(ja.InputError, match="read it again"):
        reader["requests"].collect()
    with pytest.raises(ja.UsageError, match="give where= again"):
        ja.append([call("cy")], folder=store)
    ja.append([call("cy"), call("dee")], folder=store, where="metadata.customer IN ('bob', 'cy')")
    assert stored(store, "requests")["plan"].to_list() == ["free", "free"]


def test_a_stored_condition_that_names_no_pruned_text_stays(store):
    ja.append([call("ann"), call("bob")], folder=store, where="model = 'm'")
    assert ja.prune(store, where="metadata.customer = 'ann' AND model = 'm'").notes == []
    assert ja.append([call("cy"), call("dee", model="n")], folder=store).logs["left_out"].item() == 1


def test_days_are_those_of_the_export_and_costs_follow(store):
    prices = pl.DataFrame({"model": ["m"], "input": [1e6], "output": [0.0]})
    calls = [chat(0, "2026-03-01T12:00:00Z"), chat(1, "2026-03-01T20:00:00Z"), chat(2, None)]
    ja.append(calls, [token()], folder=store, tz="Asia/Tokyo", prices=prices)
    pruned = ja.prune(store, until="2026-03-01")
    assert pruned.records.rows() == [("mistral", 1, 2), ("lmchallenge", 0, 1)]
    assert "kept 1 mistral record" in pruned.notes[0] and "lmchallenge records all stay" in pruned.notes[1]
    assert stored(store, "daily_usage").drop_nulls("day").select(pl.col("day").dt.day(), "cost").rows() == [
        (2, 100)
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("store", "--where SQL"),
        ("store --until soon", "not a date"),
        ("store --until 90d", "use --where \"at < '2026-03-01'\""),
        ("store --where nmae=1", "did you mean 'name'"),
        ("nowhere/store --rejects", "no such export"),
    ],
)
def test_refusals(cli, tmp_path, words, cause):
    ja.append([{"name": 1, "at": "2026-03-01"}], folder="store", schema="infer")
    before = contents(tmp_path)
    result = cli("prune", *words.split())
    assert result.code == 2 and cause in result.err and contents(tmp_path) == before


def test_a_full_disk_leaves_the_export(store):
    ja.append([call(os.urandom(50).hex()) for _ in range(400)], folder=store)
    before = contents(store.parent)
    words = [sys.executable, "-B", "-c", DISK_FULL, "prune", store, "--where", "record = 1"]
    assert subprocess.run(words, capture_output=True).returncode == 2 and contents(store.parent) == before


@pytest.mark.parametrize("condition", ["line % 2 = 1", "TRUE"])
def test_an_export_of_version_1_does_not_get_its_rows_back(store, tmp_path, condition):
    fixture = DATA / "export-v1-with-logs"
    shutil.copytree(fixture / "export", store)
    pruned = ja.prune(store, where=condition)
    assert pruned.records["pruned"].min() > 0 and "append with --prices" in " ".join(pruned.notes)
    renamed = [shutil.copy(path, tmp_path / f"old-{path.name}") for path in (fixture / "logs").iterdir()]
    done = ja.append(renamed, folder=store, prices=SAMPLES / "mistral" / "prices.csv")
    assert set(done.logs["outcome"]) == {"skipped"}


@pytest.mark.parametrize("name", ["export-v1", "export-v1-custom", "export-v2"])
def test_every_fixture_can_be_pruned(store, name):
    shutil.copytree(DATA / name, store)
    mains = {dataset.tables[0] for dataset in ja.read_all(store)}
    expected = {
        main: stored(store, main).filter(pl.col("line") % 2 == 0)["record"].to_list() for main in mains
    }
    assert ja.prune(store, where="line % 2 = 1").changed
    assert {main: stored(store, main)["record"].to_list() for main in mains} == expected
    assert ja.report(*ja.read_all(store)).to_dict()["datasets"]


def test_the_fixture_of_version_3_remembers_what_was_pruned_redacted_and_inferred(store, tmp_path):
    shutil.copytree(DATA / "export-v3" / "export", store)
    logs = shutil.copytree(DATA / "export-v3" / "logs", tmp_path / "logs")
    assert [(dataset.format, dataset.accepted, dataset.rejected) for dataset in ja.read_all(store)] == [
        ("custom", 2, 0),
        ("mistral", 2, 1),
    ]
    assert not ja.append(logs, folder=store).changed
    with (logs / "calls.jsonl").open("a") as file:
        file.write("}\n")
    write(logs / "results-3.jsonl", [{"id": "three"}])
    ja.append(logs, folder=store)
    assert stored(store, "requests")["record"].to_list() == [2, 3, 4] and stored(store, "rejects").is_empty()
    assert stored(store, "records")["id"].to_list() == ["1", "2", '"three"']
    assert "example.org" not in all_text(store) and "quillon" not in all_text(store)
