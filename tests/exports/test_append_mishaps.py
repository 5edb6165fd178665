"""Failed downloads, jobs that are submitted again, and exports of exports."""

import gzip
import io
import json
import tarfile
import zipfile

import pytest
from batch_jobs import exchanges, line, result
from support import PRICES, SAMPLES, chat, contents, stored, write

import jsonl_analytics as ja


def text_of(*numbers):
    return "".join(json.dumps(chat(number)) + "\n" for number in numbers).encode()


def with_a_bad_checksum(data):
    packed = gzip.compress(data)
    return packed[:-8] + bytes(4) + packed[-4:]


def tar_of(*texts):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for at, text in enumerate(texts):
            member = tarfile.TarInfo(f"{at}.jsonl")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    return file.getvalue()


DOWNLOADS = {
    "b.jsonl": (b"<html>503</html>", text_of(2, 3)),
    "b.ndjson": (b"Service Unavailable\n", text_of(2, 3)),
    "b.json": (b"<html>503</html>", text_of(2, 3)),
    "b.jsonl.gz": (with_a_bad_checksum(text_of(2, 3)), gzip.compress(text_of(2, 3))),
    "b.tgz": (with_a_bad_checksum(tar_of(text_of(2), text_of(3)) + bytes(3 << 20)), tar_of(text_of(2, 3))),
}


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "logs").mkdir()
    (folder / "a.jsonl").write_bytes(text_of(0))
    (folder / "c.jsonl").write_bytes(text_of(1))
    return folder


@pytest.mark.parametrize("schema", [(), ("--schema", "infer")], ids=["detected", "inferred"])
@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_failed_download_fails_an_append_and_leaves_nothing(cli, logs, tmp_path, name, schema):
    broken, whole = DOWNLOADS[name]
    (logs / name).write_bytes(broken)
    for paths in ([logs], sorted(logs.iterdir())):
        ending = cli("export", *paths, "-o", "store", "--append", *schema)
        assert ending.code == 1 and f"failed on {logs / name}" in ending.out
    export = ja.read("store")
    assert (export.records, export.issues.height, export.skipped_files) == (2, 0, {})
    (logs / name).write_bytes(whole)
    assert cli("export", logs, "-o", "store", "--append").code == 0
    assert ja.read("store").accepted == 4


@pytest.mark.parametrize("name", sorted(DOWNLOADS.keys() - {"b.json"}))
def test_other_commands_name_it_and_read_the_rest(logs, name):
    (logs / name).write_bytes(DOWNLOADS[name][0])
    dataset = ja.read(logs)
    assert dataset["requests"].collect().height == dataset.records == 2 and not ja.validate(dataset)
    assert dataset.issues.select("file", "code").rows() == [(str(logs / name), "unreadable_log")]
    with pytest.raises(ja.InputError, match=name):
        ja.read(logs / name)

    dataset.write_parquet("store")
    (logs / name).write_bytes(DOWNLOADS[name][1])
    ja.append(logs, folder="store")
    assert ja.validate(ja.read("store"), strict=True) and ja.read("store").skipped_files == {}


def test_a_corrupt_member_costs_only_itself(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "logs.zip", "w") as archive:
        archive.writestr("a.jsonl", text_of(0))
        archive.writestr("b.jsonl", text_of(1))
    path.write_bytes(path.read_bytes().replace(b"Hello 1", b"Hullo 1"))
    dataset = ja.read(path)
    assert dataset.records == 1 and dataset.issues["code"].to_list() == ["unreadable_log"]


