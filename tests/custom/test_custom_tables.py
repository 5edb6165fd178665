"""The tables of a user's own schema, and inferred schemas."""

import json
import random
import subprocess
from datetime import UTC, date, datetime
from itertools import pairwise

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from support import COMMAND, DATA, SAMPLES, assert_same_tables, rows_of, write

import jsonl_analytics as ja

SAMPLE = SAMPLES / "custom"
OURS = ("record", "file", "line", "extra")
KEYS = st.sampled_from(["a", "A", "b", "a.b", "a__b", "", "0", "file", "extra", "value", "é"])
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-3, 3),
    st.sampled_from([2**53 + 1, 2**63, -(2**63), 10**30, 10**400, 2.0, 1e300]),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text("aé\0", max_size=2),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
RECORDS = st.lists(st.dictionaries(KEYS, VALUES, max_size=4), min_size=1, max_size=5)


def steps_of(path):
    """Keys, with None for an item of a list."""
    steps = []
    while path:
        if path.startswith("[]"):
            step, path = None, path[2:]
        elif path.startswith("["):
            step, end = json.JSONDecoder().raw_decode(path, 1)
            path = path[end + 1 :]
        else:
            path = path.removeprefix(".")
            end = min(at for at in (path.find("."), path.find("["), len(path)) if at >= 0)
            step, path = path[:end], path[end:]
        steps.append(step)
    return steps


class Items(dict):
    """A list, by position."""


def put(record, steps, position, value):
    holder = record
    for step, following in pairwise(steps):
        holder = holder.setdefault(
            str(position) if step is None else step, Items() if following is None else {}
        )
    holder[str(position) if steps[-1] is None else steps[-1]] = value


def make_list(record, steps):
    for key in steps[:-2]:
        record = record.setdefault(key, {})
    return record.setdefault(steps[-2], Items())


def merge(holder, extra):
    for key, value in extra.items():
        if isinstance(value, dict) and isinstance(holder.get(key), dict):
            merge(holder[key], value)
        else:
            holder[key] = value


def plain(value):
    if isinstance(value, Items):
        return [plain(value[str(at)]) for at in range(len(value))]
    return {key: plain(item) for key, item in value.items()} if isinstance(value, dict) else value


def recovered(dataset):
    """The records, from nothing but the tables and the profile's paths."""
    records = {record: {} for record in dataset["records"].collect()["record"]}
    columns = ja.custom.profile(dataset).filter(pl.col("path").is_not_null())
    item_steps = {}
    for table, name, path, kind in columns.select("table", "column", "path", "type").rows():
        steps = steps_of(path)
        if None in steps:
            item_steps[table] = steps[: steps.index(None) + 1]
        for row in dataset[table].collect().to_dicts():
            if None in steps:
                make_list(records[row["record"]], item_steps[table])
            if row[name] is not None:
                value = json.loads(row[name]) if kind == "json" else row[name]
                put(records[row["record"]], steps, row.get("position") if None in steps else None, value)
    for record, path, position, value in dataset["blanks"].collect().rows():
        put(records[record], steps_of(path), position, json.loads(value))
    for table, steps in item_steps.items():
        for row in dataset[table].collect().to_dicts():
            if row.get("extra"):
                items = make_list(records[row["record"]], steps)
                merge(items.setdefault(str(row["position"]), {}), json.loads(row["extra"]))
    for record, extra in dataset["records"].select("record", "extra").drop_nulls().collect().rows():
        merge(records[record], json.loads(extra))
    return [plain(record) for record in records.values()]


def exact(value):
    """JSON has one kind of number, and true is not 1."""
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items()}
    return (
        [exact(item) for item in value] if isinstance(value, list) else (value is True, value is False, value)
    )


def loosened(schema):
    """It lays out the same tables, and accepts anything."""
    return {"anyOf": [schema, {}]}


@settings(max_examples=50)
@given(RECORDS)
def test_an_inferred_schema_accepts_its_data_and_the_tables_lose_nothing(records):
    schema = ja.infer_schema(records)
    assert all(map(Draft202012Validator(schema).is_valid, records))
    dataset = ja.read(records, schema=schema)
    assert dataset.issues.height == 0
    assert exact(recovered(dataset)) == exact(records)


