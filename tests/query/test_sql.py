"""SQL on logs gives what DuckDB gives on their export."""

import json

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import EXTRACT, GOLD, JUDGES, PRICES, log, token, with_unpriced_calls, write

import jsonl_analytics as ja


@with_unpriced_calls
def test_every_table_is_that_of_the_export(tmp_path, chunk_size):
    chunk_size(300_000)
    datasets = ja.read_all(log("3gram.wr"), GOLD, JUDGES[0], EXTRACT)
    tables = ja.export(*datasets, folder=tmp_path / "out", prices=PRICES)["table"]
    assert set(ja.sql(None, *datasets)["table"]) == set(tables)
    for table in tables:
        found = ja.sql(f"SELECT * FROM {table}", *datasets, prices=PRICES)
        written = pl.read_parquet(tmp_path / "out" / table)
        assert_frame_equal(
            found.select(pl.exclude("added_at")),
            written.select(pl.exclude("added_at")),
            check_row_order=False,
        )
    query = """SELECT r.model, COUNT(*) AS n, SUM(LENGTH(m.content)) AS size FROM requests r
        JOIN messages m ON r.record = m.record WHERE m.role = 'user' GROUP BY r.model ORDER BY model"""
    views = ", ".join(f"{t} AS (FROM '{tmp_path}/out/{t}/*.parquet')" for t in ("requests", "messages"))
    assert ja.sql(query, *datasets).rows() == duckdb.sql(f"WITH {views} {query}").fetchall()


def test_only_the_tables_that_it_names_are_built():
    (logs,) = ja.read_all(EXTRACT, tables=(), for_query="SELECT 'bodies' FROM tool_calls")
    assert logs.tables == ["requests", "tool_calls", "files", "issues"]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT * FROM token", "did you mean 'tokens'"),
        ("SELECT * FROM requests", "no table 'requests'"),
        ("SELECT t.lgop FROM tokens t", "did you mean 'logp'"),
        ("SELECT user FROM tokens", "did you mean 'user_id'"),
        ("SELECT genre FROM tokens", "extra->>'genre'"),
        ('SELECT * FROM tokens WHERE target = "the"', "single quotes"),
        ("SELECT * FORM tokens", "Expected"),
        ("SELECT * FROM tokens WHERE target > 1", "text with a number"),
    ],
)
def test_a_bad_query_is_refused_before_reading(query, cause):
    steps = []
    with pytest.raises(ja.UsageError, match=cause):
        ja.read_all(log("3gram.we"), for_query=query, progress=lambda *step: steps.append(step))
    assert steps == []


def test_outputs(cli, tmp_path):
    path = write(tmp_path / "my log.jsonl", [token(0, "=1+1") | {"genre": "é"}, token(1, "\x1b[2J")])
    query = """SELECT target, extra->>'genre' AS genre, 1.5 AS x, logp / 0.0 AS y, ARRAY[1, 2] AS pair,
        CAST('2026-03-01 12:00:00' AS TIMESTAMP) AS at FROM tokens"""
    first = {
        "target": "=1+1",
        "genre": "é",
        "x": 1.5,
        "y": None,
        "pair": [1, 2],
        "at": "2026-03-01T12:00:00Z",
    }
    assert cli("sql", query, path, "--json").json["rows"][0] == first
    assert "\\x1b[2J" in cli("sql", query, path).out
    for ending in ("csv", "jsonl", "parquet"):
        assert cli("sql", query, path, "-o", tmp_path / f"rows.{ending}").code == 0
    assert json.loads((tmp_path / "rows.jsonl").read_bytes().splitlines()[0]) == first
    assert (tmp_path / "rows.csv").read_text("utf-8-sig").splitlines()[1].startswith('\'=1+1,é,1.5,,"[1,2]"')
    assert pl.read_parquet(tmp_path / "rows.parquet").row(0)[:5] == ("=1+1", "é", 1.5, None, "[1,2]")
    assert cli("sql", query, path, "-o", tmp_path / "rows.xlsx").code == 2
    assert cli("sql", "SELECT * FROM issues", path, "--json").json == {"rows": []}
    assert "token_outcomes\n  record, run, user_id" in cli("sql", path).out


def test_the_terminal_says_that_it_shows_only_some_rows(cli):
    result = cli("sql", "SELECT record FROM tokens", log("3gram.we"))
    assert len(result.out.splitlines()) == 1002 and "first 1,000 rows" in result.err
