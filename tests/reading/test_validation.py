"""The fast proof, `jsonschema-rs` on the general path, `jsonschema` and the published schema agree."""

import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft7Validator
from support import assert_same_tables, log, shared, tables, token, write

import jsonl_analytics as ja
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.validation import columns, ledger

OURS = Draft7Validator(FORMATS["lmchallenge"].rules.schema)
AWKWARD = [
    "",
    '"',
    "\\",
    '\\"',
    ",",
    ", ",
    '", "',
    '","',
    "]",
    "], [",
    "]]",
    '"],',
    "null",
    "é",
    "🙂",
    "\n",
    "\0",
    "\u2028",
    '"results": [[',
    " ",
]
TEXT = st.lists(st.sampled_from([*AWKWARD, "a", "b"]), max_size=2).map("".join)
NUMBER = st.one_of(st.floats(-50, 0), st.floats(allow_nan=False, allow_infinity=False), st.integers(-9, 1))
ODD = st.sampled_from([None, True, -1, 1.5, 3.0, 2**63, "1", [], [[]], [[1]], ["a"], {}])
CANDIDATE = st.tuples(TEXT, st.floats(-9, 0), st.none() | NUMBER)
PAYLOADS = {
    "logp": st.none() | NUMBER,
    "select": st.booleans(),
    "completions": st.lists(st.lists(TEXT, max_size=3), max_size=3),
    "results": st.lists(CANDIDATE | st.tuples(TEXT, NUMBER, NUMBER, NUMBER), max_size=3),
    "note": TEXT | NUMBER,
}


@st.composite
def logs(draw):
    keys = draw(st.sets(st.sampled_from(list(PAYLOADS))))
    order = draw(st.permutations([*token(), "verbatim", *(key for key in PAYLOADS if key != "logp")]))
    style = {
        "separators": draw(st.sampled_from([(", ", ": "), (",", ":"), (",  ", " : ")])),
        "ensure_ascii": draw(st.booleans()),
    }
    lines = []
    for number in range(draw(st.integers(1, 6))):
        row = token(
            number, draw(TEXT), draw(st.none() | TEXT), **{k: draw(PAYLOADS[k]) for k in sorted(keys)}
        )
        row |= {"verbatim": draw(TEXT)} if "results" in row else {}
        if draw(st.integers(0, 4)) == 0:
            row[draw(st.sampled_from(order))] = draw(ODD)
        if draw(st.integers(0, 9)) == 0:
            row.pop(draw(st.sampled_from(order)), None)
        lines.append(json.dumps({key: row[key] for key in order if key in row}, **style))
    return lines


@settings(max_examples=80)
@given(logs())
def test_both_paths_give_the_verdict_and_values_of_jsonschema(tmp_path_factory, lines):
    (path := tmp_path_factory.mktemp("paths") / "log").write_text("\n".join(lines), "utf-8")
    fast = ja.read(path, format="lmchallenge")
    found = tables(fast)
    valid = {line: row for line, row in enumerate(map(json.loads, lines), 1) if OURS.is_valid(row)}
    assert found["tokens"].select("line", "user_id", "token", "target", "logp", "selected").rows() == [
        (line, row["user"], row["token"], row["target"], row.get("logp"), row.get("select", True))
        for line, row in valid.items()
    ]
    assert found["completions"].rows() == [
        (line, at, rank, text)
        for line, row in valid.items()
        for at, texts in enumerate(row.get("completions", []))
        for rank, text in enumerate(texts, 1)
    ]
    assert found["candidates"].drop("position", "is_target").rows() == [
        (line, *[*result, None][:4]) for line, row in valid.items() for result in row.get("results", [])
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(columns, "MAX_LAYOUTS", 0)
        general = ja.read(path, format="lmchallenge")
        assert all(frame.equals(found[name]) for name, frame in tables(general).items())
    assert "invalid_value" not in fast.issues["code"], "a rejection has no cause"


@settings(max_examples=100)
@given(logs())
def test_our_schema_differs_from_the_published_one_only_in_positions(lines):
    text = shared("specs/lmchallenge-log-schema.txt").read_text()
    published = Draft7Validator(json.loads(text[text.index("{") :]))
    for row in map(json.loads, lines):
        positions = (row[key] for key in ("message", "token", "character"))
        assert OURS.is_valid(row) == (
            published.is_valid(row) and all(0 <= n < 2**63 and n % 1 == 0 for n in positions)
        )


@pytest.mark.parametrize("name", ["3gram.we", "3gram.wc", "3gram.wr"])
def test_real_logs_take_the_fast_path_and_lose_nothing_by_it(monkeypatch, name):
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "judge", lambda *_: pytest.fail("a line took the general path"))
        fast = ja.read(log(name))
    monkeypatch.setattr(columns, "MAX_LAYOUTS", 0)
    assert_same_tables(fast, ja.read(log(name)))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r\r\n", " \r\n", ",\r\n"])
@pytest.mark.parametrize("last", ["logp", "token", "select", "user", "target"])
def test_the_last_value_of_a_line_is_read_whole(tmp_path, ending, last):
    rows = [token(10 + n, 'a"' if n == 3 else " b ", None, logp=-1.25, select=n > 1) for n in range(12)]
    rows[5]["token"] = 15.0
    lines = (json.dumps({key: row[key] for key in sorted(row, key=last.__eq__)}) + ending for row in rows)
    (path := tmp_path / "log").write_bytes("".join(lines).encode())
    assert ja.read(path)["tokens"].select(
        "user_id", "token", "target", "logp", "selected"
    ).collect().rows() == [(None, row["token"], row["target"], -1.25, row["select"]) for row in rows]


def test_all_faults_of_a_row_are_found_in_one_pass(tmp_path):
    row = {
        "user": 3,
        "message": -1,
        "token": float("nan"),
        "target": "a",
        "results": [["a", "-3.0", 1], ["b", 0]],
    }
    issues = ja.read(write(tmp_path / "log", [token(), row])).issues
    assert set(issues.select("field", "code").rows()) == {
        ("user", "wrong_type"),
        ("message", "out_of_range"),
        ("token", "not_finite"),
        ("character", "missing_field"),
        ("verbatim", "missing_field"),
        ("results[0][1]", "wrong_type"),
        ("results[1]", "wrong_length"),
    }
    assert 'the error score must be a number, found "-3.0"' in issues["message"]


@pytest.mark.parametrize("size", [50, 300, 1 << 20])
def test_order_is_checked_for_each_user_across_chunks(tmp_path, chunk_size, size):
    chunk_size(size)
    rows = [
        token(0),
        token(0, user=None),
        token(1),
        token(1, user=None),
        token(1),
        token(0, user=None),
        token(2),
    ]
    assert ja.read(write(tmp_path / "log", rows)).issues.filter(code="out_of_order")["line"].to_list() == [
        5,
        6,
    ]


def test_a_whole_number_beyond_a_float_counts_as_infinite(tmp_path):
    run = ja.read(write(tmp_path / "log", [token(0, logp=-(10**400)), token(1) | {"message": 10**400}]))
    assert run.issues["code"].to_list() == ["non_finite_as_null", "not_finite"]


def test_unknown_keys_are_kept(tmp_path):
    extra = {"id": 10**30, "deep": {"a": [1]}}
    run = ja.read(write(tmp_path / "log", [token(0) | extra, token(1)]))
    assert [
        json.loads(text) for text in run["tokens"].filter(pl.col("extra").is_not_null()).collect()["extra"]
    ] == [extra]
