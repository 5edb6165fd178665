"""`export --to jsonl`."""

import json

import pytest
from support import DATA, EXTRACT, GOLD, JUDGES, log, rows_of, token, write

import jsonl_analytics as ja

GREP = DATA / "lmc-grep"


@pytest.mark.parametrize("size", [3000, 1 << 20])
@pytest.mark.parametrize("keep", ["all", "message", "token"])
def test_it_gives_the_rows_of_lmc_grep(cli, tmp_path, chunk_size, keep, size):
    chunk_size(size)
    patterns = ("--select", "^[A-G]", "--select", "~^Eli", "--keep", keep)
    assert cli("export", GREP / "log.jsonl.gz", *patterns, "--to", "jsonl", "-o", tmp_path / "out").code == 0
    assert rows_of(tmp_path / "out") == rows_of(GREP / f"{keep}.jsonl.gz")


def test_records_keep_their_text_and_each_gets_a_line(tmp_path):
    lines = [json.dumps(token(n)).replace("-1.5", "-1.50e0") for n in range(14)]
    pretty = json.dumps(token(14, "a\n  b"), indent=2)
    text = "\r\n".join(
        ["\ufeff" + lines[0], "a title", lines[1] + lines[2], lines[3] + ",", '{"us', *lines[4:], pretty]
    )
    (tmp_path / "log").write_text(text, "utf-8")
    assert ja.read(tmp_path / "log").write_jsonl(tmp_path / "out")["rows"].item() == 15
    *written, last = (tmp_path / "out").read_bytes().decode().removesuffix("\n").split("\n")
    assert (written, json.loads(last)) == (lines, token(14, "a\n  b"))


@pytest.mark.parametrize("name", ["one-line.json", *(f"a.jsonl.{end}" for end in ("gz", "zst", "bz2", "xz"))])
def test_arrays_and_compression(tmp_path, name):
    rows = [token(n) for n in range(20)]
    (tmp_path / "log").write_text(json.dumps(rows))
    ja.read(tmp_path / "log").write_jsonl(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(b"{") == name.endswith("json")
    ja.read(tmp_path / name).write_jsonl(tmp_path / "again")
    assert rows_of(tmp_path / "again") == rows


def test_only_the_rows_own_select_is_marked(tmp_path):
    rows = [
        token(0, "select"),
        token(1) | {"meta": {"select": True}},
        token(2, '"select": true') | {"select": True},
    ]
    ja.read(write(tmp_path / "log", rows)).where("token = 0").write_jsonl(tmp_path / "out")
    assert rows_of(tmp_path / "out") == [row | {"select": row["token"] == 0} for row in rows]


def test_other_formats_lose_the_records_that_are_left_out(tmp_path):
    problems = rows_of(GOLD)
    twice = ja.read(write(tmp_path / "gold", problems + problems), where="expected_verdict = 'NO'")
    twice.write_jsonl(tmp_path / "clean")
    assert rows_of(tmp_path / "clean") == [row for row in problems if row["expected_verdict"] == "NO"]
    ja.read(EXTRACT, drop_repeats=True).write_jsonl(tmp_path / "calls")
    assert ja.mistral.usage(ja.read(tmp_path / "calls"))["repeated_requests"].item() == 0


def test_refusals(cli, tmp_path):
    unnamed = [write(tmp_path / name, [{"id": "a", "verdict": "YES"}]) for name in ("x", "y")]
    for words, cause in [
        ([DATA / "export-v1", "--format", "lean"], "an export has no source text"),
        ([log("2gram.we"), log("3gram.we")], "--merge"),
        (unnamed, "one judge"),
        ([GOLD, JUDGES[0]], "--format"),
        ([GOLD, "--keep", "token"], "does not apply"),
        ([GOLD, "--no-text"], "do not go with"),
    ]:
        result = cli("export", *words, "--to", "jsonl", "-o", tmp_path / "out")
        assert (result.code, cause in result.err, (tmp_path / "out").exists()) == (2, True, False), result.err
    assert "--overwrite" in cli("export", GOLD, "--to", "jsonl", "-o", unnamed[0]).err
    with pytest.raises(ja.UsageError, match="source_text=True"):
        ja.read(GOLD, tables=()).write_jsonl(tmp_path / "out")
