"""Tables of facts."""

from datetime import date

import duckdb
import pandas as pd
import polars as pl
import pytest
from support import GOLD, JUDGES, assert_same_tables, chat, inferred, rows_of, token, write

import jsonl_analytics as ja

USERS = ["ann", "bö", "007", None, "cy"]
FACTS = {"user": ["ann", "bö", "007"], "locale": ["en", "dé", None], "weight": [1.5, 2.0, 3.25]}
JOINED = [("en", 1.5), ("dé", 2.0), (None, 3.25), (None, None), (None, None)]
PLAIN = "user,locale,weight\nann,en,1.5\nbö,dé,2\n007,,3.25\n"


@pytest.fixture
def run(tmp_path, chunk_size):
    chunk_size(200)
    return ja.read(write(tmp_path / "log.jsonl", [token(user=user) for user in USERS]))


def joined(run, table):
    return run.join(table)["tokens"].select("locale", "weight").collect().rows()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "People, as of, March\n" + PLAIN.replace("\nbö", ",\n# one, two, three, four\nbö"),
        PLAIN.replace(",", "\t").replace("\n", "\r\n"),
        "sep=;\nPeople, as of March;;\n;;\n" + PLAIN.replace(",", ";").replace(".", ","),
        "People, as of March\n\n# Ask Ann, or Bo, first\n" + PLAIN + ",,\n\n",
        ',User ID, Locale ,WEIGHT,\n,ann , en,"1.5",\n,bö,dé,2,\n,007,,3.25,\n',
        '{"user": "ann", "locale": "en", "weight": 1.5}\n\n{"weight": 2, "user": "bö", "locale": "dé"}\n'
        '{"user": "007", "weight": 3.25}',
    ],
)
def test_a_table_as_people_save_it(run, tmp_path, text, encoding):
    (tmp_path / "people").write_bytes(text.encode(encoding))
    assert joined(run, tmp_path / "people") == JOINED


