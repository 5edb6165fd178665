"""Generated SQL agrees with DuckDB, or is refused. The manual lists the differences of dialect."""

import datetime
import json
import math
import random
import re
from decimal import Decimal

import duckdb
import polars as pl
import pytest
from support import token

import jsonl_analytics as ja


def made_up_rows():
    draw = random.Random(1)

    def sometimes(value):
        return None if draw.random() < 0.2 else value

    return [
        {
            "id": number,
            "small": sometimes(draw.randint(-9, 9)),
            "ms": sometimes(draw.choice([49, 98, 300, 700, 2_000_000_000])),
            "huge": sometimes(2**62 - draw.randint(0, 3)),
            "score": sometimes(draw.choice([0.25, 0.7, -1.5, 2.5, 10.0])),
            "ok": sometimes(draw.random() < 0.3),
            "word": sometimes(draw.choice(["a", "B", "ab", ""])),
            "digits": sometimes(draw.choice(["10", "10.0", "3", "2.5"])),
            "mixed": sometimes(draw.choice([10, 2.5, 3, "timeout"])),
            "day": sometimes(f"2026-03-0{draw.randint(1, 5)}"),
            "moment": sometimes(f"2026-03-0{draw.randint(1, 5)}T{draw.randint(0, 23):02}:30:00Z"),
            "free": sometimes({"1": draw.choice([10, 2.5, 3])}),
        }
        for number in range(40)
    ]


# Each choice ends in a semicolon. A name in braces stands for any choice of that rule.
GRAMMAR = {
    "value": "small; ms; score; id; small; ms; score; id; huge; 2; -3; 0.7; 1.0; 1000000000",
    "number": """{value}; {value}; {value}; {value}; {value}; {value}; {value}; {value}; {value}; {value};
        {number} + {number}; {number} - {number}; {number}*{number}; ({number} - {number}); -({number});
        {number} / 49; {number}/1000; 1.0 * {number} / (id + 1); FLOOR(ms / 49); id % 3; ABS({number});
        COALESCE({number}, 0); CASE WHEN {test} THEN {number} ELSE 1 END; LENGTH(word) - 5; ok::INT;
        POWER(small, 2); POWER(ms, 3); TRY_CAST({text} AS DOUBLE); EXTRACT(hour FROM {time}) * 60;
        GREATEST(small, id)""",
    "text": "digits; digits; mixed; word; (free->>'1'); (digits || '')",
    "time": """day; moment; day + INTERVAL '3 hours'; day - INTERVAL '90' MINUTE; day + INTERVAL '1 day';
        day + INTERVAL 6 HOUR;
        moment - INTERVAL '2 days'; CAST(moment AS DATE) + INTERVAL '1 day 12 hours'""",
    "sign": "=; <>; !=; <; <=; >; >=",
    "test": """{number} {sign} {number}; {number} {sign} {number}; {number} {sign} {value}; ok; NOT ok;
        {number} BETWEEN {value} AND {number}; {number} NOT IN (1, 2.5, 49); ms / 1000 {sign} 0.7;
        {text} {sign} 2.5; {text} {sign} 10; {text} IN (10, 4); {text} {sign} 'a'; word LIKE 'a%';
        {time} {sign} {time}; {time} {sign} '2026-03-03'; {time} {sign} {value}; {number} IS NULL;
        small IS DISTINCT FROM 2; {test} AND {test}; ({test} OR {test}); NOT ({test})""",
    "total": """SUM({number}); SUM({number}); SUM(ok); SUM({test}); COUNT(*); COUNT({number}); AVG({number});
        COUNT(DISTINCT small); MIN({number}); MAX({number}); SUM(ms) FILTER (WHERE {test}); MEDIAN(score);
        STDDEV(small)""",
    "measure": """{total}; {total} - {total}; {total} * {total}; 1.0 * {total} / (COUNT(*) + 1);
        {total} > {total}; -{total}; MAX({time})""",
    "query": """SELECT id, {number} FROM records; SELECT id, {time} FROM records;
        SELECT id, {test} FROM records; SELECT {measure} FROM records;
        SELECT {measure} FROM records WHERE {test}; SELECT word, {measure} FROM records GROUP BY word;
        SELECT small * 2, {measure} FROM records GROUP BY small * 2 HAVING COUNT(*) - SUM(ok) > 1;
        SELECT FLOOR(ms / 49) * 2, {total} FROM records GROUP BY 1 ORDER BY FLOOR(ms / 49) * 2;
        SELECT word, 1 FROM records GROUP BY word ORDER BY SUM(ok) - SUM({test}) NULLS LAST, word LIMIT 2;
        WITH t AS (SELECT ok, {total} AS n FROM records GROUP BY ok) SELECT ok, n - 50, n / 49 FROM t;
        SELECT id, SUM({number}) OVER (PARTITION BY ok) - SUM(ok) OVER (ORDER BY id) FROM records""",
}


def generated(rule, draw):
    choice = draw.choice(GRAMMAR[rule].split(";")).strip()
    return re.sub(r"\{(\w+)\}", lambda inner: generated(inner[1], draw), choice)


@pytest.fixture(scope="module")
def records():
    return ja.read(made_up_rows(), schema="infer")


@pytest.fixture(scope="module")
def duck(records):
    connection = duckdb.connect(config={"threads": 1})
    connection.execute("SET TimeZone = 'UTC'")
    connection.register("records", records["records"].collect())
    return connection


