"""CSV exports, and outputs without users' text."""

import csv

import polars as pl
import pytest
from support import (
    GOLD,
    chat,
    rows_of,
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
