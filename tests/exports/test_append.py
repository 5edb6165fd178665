"""An export that grows: which logs are new, and what becomes of settings, names and keys."""

import gzip
import json
import os
import shutil
import zipfile
from functools import partial

import polars as pl
import pytest
from batch_jobs import line, result
from support import (
    DATA,
    EXTRACT,
    PRICES,
    SAMPLES,
    chat,
    contents,
    outcomes,
    rows_of,
    stored,
    token,
    with_unpriced_calls,
    write,
)

import jsonl_analytics as ja

CALLS = [chat(number, f"2026-03-0{number % 3 + 1}T12:00:00Z") for number in range(8)]


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "store"


def text_of(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def prices(rate):
    return pl.DataFrame({"model": ["m"], "input": [rate], "output": [10 * rate]})


def inodes(folder):
    return {path.relative_to(folder).as_posix(): path.stat().st_ino for path in folder.rglob("*.parquet")}


def rewritten(folder, before):
    return {path for path, inode in inodes(folder).items() if before.get(path, inode) != inode}


def zipped(data):
    with zipfile.ZipFile("other", "w") as archive:
        archive.writestr("inner.jsonl", data)
    with open("other", "rb") as file:  # noqa: PTH123
        return file.read()


SAVED_AGAIN = {
    "as it is": lambda data: data,
    "gzip": gzip.compress,
    "zip": zipped,
    "CRLF and a mark": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "no last line end": bytes.rstrip,
    "blank lines after": lambda data: data + b"\n\n",
}


@pytest.mark.parametrize("save", SAVED_AGAIN.values(), ids=SAVED_AGAIN)
def test_a_log_is_known_by_its_text(store, tmp_path, chunk_size, save):
    chunk_size(700)
    ja.append(write(tmp_path / "a.jsonl", CALLS[:5]), folder=store)
    before = contents(store)
    (tmp_path / "other").write_bytes(save(text_of(CALLS[:5])))
    assert list(outcomes(ja.append("other", folder=store)).values()) == [("skipped", 0)]
    assert contents(store) == before

    (tmp_path / "other").write_bytes(save(text_of(CALLS)))
    assert list(outcomes(ja.append("other", folder=store)).values()) == [("grown", 3)]
    assert stored(store, "requests").select("record", "line").rows() == [(n, n) for n in range(1, 9)]


def test_the_command_says_what_it_did(cli, store, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    for name, rows in {"a": CALLS[:2], "b": CALLS[2:4]}.items():
        write(logs / f"{name}.jsonl", rows)
    cli("export", "logs", "-o", "store", "--append")
    write(logs / "b.jsonl", CALLS[2:5])
    write(logs / "c.jsonl", [*CALLS[5:], "noise"])
    assert cli("export", "logs", "-o", "store", "--append").out.splitlines() == [
        "skipped logs/a.jsonl: the export has it already",
        "added the rest of logs/b.jsonl: 1 record (b.jsonl goes on)",
        "added logs/c.jsonl as c.jsonl: 4 records, 1 of them rejected",
    ]
    assert "nothing is new" in cli("export", "logs", "-o", "store", "--append").err
    inputs = stored(store, "inputs")
    assert inputs.select("file", "first_record", "last_record", "first_line", "rejected").rows() == [
        ("logs/a.jsonl", 1, 2, 1, 0),
        ("logs/b.jsonl", 3, 4, 1, 0),
        ("logs/b.jsonl", 5, 5, 3, 0),
        ("logs/c.jsonl", 6, 9, 1, 1),
    ]
    assert inputs["added_at"].rank("dense").to_list() == [1, 1, 2, 2]
    assert ja.sql("SELECT * FROM inputs", ja.read(store)).equals(inputs)


@pytest.mark.parametrize("cut", [30, 1])
@pytest.mark.parametrize("layout", ["lines", "pretty", "array"])
def test_a_cut_record_gives_way_and_no_key_changes(store, tmp_path, layout, cut):
    def text(rows):
        if layout == "array":
            return json.dumps(rows)[:-1]
        return "\n".join(json.dumps(row, indent=1 if layout == "pretty" else None) for row in rows)

    (tmp_path / "a.jsonl").write_text(text(CALLS[:3])[:-cut])
    ja.append("a.jsonl", write(tmp_path / "b.jsonl", CALLS[6:]), folder=store)
    before = stored(store, "requests")
    assert stored(store, "rejects").height == 1

    (tmp_path / "a.jsonl").write_text(text(CALLS[:6]) + ("]" if layout == "array" else "\n"))
    assert outcomes(ja.append("a.jsonl", folder=store)) == {"a.jsonl": ("grown", 4)}
    logs = ja.read(store)
    assert (logs.records, logs.accepted, logs.issues.height) == (8, 8, 0)
    assert stored(store, "requests").head(4).equals(before)
    assert logs["requests"].collect().equals(stored(store, "requests"))
    assert sorted(logs["requests"].collect()["line"]) == sorted(
        ja.read("a.jsonl", "b.jsonl")["requests"].collect()["line"]
    )


@pytest.mark.parametrize("is_kept_in_the_log", [True, False])
def test_a_line_that_was_never_finished_stays_rejected(store, tmp_path, is_kept_in_the_log):
    start, cut = text_of(CALLS[:2]), b'{"model": "x'
    (tmp_path / "a.jsonl").write_bytes(start + cut)
    ja.append("a.jsonl", folder=store)
    (tmp_path / "a.jsonl").write_bytes(
        start + (cut + b"\n" if is_kept_in_the_log else b"") + text_of(CALLS[2:4])
    )
    assert outcomes(ja.append("a.jsonl", folder=store)) == {"a.jsonl": ("grown", 2)}
    assert stored(store, "rejects").select("record", "raw_text").rows() == [(3, cut.decode())]


def test_a_download_that_broke_off_is_made_whole(store, tmp_path):
    packed = gzip.compress(text_of(CALLS), compresslevel=0)
    (tmp_path / "a.jsonl.gz").write_bytes(packed[: len(packed) // 2 + 100])
    with pytest.warns(UserWarning, match="could not be read to its end"):
        ja.append("a.jsonl.gz", folder=store)
    assert not ja.validate(ja.read(store))
    (tmp_path / "a.jsonl.gz").write_bytes(packed)
    ja.append("a.jsonl.gz", folder=store)
    assert ja.validate(ja.read(store), strict=True) and ja.read(store).records == 8


def test_snapshots_of_one_log_count_once_in_any_order(store, tmp_path):
    for count in (2, 4, 6, 8):
        write(tmp_path / f"{count}.jsonl", [{"n": n} for n in range(count)])
    shutil.copy("2.jsonl", "copy.jsonl")
    ja.append("2.jsonl", "copy.jsonl", folder=store, schema="infer")
    assert outcomes(ja.append("8.jsonl", "6.jsonl", folder=store)) == {
        "6.jsonl": ("skipped", 0),
        "8.jsonl": ("grown", 6),
    }
    assert {outcome for outcome, _ in outcomes(ja.append("*.jsonl", folder=store)).values()} == {"skipped"}
    assert stored(store, "records")["n"].to_list() == list(range(8))


def test_a_log_that_was_mended_in_the_middle_is_not_taken_for_the_stored_one(store, tmp_path):
    ja.append(write(tmp_path / "a.jsonl", [CALLS[0], "noise", CALLS[2]]), folder=store, drop_repeats=True)
    assert outcomes(ja.append(write(tmp_path / "a.jsonl", CALLS[:3]), folder=store)) == {
        "a.jsonl": ("added", 3)
    }
    assert stored(store, "requests").height == 3


@pytest.mark.parametrize("together", [True, False])
def test_two_runs_that_start_alike_stay_two(store, tmp_path, together):
    start = [token(0), token(1)]
    ja.append(write(tmp_path / "b.jsonl", start), folder=store)
    other = write(tmp_path / "a.jsonl", [*start, token(2, logp=-9)])
    grown = write(tmp_path / "b.jsonl", [*start, token(2), token(3)])
    for logs in [[other, grown]] if together else [[grown], [other]]:
        ja.append(*logs, folder=store)
    assert stored(store, "run_metrics").select("run", "tokens").sort("run").rows() == [
        ("a.jsonl", 3),
        ("b.jsonl", 4),
    ]


def test_late_results_meet_an_input_that_has_moved(store, tmp_path):
    (job := tmp_path / "job").mkdir()
    write(job / "input.jsonl", [line("a"), line("b")])
    ja.append("job", folder=store)
    write(job.rename("done") / "output.jsonl", [result("b")])
    ja.append("done", folder=store)
    assert stored(store, "requests").select("custom_id", "answered").rows() == [("a", False), ("b", True)]


@pytest.mark.parametrize("schema", [None, "infer"])
def test_one_job_serves_a_folder_with_known_formats_and_an_own_schema(store, tmp_path, schema):
    (logs := tmp_path / "logs").mkdir()
    ja.append(write(logs / "calls.jsonl", CALLS[:2]), folder=store)
    ja.append(write(logs / "a.jsonl", [{"n": 1}]), folder=store, schema="infer")
    write(logs / "b.jsonl", [{"n": 2}])
    ja.append(logs, folder=store, schema=schema)
    assert {own.format: (own.records, own.rejected) for own in ja.read_all(store)} == {
        "mistral": (2, 0),
        "custom": (2, 0),
    }


def test_an_earlier_run_keeps_its_name(store, tmp_path):
    for logp, path in enumerate(["run.jsonl", "april/run.jsonl", "run.jsonl"], 1):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        write(tmp_path / path, [token(logp=-logp)])
        ja.read(path).write_parquet(store, append=True)
    expected = [("run.jsonl", -1), ("april/run.jsonl", -2), ("run.jsonl (2)", -3)]
    assert ja.lmchallenge.metrics(ja.read(store)).select("run", "mean_logp").rows() == sorted(expected)
    assert stored(store, "run_metrics").select("run", "mean_logp").rows() == expected


def test_only_parts_whose_values_change_are_rewritten(store, tmp_path):
    answer = {"role": "assistant", "content": "Hi"}
    later = chat(messages=[*chat(9)["request"]["messages"], answer, {"role": "user", "content": "More"}])
    sibling = chat(messages=[*chat(9)["request"]["messages"], answer, {"role": "user", "content": "Else"}])
    ja.append(write(tmp_path / "a.jsonl", [later, sibling]), folder=store, prices=prices(1.0))
    (store / "notes.txt").write_text("mine")
    summaries = {"daily_usage/mistral.parquet", "inputs/inputs.parquet", "prices/prices.parquet"}
    empty = {path for path in inodes(store) if "empty" in path}

    def changed_by(name, rows, **options):
        shutil.copytree(store, tmp_path / f"before-{name}", copy_function=os.link)
        before = inodes(store)
        ja.append(write(tmp_path / f"{name}.jsonl", rows), folder=store, **options)
        return rewritten(store, before) - summaries - empty

    assert changed_by("b", CALLS[:2]) == set()
    assert changed_by("c", [chat(9)]) == {"requests/mistral-00000.parquet"}
    assert stored(store, "requests")["thread"].to_list() == [1, 1, 3, 4, 1]
    assert changed_by("d", CALLS[:2], prices=prices(2.0)) == {
        f"requests/mistral-0000{n}.parquet" for n in range(3)
    }
    assert stored(store, "requests")["cost"].to_list() == [pytest.approx((100 * 2 + 10 * 20) / 1e6)] * 5
    assert (store / "notes.txt").read_text() == "mine"


@with_unpriced_calls
def test_an_export_brings_its_prices_and_time_zone(store):
    direct = ja.read(EXTRACT, tz="Asia/Tokyo")
    direct.write_parquet(store, prices=PRICES)
    expected = ja.mistral.usage(direct, "day", prices=PRICES)
    assert ja.mistral.usage(ja.read(store), "day").equals(expected)
    assert (
        ja.report(ja.read(store)).to_dict()["datasets"]
        == ja.report(direct, prices=PRICES).to_dict()["datasets"]
    )
    assert stored(store, "requests")["cost"].sum() == pytest.approx(expected["cost"].sum())
    assert ja.sql("SELECT cost FROM requests", direct, prices=PRICES).equals(
        stored(store, "requests").select("cost")
    )
    with pytest.raises(ja.UsageError, match="prices="):
        direct.sql("SELECT cost FROM requests")


@pytest.mark.parametrize(
    ("first", "then", "says"),
    [
        ({}, {"drop_repeats": True}, "without drop_repeats=True"),
        ({"tz": "Asia/Tokyo"}, {"tz": "UTC"}, 'with tz="Asia/Tokyo"'),
        ({"where": "line > 1"}, {"where": "line > 2"}, 'with where="line > 1"'),
        ({"schema": "infer"}, {"schema": {"type": "object"}}, "another schema"),
    ],
)
def test_another_setting_is_refused_by_name(store, first, then, says):
    ja.append(CALLS[:4], folder=store, **first)
    before = contents(store)
    with pytest.raises(ja.UsageError, match=says):
        ja.append(CALLS[4:], folder=store, **then)
    assert contents(store) == before
    assert outcomes(ja.append(CALLS[4:], folder=store, **first)) == {"records": ("added", 4)}


def test_stored_conditions_and_facts_are_used_and_newer_facts_hold_for_all(store):
    def teams(*names):
        return pl.DataFrame({"day": ["2026-03-01", "2026-03-02"], "team": names})

    ja.read(CALLS[:4]).join(teams("a", "b")).where("team IS NOT NULL").write_parquet(store, append=True)
    assert outcomes(ja.append([CALLS[5]], folder=store)) == {"records": ("added", 1)}
    ja.append(CALLS[6:], folder=store)
    assert stored(store, "requests").select("record", "team").rows() == list(
        zip([1, 2, 4, 6, 7], "abaab", strict=True)
    )
    notes = ja.append(CALLS[6:], folder=store, join=teams("c", None)).notes
    teams_now = ["c", None, "c", "c", None]
    assert stored(store, "requests").select("record", "team").rows() == list(
        zip([1, 2, 4, 6, 7], teams_now, strict=True)
    )
    assert set(stored(store, "bodies")["record"]) == {1, 2, 4, 6, 7}
    assert any("no longer holds for 2 stored records" in note for note in notes)


def test_a_stored_schema_of_the_users_governs(store):
    first = [{"id": 1, "tags": ["a"]}]
    ja.read(first, schema=ja.infer_schema(first)).write_parquet(store)
    ja.read([{"id": 2, "tags": ["b"], "new": 1}, {"id": "x"}], schema="infer").write_parquet(
        store, append=True
    )
    assert stored(store, "records").select("id", "extra").rows() == [(1, None), (2, '{"new":1}')]
    assert stored(store, "records__tags").height == 2 and ja.read(store).rejected == 1


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_a_night_is_judged_on_its_own_lines(cli, store, tmp_path):
    ja.append([chat(n) for n in range(200)], folder=store)
    before, night = contents(store), write(tmp_path / "night.jsonl", [chat("a"), chat("b"), chat("c"), [1]])
    result = cli("export", "night.jsonl", "-o", store, "--append", "--max-rejected", "24%")
    assert result.code == 1 and "rejected 1 of 4 records" in result.err and "night.jsonl" in result.err
    assert contents(store) == before
    assert ja.append(night, folder=store, max_rejected="25%").changed
    assert ja.append([chat("d")], folder=store, max_rejected=0).changed


def test_a_limit_on_rejects_fails_on_a_file_that_cannot_be_read(store, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    write(logs / "a.jsonl", [chat()])
    (logs / "b.jsonl").write_text("<html>Bad gateway</html>")
    for export in (partial(ja.append, logs, folder=store), partial(ja.read(logs).write_parquet, store)):
        with pytest.raises(ja.CheckError, match=r"b\.jsonl could not be read"):
            export(max_rejected="50%")
    assert not store.exists()


@pytest.mark.parametrize("to", ["parquet", "csv", "jsonl", "finetune"])
def test_every_kind_of_export_takes_a_limit_on_rejects(cli, tmp_path, to):
    words = "export", write(tmp_path / "a.jsonl", [chat(), [1]]), "-o", tmp_path / "out", "--to", to
    assert cli(*words, "--max-rejected", "0").code == 1 and not (tmp_path / "out").exists()
    assert cli(*words, "--max-rejected", "1").code == 0


def test_an_append_counts_what_it_kept(cli, store, tmp_path):
    ja.append([chat(0), chat(1)], folder=store, drop_repeats=True)
    result = cli("export", write(tmp_path / "b.jsonl", [chat(1), chat(2), chat(0)]), "-o", store, "--append")
    assert ": 1 record; left out 2 more" in result.out


@with_unpriced_calls
def test_formats_join_an_export_one_by_one_with_their_own_options(store):
    ja.append([token()], folder=store, select="word")
    ja.append(CALLS[:2], folder=store, drop_repeats=True)
    ja.append(SAMPLES / "batch", folder=store, prices=PRICES)
    ja.append([token(target="other"), token(1)], folder=store)
    ja.append(CALLS[1:3], folder=store)
    requests = stored(store, "requests")
    assert requests["record"].is_unique().all() and stored(store, "tokens")["selected"].sum() == 2
    query = ja.sql("SELECT * FROM requests ORDER BY record", *ja.read_all(store))
    assert query.equals(requests) and requests.filter(pl.col("custom_id").is_null()).height == 3


def test_the_assets_of_a_skipped_extract_stay_assets(store, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    with zipfile.ZipFile(logs / "a.zip", "w") as archive:
        archive.writestr("calls.jsonl", text_of([CALLS[0] | {"file_mapping": {"url": "id1"}}]))
        archive.writestr("up/id1.jsonl", text_of(CALLS[4:]))
        archive.writestr("up/spare.png", "png")
    write(logs / "other.jsonl", [{"of": "no known format"}])
    for name, call in {"b": CALLS[1], "c": CALLS[2]}.items():
        write(logs / f"{name}.jsonl", [call])
        ja.append(logs, folder=store)
    assert stored(store, "requests").height == 3
    assert sorted(stored(store, "files")["status"]) == ["present", "unreferenced"]
    assert stored(store, "issues")["code"].to_list() == ["skipped_log"]


def test_a_json_twin_stays_skipped_as_both_grow(store, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    for count in (2, 2, 4):
        write(logs / "a.jsonl", CALLS[:count])
        (logs / "a.json").write_text(json.dumps(CALLS[:count], indent=1))
        ja.append(logs, folder=store)
        assert stored(store, "requests").height == count


def test_an_export_of_version_1_is_matched_by_its_rows_and_keeps_all_it_has(store, tmp_path):
    fixture = DATA / "export-v1-with-logs"
    shutil.copytree(fixture / "export", store)
    logs = shutil.copytree(fixture / "logs", tmp_path / "logs")
    with pytest.raises(ja.UsageError, match=r"prices=.prices\.csv"):
        ja.append(logs, folder=store)
    assert {own for own, _ in outcomes(ja.append(logs, folder=store, prices=PRICES)).values()} == {"skipped"}

    with zipfile.ZipFile(EXTRACT) as archive:
        calls = archive.read(next(name for name in archive.namelist() if name.endswith(".jsonl"))).splitlines(
            True
        )
    (logs / "calls.jsonl").write_bytes(b"".join([*calls[:3], calls[0], *calls[3:6]]))
    with gzip.open(SAMPLES / "lmchallenge" / "3gram.wr.jsonl.gz") as lines:
        (logs / "tokens.jsonl").write_bytes(b"".join(lines.readlines()[:9]))
    done = outcomes(ja.append(logs, folder=store))
    assert (done["calls.jsonl"], done["tokens.jsonl"]) == (("grown", 3), ("grown", 4))
    whole = ja.report(*ja.read_all(logs, drop_repeats=True, select="$alpha"), prices=PRICES).to_dict()
    appended = ja.report(*ja.read_all(store)).to_dict()
    assert [own["metrics"] for own in appended["datasets"]] == [own["metrics"] for own in whole["datasets"]]
    for folder in (path for path in (fixture / "export").iterdir() if path.is_dir()):
        assert set(stored(fixture / "export", folder.name).columns) <= set(stored(store, folder.name).columns)
    before = stored(fixture / "export", "requests")
    assert stored(store, "requests").select(before.columns).head(before.height).equals(before)


@pytest.mark.parametrize("name", ["export-v1", "export-v1-custom", "export-v2"])
def test_every_fixture_can_be_appended_to(store, name):
    shutil.copytree(DATA / name, store)
    before = {own.format: own.records for own in ja.read_all(store)}
    format = "custom" if "custom" in name else "mistral"
    ja.append(
        rows_of(SAMPLES / "custom" / "small.jsonl")[-2:] if format == "custom" else CALLS[:2], folder=store
    )
    assert {own.format: own.records for own in ja.read_all(store)} == before | {format: before[format] + 2}


def test_what_cannot_be_appended(cli, store, tmp_path):
    logs = ja.read(path := write(tmp_path / "a.jsonl", CALLS))
    for options in ({"overwrite": True}, {"text": False}):
        with pytest.raises(ja.UsageError):
            logs.write_parquet(store, append=True, **options)
    logs.write_csv("sheets")
    logs.write_parquet("plain")
    assert "CSV export" in cli("export", path, "-o", "sheets", "--append").err
    assert "is an export" in cli("export", "plain", "-o", store, "--append").err
    write(path, CALLS[1:])
    with pytest.raises(ja.InputError, match="changed"):
        logs.write_parquet(store, append=True)
    assert not store.exists()


def test_one_command_says_when_it_has_a_log_twice(cli, tmp_path, chunk_size):
    chunk_size(200)
    write(tmp_path / "a.jsonl", [token(n) for n in range(9)])
    (tmp_path / "b.gz").write_bytes(gzip.compress((tmp_path / "a.jsonl").read_bytes()))
    (tmp_path / "link").symlink_to("a.jsonl")
    assert "b.gz is a copy of a.jsonl" in cli("export", "a.jsonl", "b.gz", "-o", "out").err
    assert "the second time as link, and is read once" in cli("report", "a.jsonl", "link", "--json").err
    assert "same log as the baseline" in cli("compare", "a.jsonl", "b.gz").out


@pytest.mark.parametrize(
    ("text", "is_long"),
    [("a" * 32_767, False), ("=" * 32_767, True), ("😀" * 16_384, True)],
    ids=["fits", "guarded", "pairs"],
)
def test_csv_warns_of_a_cell_that_excel_cannot_hold(cli, tmp_path, text, is_long):
    path = write(tmp_path / "a.jsonl", [{"note": text}])
    for words in (
        ["export", path, "--to", "csv", "-o", "out"],
        ["sql", "SELECT * FROM records", path, "-o", "a.csv"],
    ):
        assert ("1 cell of note" in cli(*words, "--schema", "infer").err) == is_long


def test_a_night_of_other_records_or_of_repeats_does_not_pass_the_limit(store, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    write(logs / "a.jsonl", map(chat, range(50)))
    write(logs / "quiet.jsonl", [])
    ja.append(logs, folder=store, drop_repeats=True, max_rejected=0)
    write(logs / "b.jsonl", [{"error": "denied"}])
    with pytest.raises(ja.CheckError, match=r"b\.jsonl could not be read: no known format"):
        ja.append(logs, folder=store, max_rejected=0)
    write(logs / "b.jsonl", [chat("new"), *map(chat, range(50)), [1]])
    with pytest.raises(ja.CheckError, match="rejected 1 of 2 records"):
        ja.append(logs, folder=store, max_rejected="10%")