def comparable(value):
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=datetime.UTC).timestamp()
    if isinstance(value, datetime.date):
        return comparable(datetime.datetime.combine(value, datetime.time()))
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def same_rows(ours, theirs):
    def same(one, other):
        if isinstance(one, float) or isinstance(other, float):
            return None not in (one, other) and math.isclose(one, other, rel_tol=1e-11, abs_tol=1e-9)
        return one == other

    sides = [
        sorted(([*map(comparable, row)] for row in rows), key=lambda row: repr(row[0]))
        for rows in (ours, theirs)
    ]
    pairs = (pair for rows in zip(*sides, strict=True) for pair in zip(*rows, strict=True))
    return len(ours) == len(theirs) and all(same(*pair) for pair in pairs)


def by_duckdb(duck, query):
    """None where it refuses."""
    try:
        return duck.sql(query).pl().rows()
    except duckdb.Error:
        return None


def test_queries(records, duck):
    agreed = 0
    for query in (generated("query", random.Random(seed)) for seed in range(400)):
        try:
            ours = records.sql(query).rows()
        except ja.UsageError:
            continue
        if (theirs := by_duckdb(duck, query)) is not None:
            assert same_rows(ours, theirs), query
            agreed += 1
    assert agreed > 280


def test_conditions(records, duck):
    agreed = 0
    for condition in (generated("test", random.Random(seed)) for seed in range(200)):
        try:
            ours = records.where(f"{condition} OR id = 0")["records"].select("id").collect().rows()
        except ja.UsageError:
            continue
        if (theirs := by_duckdb(duck, f"SELECT id FROM records WHERE {condition} OR id = 0")) is not None:
            assert same_rows(ours, theirs), condition
            agreed += 1
    assert agreed > 130


@pytest.mark.parametrize(
    ("query", "remedy"),
    [
        ("SELECT SUM(huge) FROM records", r"CAST\(column AS DOUBLE\)"),
        ("SELECT huge + huge + huge > 0 FROM records", "too large"),
        ("SELECT huge * huge * 16 * 16 FROM records", "too large"),
        ("SELECT POWER(ms, 3) FROM records", "too large"),
        ("SELECT free->>'1' > 2.5 FROM records", r"CAST\(free->>'1' AS DOUBLE\)"),
        ("SELECT 1 FROM (SELECT digits AS n FROM records) t WHERE n BETWEEN 1.5 AND 5.5", r"CAST\(n AS"),
        ("SELECT COALESCE(mixed, 0) <= 0.5 FROM records", "TRY_CAST"),
        ("SELECT MAX(digits) > 2.5 FROM records", r"CAST\(digits AS"),
        ("SELECT CASE digits WHEN 10.0 THEN 1 END FROM records", "CAST"),
        ("SELECT 1 < LENGTH(word) < 5 FROM records", "chained"),
        ("SELECT MAX(moment) > COUNT(*) FROM records", "is a time"),
        ("SELECT moment - day > 1 FROM records", "INTERVAL"),
        ("SELECT score" + " / 2" * 30 + " FROM records", "too long"),
    ],
)
def test_a_refusal_says_what_to_write(records, query, remedy):
    with pytest.raises(ja.UsageError, match=remedy):
        records.sql(query)


def test_text_that_is_no_number_equals_none(records):
    counts = records.sql("SELECT SUM(mixed = 10), SUM(mixed <> 10), SUM(mixed NOT IN (10, 3)) FROM records")
    values = [row["mixed"] for row in made_up_rows() if row["mixed"] is not None]
    tens = values.count(10)
    assert counts.row(0) == (tens, len(values) - tens, values.count(2.5) + values.count("timeout"))


def test_text_stays_text_beside_a_long_id_or_other_text():
    ids = ja.read(
        [{"id": text} for text in ("123456789012345678901", "123456789012345678902", "1e-20", "x")],
        schema="infer",
    )
    counts = ids.sql("SELECT SUM(id = 123456789012345678901), SUM(id = 0), SUM(id IN ('x', 7)) FROM records")
    assert counts.row(0) == (1, 0, 1)


def test_casts_change_no_name_or_type(records):
    query = """SELECT id + 1, small * ms, POWER(ms, 2), score / 2, digits = 10, day + INTERVAL '1 day',
        'x' || word, SUBSTR(word, 1 + 0, id + 1) AS start FROM records"""
    assert (
        records.sql(query).schema == pl.SQLContext(records=records["records"]).execute(query).collect_schema()
    )


def test_the_differences_of_dialect_are_as_the_manual_says(records):
    assert records.sql("SELECT small FROM records ORDER BY small DESC")["small"][0] is None
    row = records.sql(
        "SELECT ROUND(score), CAST(-score - 0.2 AS INT), id % 0 FROM records WHERE score = 2.5"
    ).row(0)
    assert row == (2, -2, None)


@pytest.mark.parametrize(
    "key", ["over", "interval", "select", "exists", "all", "trim", "current_date", "end"]
)
def test_a_key_may_be_a_word_of_sql(key):
    own_schema = ja.read([{key: number} for number in range(6)], schema="infer")
    for condition in (f"{key} > 3", f"(4 < {key} + 1)", f"{key} IN (4, 5)"):
        assert own_schema.where(condition)["records"].collect().height == 2


def test_a_condition_says_how_many_rows_it_left_out_for_a_null(records):
    words = [row["word"] for row in made_up_rows()]
    nulls, left_out = words.count(None), words.count(None) + words.count("a")
    (note,) = records.where("word != 'a'").notes()
    assert f"leaves out {left_out} of 40 records, of which {nulls} have a null" in note
    tokens = ja.read([token(0), token(1, logp=None), token(2, logp=None) | {"select": False}])
    assert "of which 1 has a null" in json.dumps(tokens.where("logp <> 0").notes())
