"""Decoding by column gives the rows, issues and values that a walk of the rows gives."""

import json
import random

import pytest
from support import GOLD, SAMPLES, assert_same_tables, rows_of, write

import jsonl_analytics as ja
from jsonl_analytics.validation import columnar, loading

KEYS = ["a", "b", "c", "größe", "^a.*$", "", "record", "x y"]
TEXTS = [
    "",
    "a",
    "q12",
    "q12\n",
    "é",
    "\U0001f600",
    'say "a": 1',
    "back\\",
    "],",
    "\u0000",
    "\u2028",
    "a@b.org",
]
TIMES = ["2026-03-01", "2026-03-01T09:30:00Z", "2026-03-01T09:30:00.1234567+02:00", "2026-03-01T09:30:00"]
NUMBERS = [0, 1, 2, -3, 0.5, 1.0, -0.0, 1e-7, 0.1 + 0.2, 2**53 + 1, 10**17, 2**63, 10**30, 1e300]
LEAVES = [
    ({"type": "string"}, TEXTS),
    ({"type": "string", "pattern": "^q\\d+$"}, ["q1", "q22", "q12\n"]),
    ({"type": "string", "minLength": 1, "maxLength": 3}, TEXTS),
    ({"type": "string", "format": "email"}, ["a@b.org", "c@d.org", "a"]),
    ({"type": "string", "format": "date"}, TIMES[:1] * 3 + TIMES),
    ({"type": "string", "format": "date-time"}, TIMES[1:2] * 3 + TIMES),
    ({"enum": ["a", "é", None]}, ["a", "é", None]),
    ({"const": 1}, [1, 1, 1.0]),
    ({"type": "boolean"}, [True, False]),
    ({"type": "integer"}, [0, 1, 2, 7, -3, 10**17]),
    ({"type": "integer", "minimum": 0.5, "exclusiveMaximum": 7}, [1, 2, 6, 7]),
    ({"type": "integer", "multipleOf": 2}, [0, 2, 3]),
    ({"type": "number", "minimum": 0, "maximum": 1}, [0, 1, 0.5, 1e-7, 0.1 + 0.2]),
    ({"type": "number", "not": {"const": 2}}, [1, 2]),
    ({"type": ["integer", "string"]}, [1, "a"]),
    ({"type": "object"}, [{}, {"k": 1}, {"k": [1.0, {"é": None}], "j": "a"}]),
    ({"type": "object", "additionalProperties": {"type": "number"}}, [{"k": 1}, {"j": 0.5}, {"k": "a"}]),
    ({}, [None, 1, "a", [], [[1]], {"k": {}}]),
]
ODD_VALUES = [None, True, [], {}, [None], {"a": None}, *TEXTS, *NUMBERS]
RESPELLINGS = [
    (": 1", ": 1.0"),
    (": 0", ": -0"),
    (": 1", ": 01"),
    (": 1", ": 1E0"),
    (": 0", ": NaN"),
    ('"a"', '"\\u0061"'),
    ('"a"', '"\\ud800"'),
    ('{"', '{"a": 1, "'),
    ('{"', '{"b": null, "'),
    ("}", ",}"),
    ("]", ",]"),
    (", ", ",\n"),
    ("}", "} {}"),
    ("{", " {"),
    ("{", "\n{"),
]


def generated(draws, definitions, depth=0):
    """Give a schema, and a function that makes values which mostly meet it."""
    kind = draws.choice(
        ["leaf", "leaf", "object", "list"] if 0 < depth < 3 else ["leaf"] if depth else ["object"]
    )
    if kind == "leaf":
        schema, values = draws.choice(LEAVES)

        def make():
            return draws.choice(values)

    elif kind == "list":
        items, make_item = generated(draws, definitions, depth + 1)
        schema = {"type": "array", "items": items}
        schema |= draws.choice([{}, {}, {"uniqueItems": True}, {"minItems": 1, "maxItems": 2}])

        def make():
            return [make_item() for _ in range(draws.choice([0, 1, 1, 2, 3]))]

    else:
        members = {
            key: generated(draws, definitions, depth + 1) for key in draws.sample(KEYS, draws.randint(1, 4))
        }
        required = [key for key in members if draws.random() < 0.4]
        schema = {
            "type": "object",
            "properties": {key: members[key][0] for key in members},
            "required": required,
        }
        schema |= draws.choice(
            [{}, {}, {"additionalProperties": False}, {"additionalProperties": {"type": "string"}}]
        )
        unlisted = {"new": draws.choice([1, "a", None, {"k": [1]}])} if draws.random() < 0.25 else {}

        def make():
            kept = [key for key in members if key in required or draws.random() < 0.85]
            return {key: members[key][1]() for key in kept} | unlisted

    if not depth:
        return schema, make
    if draws.random() < 0.2:
        definitions[name := f"d{len(definitions)}"] = schema
        schema = {"$ref": f"#/$defs/{name}"}
    union = draws.choice([None, None, None, "anyOf", "oneOf", "allOf"])
    if union is None:
        return schema, make
    schema = {union: [schema, {"type": "null"} if union != "allOf" else {"title": "Any"}]}
    return schema, lambda: None if union != "allOf" and draws.random() < 0.25 else make()


