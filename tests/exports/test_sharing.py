"""CSV exports, and outputs without users' text."""

import csv

import polars as pl
import pytest
from batch_jobs import line, result
from support import (
    GOLD,
    chat,
    inferred,
    rows_of,
    stored,
    token,
    write,
)

import jsonl_analytics as ja


def test_csv_keeps_text_as_text(tmp_path, limit):
    limit(MAX_CSV_ROWS=4)
    targets = ["=1+1", "-", "@a", "007", "café", 'a,"b"\n']
    ja.read(write(tmp_path / "log", [token(n, text) for n, text in enumerate(targets)])).write_csv(
        tmp_path / "out"
    )
    rows = []
    for name in ("tokens.csv", "tokens-2.csv"):
        path = tmp_path / "out" / "tokens" / name
        assert path.read_bytes().startswith(b"\xef\xbb\xbf")
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows += csv.DictReader(file)
    assert [row["target"] for row in rows] == ["'=1+1", "'-", "'@a", "'007", *targets[4:]]
    assert rows[0]["logp"] == "-1.5"
    with pytest.raises(ja.InputError, match="CSV"):
        ja.read(tmp_path / "out")


def test_no_text_leaves_users_text_out_of_everything(cli, tmp_path):
    secret = "SECRET"
    (logs := tmp_path / "logs").mkdir()
    payload = {"completions": [[secret]], "verbatim": secret, "results": [[secret, 0, 0]], secret: "\ud800"}
    write(logs / "lm", [token(0, secret, secret, **payload), token(1, logp=secret)])
    write(
        logs / "lean",
        [rows_of(GOLD)[0] | dict.fromkeys(["problem_nl", "lean_code", "gold_explanation"], secret)],
    )
    call = {"content": secret, "tool_calls": [{"function": {"name": "f", "arguments": secret}}]}
    write(
        logs / "api",
        [
            chat(secret, secret, answer=call, metadata={"a": secret}),
            chat() | {"response": {"detail": secret}},
        ],
    )
    (logs / "notes").write_text(secret)
    assert cli("export", logs, "-o", tmp_path / "out", "--no-text", "--select", secret).code == 0
    texts = [str(pl.read_parquet(path).rows()) for path in (tmp_path / "out").glob("*/*.parquet")]
    texts.append((tmp_path / "out" / "manifest.json").read_text("utf-8"))
    for ending in ("html", "json"):
        assert cli("report", logs, "--no-text", "-o", tmp_path / f"report.{ending}").code == 0
        texts.append((tmp_path / f"report.{ending}").read_text("utf-8"))
    assert not any(secret in text for text in texts)
    assert "--no-text" in cli("report", tmp_path / "out").err


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_without_text_no_digest_confirms_a_guess(cli, tmp_path):
    datasets = ja.read_all(
        [chat(0), chat(0), chat(1)], [token(), token(user="bob")], [line("a"), result("a")]
    )
    for name, has_text in (("full", True), ("one", False), ("other", False)):
        ja.export(*datasets, folder=name, text=has_text)
    for table, column in (
        ("requests", "content_hash"),
        ("requests", "call_hash"),
        ("user_metrics", "fingerprint"),
    ):
        each = [set(stored(tmp_path / name, table)[column].drop_nulls()) for name in ("full", "one", "other")]
        assert len(set().union(*each)) == 3 * len(each[0]) > 0
    assert (
        len({stored(tmp_path / name, "run_metrics")["fingerprint"].item() for name in ("full", "one")}) == 1
    )
    by_message = (ja.report(datasets[1], by="message", text=has_text).to_dict() for has_text in (True, False))
    assert (
        len({report["datasets"][0]["tables"]["by_message"][0]["fingerprint"] for report in by_message}) == 2
    )


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_python_hears_of_unpriced_calls_and_of_long_integers():
    logs, prices = (
        ja.read([chat(model="a"), chat(model="b")]),
        pl.DataFrame({"model": ["a"], "input": [1], "output": [1]}),
    )
    with pytest.warns(UserWarning, match="Nothing is priced for b"):
        ja.sql("SELECT r.* FROM requests r", logs, prices=prices)
    with pytest.warns(UserWarning, match="Nothing is priced for b"):
        logs.write_parquet("store", prices=prices)
    assert "Nothing is priced for b" in " ".join(ja.append([chat(2)], folder="store").notes)
    with pytest.warns(UserWarning, match="15 digits.* 1 cell of n"):
        ja.sql("SELECT n FROM records", inferred([{"n": -(10**15) - 1}, {"n": 10**15 - 1}]), output="n.csv")