def test_half_a_download_fails_an_append_until_the_rest_comes(cli, logs):
    whole = gzip.compress(text_of(*range(2, 2000)))
    for data, code in ((whole[: len(whole) // 2], 1), (whole, 0)):
        (logs / "b.jsonl.gz").write_bytes(data)
        assert cli("export", logs, "-o", "store", "--append").code == code
    assert ja.validate(ja.read("store")) and ja.read("store").records == 2000


def test_python_hears_of_a_failed_download(logs):
    (logs / "b.jsonl").write_text("<html>")
    with pytest.warns(UserWarning, match="b.jsonl could not be read"):
        assert sorted(ja.append(logs, folder="store").logs["outcome"]) == ["added", "added", "failed"]


@pytest.mark.parametrize(
    "nights", [[["1", "2"]], [["1"], ["2"]], [["1"], ["1", "2"]]], ids=["together", "apart", "all each time"]
)
@pytest.mark.parametrize("ids_again", ["abc", "ab", "abcd"])
def test_a_job_that_was_submitted_again_keeps_its_prompts(tmp_path, nights, ids_again):
    for folder, ids, status in (("1", "abc", 500), ("2", ids_again, 200)):
        (tmp_path / folder).mkdir()
        write(tmp_path / folder / "input.jsonl", [line(id, f"{id}?") for id in ids])
        write(tmp_path / folder / "output.jsonl", [result(id, f"{id}!", status) for id in ids])
    for folders in nights:
        ja.append([tmp_path / folder for folder in folders], folder=tmp_path / "store")
    assert exchanges(ja.read(tmp_path / "store")) == exchanges(ja.read(tmp_path / "1", tmp_path / "2"))
    assert not ja.append(tmp_path / "1", tmp_path / "2", folder=tmp_path / "store").changed


@pytest.mark.parametrize(
    "nights",
    [
        "1/input 1/errors; 2/output; 2/input",
        "1/input 1/errors; 2/input; 2/output",
        "a_input a_errors; a_input a_errors b_input b_output",
        "a_input a_errors b_input b_output",
    ],
)
def test_the_files_of_a_second_job_may_come_in_any_order(tmp_path, nights):
    rows = {"input": [line(id, f"{id}?") for id in "ab"], "errors": [result(id, status=500) for id in "ab"]}
    rows["output"] = [result(id, f"{id}!") for id in "ab"]
    for night in nights.split(";"):
        paths = [tmp_path / f"{name}.jsonl" for name in night.split()]
        for path in paths:
            path.parent.mkdir(exist_ok=True)
            write(path, rows[path.stem.rpartition("_")[2]])
        ja.append(paths, folder=tmp_path / "store")
    assert exchanges(ja.read(tmp_path / "store")) == [("a?",), ("a?", "a!"), ("b?",), ("b?", "b!")]


def test_a_job_that_has_moved_is_no_second_job(tmp_path):
    (tmp_path / "running").mkdir()
    write(tmp_path / "running" / "input.jsonl", [line("a")])
    ja.append(tmp_path / "running", folder=tmp_path / "store")
    done = (tmp_path / "running").rename(tmp_path / "done")
    write(done / "output.jsonl", [result("a")])
    assert [ja.append(done, folder=tmp_path / "store").changed for _ in "12"] == [True, False]
    assert not ja.append(done.rename(tmp_path / "old"), folder=tmp_path / "store").changed
    assert exchanges(ja.read(tmp_path / "store")) == [("Hi", "Hello")]


def test_a_job_that_was_submitted_again_from_its_own_folder_keeps_its_prompts(tmp_path):
    (job := tmp_path / "job").mkdir()
    write(job / "input.jsonl", [line(id, f"{id}?") for id in "ab"])
    for name, status in (("errors", 500), ("output", 200)):
        write(job / f"{name}.jsonl", [result(id, f"{id}!", status) for id in "ab"])
        ja.append(job, folder=tmp_path / "store")
    export = ja.read(tmp_path / "store")
    assert exchanges(export) == [("a?",), ("a?", "a!"), ("b?",), ("b?", "b!")] and not export.rejected


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"since": "2026-03-02"}, {"since": "2026-03-01"}),
        ({"until": "2026-03-02"}, {"until": "2026-03-03"}),
        ({"since": "2026-03-01"}, {"since": "2026-03-02"}),
        ({"model": ["a", "b"]}, {"model": "a"}),
        ({"where": "model <> 'c'"}, {"where": "model <> 'b'"}),
        ({"where": ["model = 'a'", "source = 'ProofNet'"]}, {}),
    ],
)
def test_an_export_of_an_export_keeps_both_filters(tmp_path, first, second):
    def calls(start):
        return [chat(start + n, f"2026-03-0{1 + n % 3}T12:00:00Z", "abc"[n // 3]) for n in range(9)]

    ja.export(*ja.read_all(calls(0), SAMPLES / "lean" / "problems.jsonl", **first), folder=tmp_path / "first")
    ja.export(*ja.read_all(tmp_path / "first", **second), folder=tmp_path / "second")
    before = stored(tmp_path / "second", "requests").height
    ja.append(calls(100), folder=tmp_path / "second")
    assert stored(tmp_path / "second", "requests").height == 2 * before < 18


def test_dates_of_another_time_zone_are_not_applied_to_more_logs(tmp_path):
    ja.read([chat(0)], since="2026-03-01").write_parquet(tmp_path / "first")
    ja.read(tmp_path / "first", tz="Asia/Tokyo", since="2026-02-01").write_parquet(tmp_path / "second")
    before = contents(tmp_path / "second")
    with pytest.raises(ja.UsageError, match="cannot be applied to more logs"):
        ja.append([chat(1)], folder=tmp_path / "second")
    assert contents(tmp_path / "second") == before


def test_prices_may_come_with_a_later_append(cli, tmp_path):
    assert cli("export", SAMPLES / "mistral", "-o", tmp_path / "w", "--append").code == 0
    later = cli("export", SAMPLES / "threads", "-o", tmp_path / "w", "--append", "--prices", PRICES)
    assert later.code == 0 and "voxtral" in later.err


def test_a_stored_schema_still_finds_the_files_that_it_refers_to(tmp_path):
    (tmp_path / "schemas").mkdir()
    references = {"a": {"$ref": "near.json"}, "b": {"$ref": "../near.json"}}
    write(tmp_path / "schemas" / "record.json", [{"properties": references}])
    write(tmp_path / "schemas" / "near.json", [{"anyOf": [{"type": "integer"}, {"type": "null"}]}])
    write(tmp_path / "near.json", [{"type": "string"}])
    ja.append([{"a": 1}], folder=tmp_path / "store", schema=tmp_path / "schemas" / "record.json")
    ja.append([{"a": 2, "b": "x"}, {"a": "x"}, {"b": 1}], folder=tmp_path / "store")
    assert stored(tmp_path / "store", "issues")["field"].to_list() == ["a", "b"]