def mutated(value, draws):
    if isinstance(value, dict) and value and draws.random() < 0.85:
        key, change = draws.choice(list(value)), draws.random()
        if change < 0.15:
            return {other: inner for other, inner in value.items() if other != key}
        if change < 0.3:
            return dict(reversed(value.items()))
        return value | {key: mutated(value[key], draws)}
    if isinstance(value, list) and value and draws.random() < 0.7:
        return [*value[:-1], mutated(value[-1], draws)]
    return draws.choice(ODD_VALUES)


def lines_of(make, draws):
    style = draws.choice([{}, {"separators": (",", ":")}, {"ensure_ascii": False}])
    for _ in range(80):
        line = json.dumps(mutated(make(), draws) if draws.random() < 0.15 else make(), **style)
        if draws.random() < 0.1:
            line = line.replace(*draws.choice(RESPELLINGS), 1)
        yield line[: draws.randrange(len(line))] if draws.random() < 0.02 else line


@pytest.fixture
def proven(monkeypatch):
    """Send every chunk to the columnar decoder, and list how many lines each spelling took."""
    counts = []

    def counting(*arguments):
        all_decoded = columnar.decode_lines(*arguments)
        counts.extend(decoded.main.height for decoded in all_decoded)
        return all_decoded

    monkeypatch.setattr(loading, "decode_lines", counting)
    monkeypatch.setattr(loading, "_LEAST_PROVEN_SHARE", 0)
    monkeypatch.setattr(loading.Loader, "is_mostly_proven", lambda *_: True)
    monkeypatch.setattr(loading, "has_mostly_short_lines", lambda _: False)
    monkeypatch.setattr(columnar, "_FEW_LINES", 0)
    monkeypatch.setattr(columnar, "_LARGEST_LEFTOVER_SHARE", 10)
    monkeypatch.setattr(columnar, "_LEAST_MATCHED_SHARE", 0)
    return counts


def assert_both_paths_agree(path, schema, limit, **options):
    limit(MIN_COLUMNAR_BYTES=1 << 40)
    walked = ja.read_all(path, schema=schema, **options)[0]
    limit(MIN_COLUMNAR_BYTES=0)
    decoded = ja.read_all(path, schema=schema, **options)[0]
    assert_same_tables(decoded, walked)
    assert (decoded.records, decoded.rejected) == (walked.records, walked.rejected)
    return walked, decoded


def test_generated_schemas_and_mutated_lines(tmp_path, limit, proven, seeds=range(35)):
    for seed in seeds:
        draws, definitions = random.Random(seed), {}
        schema, make = generated(draws, definitions)
        (path := tmp_path / f"seed-{seed}").write_text("\n".join(lines_of(make, draws)), "utf-8")
        options = draws.choice([{}, {}, {"tables": ()}, {"only_issues": True}])
        assert_both_paths_agree(path, schema | {"$defs": definitions}, limit, **options)
    assert sum(proven) > 10 * len(seeds)


@pytest.mark.parametrize(
    "change",
    [lambda row: row, lambda row: row | {"seed": [1, {"k": 2.0}]}, lambda row: dict(reversed(row.items()))],
    ids=["clean", "an unknown key", "another order"],
)
def test_an_odd_row_sends_only_itself_down_the_general_path(tmp_path, limit, proven, change):
    rows = [change(row) for row in rows_of(SAMPLES / "custom" / "large.jsonl")]
    rows[50] |= {"model": 1}
    schema = json.loads((SAMPLES / "custom" / "schema.json").read_bytes()) | {"additionalProperties": True}
    walked, decoded = assert_both_paths_agree(write(tmp_path / "log", rows), schema, limit)
    assert sum(proven) == walked.accepted > 100
    for name, dataset in (("walked", walked), ("decoded", decoded)):
        dataset.write_jsonl(tmp_path / name)
    assert (tmp_path / "walked").read_bytes() == (tmp_path / "decoded").read_bytes()


@pytest.mark.parametrize("length", [(1 << 19) - 30, 1_000_010])
def test_a_line_may_be_longer_than_arrow_reads(tmp_path, limit, proven, length):
    rows = [{"text": "a", "tags": []}] * 300
    rows[151] = {"text": "a" * length, "tags": []}
    schema = {
        "properties": {"text": {"type": "string"}, "tags": {"items": {"type": "string"}, "maxItems": 10**400}}
    }
    walked, _ = assert_both_paths_agree(write(tmp_path / "log", rows), schema, limit)
    assert walked.accepted == 300 and sum(proven) >= 299


@pytest.mark.parametrize("seed", range(6))
def test_mutated_lean_problems(tmp_path, limit, proven, seed):
    draws, problems = random.Random(seed), rows_of(GOLD)
    changes = [{}] * 8 + [
        {"source": "proofnet"},
        {"error_tags": ["Wrong Operator", "new"]},
        {"expected_verdict": "NO"},
        {"error_primary": None},
        {"meta_tags": ["a", "b"], "note": [1, {"k": None}]},
    ]

    def make():
        return draws.choice(problems) | {"id": str(draws.randrange(300))} | draws.choice(changes)

    (path := tmp_path / "log").write_bytes(draws.choice(["\n", "\r\n"]).join(lines_of(make, draws)).encode())
    walked, decoded = assert_both_paths_agree(path, None, limit, format="lean")
    assert sum(proven) > 20 and walked.rejected
    assert decoded["rejects"].collect().equals(walked["rejects"].collect())
