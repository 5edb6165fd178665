"""An inferred schema widens to what one export of all the records has."""

import json
import shutil

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, contents, stored, write

import jsonl_analytics as ja

SCALARS = st.sampled_from([None, True, 0, 7, 0.5, "x", "2026-03-01", "2026-03-01T10:00:00Z", 2**70])
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("pq"), inner),
    max_leaves=4,
)
NIGHT = st.lists(st.dictionaries(st.sampled_from("abc"), VALUES), min_size=1, max_size=3)


def manifest(folder):
    return json.loads((folder / "manifest.json").read_bytes())


def by_path(folder):
    """Each table's cells by the paths of their columns, with JSON parsed. Every file has the same columns."""
    tables = {}
    for name, table in manifest(folder)["tables"].items():
        assert len({tuple(pl.read_parquet_schema(file).items()) for file in (folder / name).iterdir()}) == 1
        if name.startswith("records") or name == "blanks":
            rows = stored(folder, name).drop("file", "line", strict=False)
            tables[table["description"]] = {
                (column.get("path", column["name"]), column["type"]): [
                    json.loads(cell) if cell and "JSON" in column["description"] else cell
                    for cell in rows[column["name"]]
                ]
                for column in table["columns"]
                if column["name"] in rows
            }
    assert {path.name for path in folder.iterdir()} == {*manifest(folder)["tables"], "manifest.json"}
    return tables


@settings(max_examples=25)
@given(nights=st.lists(NIGHT, min_size=2, max_size=3))
def test_any_nights_give_one_export(tmp_path_factory, nights):
    folder = tmp_path_factory.mktemp("nights")
    nights = [[row | {"night": number} for row in night] for number, night in enumerate(nights)]
    for night in nights:
        ja.append(night, folder=folder / "store", schema="infer")
    ja.read([row for night in nights for row in night], schema="infer").write_parquet(folder / "whole")
    assert by_path(folder / "store") == by_path(folder / "whole")


def test_the_command_says_what_changed_and_stored_columns_keep_their_names(tmp_path):
    store = tmp_path / "store"
    ja.append([{"A b": 1, "error": None, "id": 1, "tags": ["x"]}], folder=store, schema="infer")
    done = ja.append(
        [{"a_b": 2, "A b": 0.5, "error": "late", "id": "two", "tags": 3, "steps": [1]}], folder=store
    )
    assert done.notes == [
        "the inferred schema was widened: A b now holds numbers, error now holds text, id now holds JSON "
        "text, tags is the new column tags, a_b is the new column a_b_2, steps is the new table "
        "records__steps, the table records__tags has gone"
    ]
    assert stored(store, "records").select("a_b", "a_b_2", "error", "id", "tags").rows() == [
        (1.0, None, None, "1", '["x"]'),
        (0.5, 2, "late", '"two"', "3"),
    ]


def test_a_night_that_changes_no_column_rewrites_no_part(tmp_path):
    store = tmp_path / "store"
    ja.append([{"id": 1, "score": 0.5}], folder=store, schema="infer")
    part = next((store / "records").iterdir())
    before = part.stat().st_ino
    for night in ([{"id": 2, "score": 1}], [{"id": 3}], [{"id": 4, "score": None}]):
        assert ja.append(night, folder=store).notes == []
    assert part.stat().st_ino == before and stored(store, "records")["score"].to_list() == [
        0.5,
        1,
        None,
        None,
    ]


def test_a_prune_narrows_nothing_and_joined_columns_stay(tmp_path):
    store, facts = tmp_path / "store", pl.DataFrame({"id": [1, 2, 3], "team": ["a", "b", "c"]})
    ja.append(
        [{"id": 1, "score": 0.5, "note": "x"}, {"id": 2, "score": 1}],
        folder=store,
        schema="infer",
        join=facts,
    )
    ja.prune(store, where="id = 1")
    ja.append([{"id": 3, "score": 1, "Team": "new"}], folder=store)
    rows = stored(store, "records")
    assert rows.schema["score"] == pl.Float64 and rows["note"].null_count() == 2
    assert rows.select("team", "team_").rows() == [("b", None), ("c", "new")]


def test_a_log_that_grew_widens_and_a_failed_night_does_not(tmp_path):
    store, log = tmp_path / "store", write(tmp_path / "a.jsonl", [{"id": 1}])
    ja.append(log, folder=store, schema="infer")
    ja.append(write(log, [{"id": 1}, {"id": 1.5}]), folder=store)
    before = contents(store)
    with pytest.raises(ja.CheckError):
        ja.append(write(log, [{"id": 1}, {"id": 1.5}, {"new": 1}, 7]), folder=store, max_rejected=0)
    assert contents(store) == before and stored(store, "records")["id"].to_list() == [1, 1.5]


@pytest.mark.parametrize("was_inferred", [True, False])
def test_an_export_of_an_earlier_version_knows_from_its_settings(tmp_path, was_inferred):
    store = tmp_path / "store"
    ja.append([{"id": 1}], folder=store, schema="infer" if was_inferred else ja.infer_schema([{"id": 1}]))
    earlier = manifest(store) | {"format_version": 2}
    del earlier["definitions"]["custom"]["is_inferred"]
    (store / "manifest.json").write_text(json.dumps(earlier))
    assert ja.append([{"id": 0.5}], folder=store).logs["rejected"].item() == (not was_inferred)


def test_the_schema_of_the_first_fixture_is_the_users(tmp_path):
    store = shutil.copytree(DATA / "export-v1-custom", tmp_path / "store")
    assert ja.append([{"id": []}], folder=store).logs["rejected"].item() == 1