def test_parquet_and_frames(run, tmp_path):
    pl.DataFrame(FACTS).write_parquet(tmp_path / "people.parquet")
    for table in (tmp_path / "people.parquet", pl.LazyFrame(FACTS), pd.DataFrame(FACTS).set_index("user")):
        assert joined(run, table) == JOINED


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1;2", [1, 2]),
        ("01;2", ["01", "2"]),
        ("TRUE;false", [True, False]),
        ("1,234;5", ["1,234", "5"]),
        ("1,234;0,5", [1.234, 0.5]),
        ("1.1;1.10", ["1.1", "1.10"]),
        ("1;n/a", ["1", "n/a"]),
        ("1.234,50;2.000", [1234.5, 2000]),
        ("1,234,567;5", [1234567, 5]),
        ("192.168.100.200;10.100.100.100", ["192.168.100.200", "10.100.100.100"]),
        *(
            (cells, [date(2026, 1, 15), date(2026, 2, 3)])
            for cells in (
                "2026-01-15;2026-02-03",
                "1/15/2026;2/3/2026",
                "15/01/2026;3/2/2026",
                "15.1.2026;3.2.2026",
            )
        ),
    ],
)
def test_a_column_is_typed_only_beyond_doubt(run, tmp_path, cells, values):
    (tmp_path / "t").write_text("user;x\nann;{}\ncy;{}\n".format(*cells.split(";")))
    assert run.join(tmp_path / "t")["tokens"].collect()["x"].drop_nulls().to_list() == values


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("user,a\nann,1\n\nann,1\n", ':4: "ann" already has a row, on line 2'),
        ("user,a\nann,1\n,2\n", ":3: the row has no user"),
        ("user,a\nann,1,2\nbo,1\ncy,1\n", ":2: more cells than headings"),
        ('user,a\nann,"1\ncy,2\n', ":2: not readable as CSV"),
        ("user,since\nann,2/3/2026\n", "since: 2/3/2026 may have the day or the month first"),
        ("user,a,A\nann,1,2\n", "name one column"),
        ("user,a,\nann,1,2\n", "no heading"),
        ("user,logp\nann,1\n", "already has logp"),
        ("correct_after,a\ntrue,1\n", "cannot be the key"),
        ("usr,a\nann,1\n", "did you mean 'user'"),
        ("user\nann\n", "no row of headings"),
        ("user,a\n", "no facts"),
        ('{"user": "ann", "a": 1}\n{"user"\n', ":2: not valid JSON"),
        ("PAR1", "cut short"),
        ("PK\x03\x04", "save it as CSV"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(cli, run, tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    result = cli("report", tmp_path / "log.jsonl", "--join", tmp_path / "t.csv")
    assert (result.code, cause in result.err) == (2, True), result.err


def test_unmatched_rows_are_counted_and_values_are_never_sql(run):
    facts = pl.DataFrame({"user": ["ann", "cy"], "a') OR (1": ["x' OR '1'='1", "y"]})
    kept = run.join(facts).where("a___or__1 = 'y'")
    assert kept["tokens"].filter("selected").collect()["user_id"].to_list() == ["cy"]
    assert "log.jsonl: the frame has no row for 3 of 5 records" in kept.notes()[0]


def test_a_number_beyond_int64_stays_whole_as_text(run):
    facts = pl.DataFrame({"user": ["ann"], "hash": pl.Series([2**63], dtype=pl.UInt64)})
    assert run.join(facts)["tokens"].collect()["hash"][0] == str(2**63)


def test_the_key_may_be_a_number_inside_json(tmp_path):
    calls = ja.read(write(tmp_path / "calls", [chat(n, metadata={"customer": n % 3}) for n in range(7)]))
    plans = pl.DataFrame({"metadata.customer": [0.0, 1.0, 2.0], "plan": ["free", "paid", "free"]})
    usage = ja.mistral.usage(calls.join(plans), "plan")
    assert usage.select("plan", "requests").rows() == [("free", 5), ("paid", 2)]


def test_an_export_keeps_the_columns(cli, run, tmp_path):
    with_facts = run.join(pl.DataFrame(FACTS))
    with_facts.write_parquet(tmp_path / "out")
    assert duckdb.sql(f"SELECT locale, weight FROM '{tmp_path}/out/tokens/*.parquet'").fetchall() == JOINED
    assert_same_tables(ja.read(tmp_path / "out"), with_facts)
    other = write(tmp_path / "other.jsonl", [token()])
    assert ja.read(other, tmp_path / "out")["tokens"].collect()["weight"].head(2).to_list() == [None, 1.5]
    with_facts.write_parquet(tmp_path / "shared", text=False)
    assert "locale" not in pl.read_parquet(tmp_path / "shared" / "tokens")


def test_an_output_never_replaces_the_table(cli, run, tmp_path):
    table = tmp_path / "people.csv"
    table.write_text(PLAIN, "utf-8")
    result = cli("sql", "SELECT 1", tmp_path / "log.jsonl", "--join", table, "-o", table)
    assert (result.code, table.read_text("utf-8")) == (2, PLAIN)


def test_judges_by_a_fact_with_the_name_of_an_inner_column():
    ids = [row["id"] for row in rows_of(GOLD)]
    gold = ja.read(GOLD).join(pl.DataFrame({"id": ids, "status": ["old"] * 10 + ["new"] * 22}))
    scores = ja.lean.score(gold, ja.read(JUDGES[0]), "status")
    assert scores.select("status", "problems").rows() == [("new", 22), ("old", 10)]


@pytest.mark.parametrize(
    ("in_records", "in_table", "matches"),
    [
        ([1, 7, 2**60 + 1, 0], ["1.0", "007", f"{2**60}.0", "-0.0"], [0, None, None, 3]),
        ([0.5, 1e-05, 2.0, 1e16], ["0,50", "0.00001", "2", "10000000000000000"], [0, 1, 2, 3]),
        (["1", "007", "7", "x"], ["1.0", "007", "X"], [0, 1, None, None]),
        (["3.10", "3.1"], ["3.1"], [None, 0]),
    ],
)
def test_a_join_matches_equal_numbers(tmp_path, in_records, in_table, matches):
    (table := tmp_path / "facts.csv").write_text(
        "k;row\n" + "".join(f"{k};{at}\n" for at, k in enumerate(in_table))
    )
    joined = inferred([{"k": key} for key in in_records]).join(table)
    assert joined["records"].collect()["row"].to_list() == matches


def test_one_number_twice_is_a_repeated_key():
    with pytest.raises(ja.InputError, match="one number"):
        inferred([{"k": 1}]).join(pl.DataFrame({"k": ["1", "1.0"], "a": [1, 2]}))
