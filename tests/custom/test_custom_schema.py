"""Reading under a schema of the user's own: verdicts, their causes, and faults in the schema."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import SAMPLES, assert_same_tables, shared, write

import jsonl_analytics as ja

SAMPLE = SAMPLES / "custom"
SCHEMA = SAMPLE / "schema.json"


def causes(value, rule):
    issues = ja.read([{"v": value}], schema={"properties": {"v": rule}}).issues
    return issues.select("code", "field", "message").rows()


def test_the_official_suite_agrees():
    done = subprocess.run(
        [sys.executable, shared("tools/check_schema_suite.py")], capture_output=True, text=True
    )
    assert done.stdout.strip() == "1242 of 1242 verdicts agree"


def test_real_evaluation_results(tmp_path):
    folder = shared("data/custom/every-eval-ever")
    schema = folder / "instance_level_eval.schema.json"
    valid = ja.read(folder / "valid.jsonl", schema=schema)
    assert valid.accepted > 0 == valid.rejected
    valid.write_parquet(tmp_path / "out")
    assert_same_tables(valid, ja.read(tmp_path / "out"))
    assert ja.read(folder / "lm-eval-samples.jsonl", schema=schema).rejected == 10
    inferred = ja.read(folder / "lm-eval-samples.jsonl", schema="infer")
    assert (inferred.accepted, inferred.warnings) == (10, 0)


def branch(kind, **properties):
    return {"type": "object", "properties": {"kind": {"const": kind}, **properties}, "required": ["kind"]}


NULL = {"type": "null"}
UNION = {"oneOf": [branch("text", text={"type": "string"}), branch("image", size={"type": "integer"})]}


@pytest.mark.parametrize(
    ("value", "rule", "code", "field", "words"),
    [
        ({"kind": "image", "size": "big", "text": 1}, UNION, "wrong_type", "v.size", "whole number"),
        ({"kind": "imag"}, UNION, "invalid_value", "v.kind", 'did you mean "image"'),
        ([{"kind": "text", "text": 1}], {"anyOf": [NULL, {"items": UNION}]}, "wrong_type", "v[0].text", ""),
        (1, {"anyOf": [{"type": "null"}, {"type": "string"}]}, "wrong_type", "v", "a string or null"),
        ("Lo", {"oneOf": [{"const": "low"}, {"const": "high"}]}, "invalid_value", "v", 'did you mean "low"'),
        (1, {"oneOf": [{}, {}]}, "invalid_value", "v", "more than one"),
        ({}, {"required": ["a"]}, "missing_field", "v.a", 'no "a"'),
        ({"a": 1}, {"dependentRequired": {"a": ["b"]}}, "missing_field", "v.b", 'no "b"'),
        ({"a": 1}, {"unevaluatedProperties": False}, "unknown_field", "v.a", "not allow"),
        ({"a": 1}, {"additionalProperties": False}, "unknown_field", "v.a", "not allow"),
        ({"007": 1}, {"additionalProperties": {"type": "null"}}, "wrong_type", "v.007", "null"),
        ({"": {"a": 1}}, {"additionalProperties": {"type": "null"}}, "wrong_type", "v", "null"),
        (0, {"exclusiveMinimum": 0}, "out_of_range", "v", "above 0"),
        ("", {"minLength": 1}, "wrong_length", "v", "at least 1 character"),
        ("x" * 999, {"pattern": "^a"}, "invalid_value", "v", 'does not match "^a"'),
    ],
)  # fmt: skip
def test_a_cause_names_the_deepest_field(value, rule, code, field, words):
    ((found_code, found_field, message),) = causes(value, rule)
    assert (found_code, found_field) == (code, field) and words in message


def test_each_cause_is_an_issue():
    rule = {"required": ["a", "b"], "properties": {"c": {"type": "null"}}}
    assert [field for _, field, _ in causes({"c": 1}, rule)] == ["v.a", "v.b", "v.c"]


@pytest.mark.parametrize(
    ("draft", "rule", "valid", "invalid"),
    [
        ("http://json-schema.org/draft-04/schema#", {"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ("http://json-schema.org/draft-06/schema#", {"items": [{"const": 1}]}, [1, 2], [2]),
        ("http://json-schema.org/draft-07/schema#", {"$ref": "#/definitions/n", "type": "string"}, 1, "a"),
        ("https://json-schema.org/draft/2019-09/schema", {"$ref": "#/definitions/n", "minimum": 1}, 1, 0),
    ],
)
def test_older_drafts(draft, rule, valid, invalid):
    schema = {"$schema": draft, "properties": {"v": rule}, "definitions": {"n": {"type": "integer"}}}
    dataset = ja.read([{"v": valid}, {"v": invalid}], schema=schema)
    assert (dataset.issues["line"].to_list(), dataset.warnings) == ([2], 0)


@pytest.mark.parametrize(
    ("format", "good", "bad", "words"),
    [
        ("date-time", "2026-03-01 10:00:00+0200", "2026-03-01T10:00:00", "no time zone"),
        ("date-time", "2026-03-01t08:00:00z", "2026-02-30T10:00:00Z", "not a date-time"),
        ("date", "2026-03-01", "2026-3-1", "not a date"),
        ("date", "0001-01-01", "0000-01-01", "not a date"),
        ("email", "a@example.org", "nobody", "not a valid email"),
    ],
)
def test_a_missed_format_is_a_warning_and_the_value_is_kept(format, good, bad, words):
    dataset = ja.read(
        [{"v": good}, {"v": bad}], schema={"properties": {"v": {"type": "string", "format": format}}}
    )
    first, second = dataset["records"].collect().to_dicts()
    assert first["v"] is not None and first["extra"] is None
    assert (second["v"], json.loads(second["extra"])) == (None, {"v": bad})
    assert dataset.issues.select("line", "code").rows() == [(2, "wrong_format")]
    assert words in dataset.notes()[0]


def test_references_reach_files_beside_the_schema_even_under_a_published_id(tmp_path):
    (tmp_path / "parts").mkdir()
    write(tmp_path / "parts" / "a.json", [{"$ref": "b.json#/$defs/n"}])
    write(tmp_path / "parts" / "b.json", [{"$defs": {"n": {"type": "integer"}}}])
    for start in ({}, {"$id": "https://example.invalid/schemas/root.json"}):
        schema = write(tmp_path / "root.json", [start | {"properties": {"v": {"$ref": "parts/a.json"}}}])
        dataset = ja.read([{"v": 1}, {"v": "a"}], schema=schema)
        assert dataset["records"].collect()["v"].to_list() == [1]
    with pytest.raises(ja.OutputError, match="would replace the input"):
        ja.report(dataset).save(tmp_path / "parts" / "b.json")


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
def test_nothing_is_fetched(cli, tmp_path, keyword):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/a.json"
        write(tmp_path / "inner.json", [{keyword: address}])
        embedded = {"properties": {"a": {"$id": "urn:a", keyword: address}}}
        cli("validate", SAMPLE / "small.jsonl", "--schema", write(tmp_path / "s.json", [embedded]))
        for schema in ({keyword: address}, {"$ref": "inner.json"}):
            result = cli("validate", SAMPLE / "small.jsonl", "--schema", write(tmp_path / "s.json", [schema]))
            assert result.code == 2 and address in result.err
        server.shutdown()
    assert asked == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"properties": {"a": {"type": "flot"}}}', "s.json: a fault in the schema at properties.a.type"),
        ('{"properties": {"a": {"pattern": "("}}}', "properties.a.pattern"),
        (
            '{"properties": {"a": {"$ref": "#/$defs/b"}}}',
            "properties.a.$ref: Pointer '/$defs/b' does not exist",
        ),
        ('{"$ref": "bad.json"}', "bad.json: a fault in the schema at required"),
        ('{"$ref": "absent.json"}', "absent.json: cannot read the schema"),
        ('{"items": [{}]}', "draft-07"),
        ('{\n"type": }', "s.json:2: the schema is not JSON"),
        ('{"required": ["a"], "required": ["b"]}', '"required" twice'),
        ("{}\n{}", "is this the data?"),
        ("[]", "must be a JSON object"),
        ('{"type": "array"}', "the schema of one record"),
        ('{"id": "string", "score": "number"}', "would check nothing"),
    ],
)
def test_a_fault_in_the_schema(cli, tmp_path, text, words):
    (tmp_path / "s.json").write_text(text)
    write(tmp_path / "bad.json", [{"required": "a"}])
    result = cli("validate", SAMPLE / "small.jsonl", "--schema", tmp_path / "s.json")
    assert result.code == 2 and words in result.err


def test_a_folder_gives_its_logs_and_not_its_other_json(tmp_path):
    write(tmp_path / "a.jsonl", [{"n": 1}])
    write(tmp_path / "part-0.json", [{"n": 2}, {"n": 3}])
    (tmp_path / "array.json").write_text('[{"n": 4}]')
    (tmp_path / "config.json").write_text(json.dumps({"seed": 1, "runs": [{"n": 9}]}, indent=2))
    dataset = ja.read(tmp_path, schema="infer")
    assert sorted(dataset["records"].collect()["n"]) == [1, 2, 3, 4]
    assert list(dataset.skipped_files) == [str(tmp_path / "config.json")]


def test_a_record_behind_a_cut_one_is_recovered_unless_it_could_be_a_part_of_it(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"name": "a", "child": {"name": "b", "child": null}\n')
    plain = {"properties": {"name": {"type": "string"}, "child": {"type": "null"}}}
    recursive = {"properties": {"name": {"type": "string"}, "child": {"$ref": "#"}}}
    assert [ja.read(path, schema=schema).accepted for schema in (plain, recursive)] == [1, 0]


def test_deep_nesting_is_rejected_among_sound_rows(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"a": 1}\n{"a": ' + "[" * 300 + "]" * 300 + "}\n")
    assert ja.read(path, schema={}).issues.select("line", "code").rows() == [(2, "too_deep")]


def test_an_export_is_not_taken_to_pass_another_schema(cli, tmp_path):
    ja.read(SAMPLE / "small.jsonl", schema=SCHEMA).write_parquet(tmp_path / "a")
    ja.read([{"n": 1}], schema="infer").write_parquet(tmp_path / "b")
    assert ja.read(tmp_path / "a", SAMPLE / "large.jsonl", schema=SCHEMA).accepted == 240
    assert "another schema" in cli("validate", tmp_path / "b", "--schema", SCHEMA).err
    assert "other columns" in cli("report", tmp_path / "a", tmp_path / "b").err
    assert "needs --schema" in cli("report", SAMPLE / "small.jsonl", "--format", "custom").err


def test_worker_processes_give_the_same_tables(limit, tmp_path):
    path = write(tmp_path / "a.jsonl", [{"n": n, "texts": [f"{n:0200}"]} for n in range(20_000)])
    limit(MIN_BYTES_FOR_PROCESSES=0, CHUNK_BYTES=2_000_000)
    (pooled,) = ja.read_all(path, schema="infer", processes=True)
    assert_same_tables(pooled, ja.read(path, schema="infer"))


@pytest.mark.parametrize(
    "outer", ["http://json-schema.org/draft-04/schema#", "https://json-schema.org/draft-07/schema"]
)
@pytest.mark.parametrize(
    "inner", ["http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema"]
)
def test_a_record_may_hold_a_schema(outer, inner):
    schema = {"$schema": outer, "properties": {"v": {"$ref": inner}}}
    dataset = ja.read([{"v": {"type": "string"}}, {"v": {"type": "text"}}], schema=schema)
    assert dataset.issues.select("line", "field").rows() == [(2, "v.type")]


def test_a_reference_may_name_a_generic_type():
    schema = {
        "$defs": {"Page[int] <é>": {"type": "integer"}},
        "properties": {"v": {"$ref": "#/$defs/Page[int] <é>"}},
    }
    assert ja.read([{"v": 1}, {"v": "a"}], schema=schema)["records"].collect()["v"].to_list() == [1]


def test_a_misspelt_choice_does_not_send_the_blame_to_another_branch():
    unit = {"required": ["mark"], "properties": {"mark": {"enum": ["bar", "line"]}}}
    ((_, field, message),) = causes({"mark": "barr"}, {"anyOf": [{"required": ["layer"]}, unit]})
    assert field == "v.mark" and '"bar"' in message


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "object", "propertes": {}}, 'did you mean "properties"'),
        ({"properties": {"s": {"minimun": 1}}}, '"minimun" in the schema of s'),
        ({"type": "object", "s": {"type": "number"}}, 'inside "properties"'),
    ],
)
def test_a_likely_slip_in_the_schema_is_told(schema, words):
    assert words in " ".join(str(ja.validate(ja.read([{"s": "x"}], schema=schema))).split())


@pytest.mark.parametrize("union", ["oneOf", "anyOf"])
def test_a_bad_leaf_deep_under_a_recursive_union_is_named(union):
    branches = [{"properties": {"op": {"const": op}, "of": {"$ref": "#/$defs/term"}}} for op in "abcd"]
    term = {union: [{"type": "number"}, *({"type": "object"} | branch for branch in branches)]}
    value = "x"
    for depth in range(190):
        value = {"of": value, "op": "abcd"[depth % 4]}
    schema = {"properties": {"of": {"$ref": "#/$defs/term"}}, "$defs": {"term": term}}
    issues = ja.read([{"of": value}, {"of": 1}], schema=schema).issues
    assert issues.select("code", "field").rows() == [("wrong_type", ".".join(["of"] * 191))]