@settings(max_examples=50)
@given(RECORDS, RECORDS)
def test_values_that_fit_no_column_are_not_lost_either(models, others):
    dataset = ja.read(models + others, schema=loosened(ja.infer_schema(models)))
    assert exact(recovered(dataset)) == exact(models + others)


@pytest.mark.parametrize(
    "odd",
    [
        {"l": [1, "x", None, 2**70]},
        {"l": {"0": 1}},
        {"m": [{"k": "x", "j": 1}, 7, {}]},
        {"o": 7},
        {"o": {"n": 0.5}},
    ],
)
def test_each_kind_of_misfit_is_kept_and_told(odd):
    model = {"l": [1], "m": [{"k": 1}], "o": {"n": 1}}
    dataset = ja.read([model, odd], schema=loosened(ja.infer_schema([model])))
    assert exact(recovered(dataset)) == exact([model, odd])
    assert set(dataset.issues["code"]) == {"unfit_value"}


def columns(schema, table="records"):
    found = ja.read([{}], schema=schema)[table].collect_schema()
    return {name: dtype for name, dtype in found.items() if name not in OURS}


def test_types_and_unions():
    text, number = {"type": "string"}, {"type": "number"}
    schema = {
        "allOf": [{"properties": {"a": {"type": ["integer", "string"]}}}, {"properties": {"a": number}}],
        "anyOf": [{"properties": {"b": {"type": "boolean"}}}, {"properties": {"c": {"$ref": "#/$defs/day"}}}],
        "if": {"required": ["a"]},
        "then": {"properties": {"d": {"enum": [1, 2.5, None]}}},
        "properties": {
            "mixed": {"anyOf": [text, number]},
            "free": {"type": "object", "additionalProperties": number},
            "tree": {"$ref": "#"},
            "trees": {"type": "array", "items": {"$ref": "#"}},
            "kept": number | {"x-column": "json"},
            "never": False,
        },
        "$defs": {"day": text | {"format": "date"}},
    }
    as_json = dict.fromkeys(("mixed", "free", "tree", "trees", "kept"), pl.String)
    assert columns(schema) == as_json | {"a": pl.Int64, "b": pl.Boolean, "c": pl.Date, "d": pl.Float64}


def test_a_base_that_parent_and_child_share_is_no_recursion():
    base = {"$ref": "#/$defs/base"}
    schema = {"allOf": [base], "properties": {"owner": base}, "$defs": {"base": {"properties": {"id": {}}}}}
    assert list(columns(schema)) == ["owner__id", "id"]


def test_names():
    keys = [
        "Mean Score",
        "Score",
        "score",
        "score_2",
        "select",
        "line",
        "records",
        "größe",
        "得分",
        "1st",
        "a.b",
    ]
    found = columns({"properties": {key: {} for key in keys}})
    assert list(found) == [
        *(
            "mean_score",
            "score_3",
            "score",
            "score_2",
            "select_",
            "line_",
            "records_",
            "größe",
            "得分",
            "_1st",
            "a_b",
        )
    ]


def test_times_become_utc_and_what_is_finer_stays_in_extra():
    times = ["2026-03-01T10:00:00.5+02:00", "2026-03-01T10:00:00.123456789Z"]
    rows = ja.read([{"t": own, "d": own[:10]} for own in times], schema="infer")["records"].collect()
    assert rows.select("t", "d", "extra").rows() == [
        (datetime(2026, 3, 1, 8, 0, 0, 500_000, UTC), date(2026, 3, 1), None),
        (datetime(2026, 3, 1, 10, 0, 0, 123_456, UTC), date(2026, 3, 1), f'{{"t":"{times[1]}"}}'),
    ]


def test_beyond_the_limits_the_rest_stays_as_json(tmp_path):
    record = {f"list{n}": [n] for n in range(60)} | {"wide": {f"k{n}": n for n in range(1200)}, "o": {"a": 1}}
    dataset = ja.read([record], schema="infer")
    assert sum(name.startswith("records__") for name in dataset.tables) == 50
    row = dataset["records"].collect().row(0, named=True)
    assert (row["list59"], json.loads(row["wide"]), row["o__a"]) == ("[59]", record["wide"], 1)
    dataset.write_parquet(tmp_path / "out")
    assert recovered(ja.read(tmp_path / "out")) == [record]


def test_long_chains_of_references_and_a_schema_that_doubles_at_each_level():
    chain = {f"n{n}": {"$ref": f"#/$defs/n{n + 1}"} for n in range(400)} | {"n400": {"type": "integer"}}
    assert columns({"properties": {"v": {"$ref": "#/$defs/n0"}}, "$defs": chain}) == {"v": pl.Int64}
    tree = {
        f"n{n}": {"properties": {side: {"$ref": f"#/$defs/n{n + 1}"} for side in "ab"}} for n in range(40)
    }
    assert len(columns({"$ref": "#/$defs/n0", "$defs": tree | {"n40": {}}})) == 1000


def test_an_export_reads_back_alone_and_gives_each_path(tmp_path):
    dataset = ja.read(SAMPLE, schema=SAMPLE / "schema.json")
    dataset.write_parquet(tmp_path / "out")
    stored = ja.read(tmp_path / "out")
    assert_same_tables(dataset, stored)
    assert ja.custom.metrics(stored, "result.correct").equals(ja.custom.metrics(dataset, "result.correct"))
    manifest = json.loads((tmp_path / "out" / "manifest.json").read_bytes())
    paths = {own["name"]: own.get("path") for own in manifest["tables"]["records__messages"]["columns"]}
    assert paths["role"] == "messages[].role"
    assert manifest["definitions"]["custom"]["schema"] == json.loads((SAMPLE / "schema.json").read_bytes())


def test_the_stored_export_opens():
    stored = ja.read(DATA / "export-v1-custom")
    assert (stored.accepted, stored.rejected, stored.warnings) == (7, 5, 1)
    assert stored["records__messages"].collect().height == 14
    assert ja.custom.metrics(stored, "result.correct")["records"].sum() == 7


def test_without_text_only_listed_strings_and_the_keys_to_group_by_are_left(cli, tmp_path):
    kind = {"anyOf": [{"properties": {"note": {"const": "listed"}}}, {"required": ["id"]}]}
    schema = kind | {
        "properties": {"id": {"type": "string"}, "task": {"enum": ["sums"]}, "team": {"type": "string"}}
    }
    rows = [{"id": "SECRET", "task": "sums", "note": "SECRET", "team": "red", "SECRET": 1}] * 2 + [
        {"task": "SECRET"}
    ]
    words = write(tmp_path / "a.jsonl", rows), "--schema", write(tmp_path / "s.json", [schema]), "--no-text"
    assert cli("export", *words, "--to", "csv", "-o", tmp_path / "out").code == 0
    assert cli("report", *words, "-o", tmp_path / "out" / "page.html").code == 0
    printed = cli("report", *words, "--by", "team", "--json").out
    written = "".join(path.read_text() for path in (tmp_path / "out").rglob("*.*"))
    assert "SECRET" not in printed + written and "sums" in written and '"red"' in printed


@pytest.mark.parametrize("size", [700, 1 << 20])
def test_keys_that_are_data_make_an_object_free_form(chunk_size, size):
    chunk_size(size)
    records = [
        {"by_id": {str(n % 3): 1}, "words": {"the": 1, f"w{n % 50}": 2, f"v{n % 7}": 1}, f"key{n}": 1}
        | {"meta": {"team": "a", "zone": "b", f"run{n}": 1}}
        | ({"late": 1.5} if n > 290 else {})
        for n in range(300)
    ]
    properties = ja.infer_schema(records)["properties"]
    assert list(properties) == ["by_id", "words", "meta", "late"]
    assert properties["by_id"] == properties["words"] == {"type": "object"}
    assert list(properties["meta"]["properties"]) == ["team", "zone"]


def test_the_last_record_counts_and_chunks_make_no_difference(chunk_size):
    records = [*rows_of(SAMPLE / "small.jsonl"), {"id": 7, "started": "soon"}]
    whole = ja.infer_schema(records)
    assert whole["required"] == ["id", "started"] and whole["properties"]["started"] == {"type": "string"}
    dataset = ja.read(records, schema=whole)
    chunk_size(3000)
    assert json.dumps(ja.infer_schema(records)) == json.dumps(whole)
    assert_same_tables(dataset, ja.read(records, schema=whole))


def test_inference_reads_a_pipe():
    words = [*COMMAND, "report", "-", "--schema", "infer", "--json"]
    done = subprocess.run(words, input=b'{"n": 1}\n{"n": 2}\nnoise\n', capture_output=True)
    (dataset,) = json.loads(done.stdout)["datasets"]
    assert (dataset["name"], dataset["metrics"], dataset["rejected"]) == (
        "stdin",
        {"records": 2, "n": 1.5},
        1,
    )


def test_the_schema_command(cli):
    assert cli("schema", SAMPLE / "small.jsonl").json == ja.infer_schema(SAMPLE / "small.jsonl")
    assert "target" in cli("schema", "--format", "lmchallenge").json["required"]
    assert [cli("schema", *words).code for words in ((), ("--format", "custom"))] == [2, 2]


def test_a_frame_keeps_null_where_the_schema_allows_it():
    schema = {"required": ["a"], "properties": {"a": {"type": ["integer", "null"]}, "b": {"type": "integer"}}}
    assert ja.read(pl.DataFrame({"a": [1, None], "b": [None, 2]}), schema=schema).accepted == 2


def test_show_gives_a_line_for_each_value(cli, tmp_path):
    path = write(tmp_path / "a.jsonl", [{"n": 1}, {"n": 2, "l": [{"t": "<b>\x1b"}]}])
    assert (
        cli("show", path, "--schema", "infer", "--where", "n = 2").out
        == f"{path}:2\nn: 2\nl[0].t: <b>\\x1b\n"
    )
    assert "&lt;b&gt;" in ja.custom.show(ja.read(path, schema="infer"))._repr_html_()


def test_reading_only_the_issues_finds_them_all():
    model = {"s": "a", "n": 1, "d": "2026-03-01", "l": ["a"], "j": 1}
    rows = [model, model | {"j": "a"}, {"s": 1, "n": 2**70, "d": "soon", "l": ["a", 2], "new": 1}]
    schema = loosened(ja.infer_schema(rows[:2]))
    (quick,) = ja.read_all(rows, schema=schema, only_issues=True)
    assert (
        sorted(quick.issues.rows()) == sorted(ja.read(rows, schema=schema).issues.rows())
        and quick.warnings == 4
    )
    with pytest.raises(ja.UsageError, match="needs the records table"):
        ja.report(quick)


def test_keys_that_vary_at_every_level_are_data(chunk_size):
    draw = random.Random(0)

    def nested(depth):
        return {f"k{draw.randrange(12)}": nested(depth - 1)} if depth else 1

    rows = [{"result": {"score": 1}} | nested(8) for _ in range(3000)]
    schema = ja.infer_schema(rows)
    assert (
        json.dumps(schema).count('"type"') < 300 and "score" in schema["properties"]["result"]["properties"]
    )
    chunk_size(20_000)
    assert ja.infer_schema(rows) == schema and ja.read(rows, schema=schema).rejected == 0


@pytest.mark.parametrize("line", [10, "x"])
def test_the_items_of_a_list_may_have_a_line_and_a_file(tmp_path, line):
    frames = [{"line": line, "file": "a.py"}, {"line": line, "file": None}]
    logs = [
        write(tmp_path / f"{at}.jsonl", [{"id": at, "stack": [frame]}]) for at, frame in enumerate(frames)
    ]
    schema = ja.infer_schema(*logs)
    together = ja.read(*logs, schema=schema)
    together.write_parquet(tmp_path / "out")
    for dataset in (together, ja.read(tmp_path / "out")):
        assert dataset["records__stack"].select("line", "file").collect().to_dicts() == frames
    assert (
        ja.read(logs[1], schema=schema)["records__stack"].select("line", "file").collect().to_dicts()
        == frames[1:]
    )
