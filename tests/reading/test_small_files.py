"""Small files are decoded together, and give what they give apart."""

import json
import zipfile

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import GOLD, JUDGES, assert_same_tables, chat, rows_of, token, write

import jsonl_analytics as ja

ROWS = {
    "lmchallenge": [token(n) for n in range(4)],
    "mistral": [chat(0), chat(1), chat(2, date=None)],
    "lean": rows_of(GOLD)[:3],
    "lean-verdicts": [row | {"judge": None} for row in rows_of(JUDGES[0])[:3]],
}
LINE = st.one_of(st.integers(0, 2), st.sampled_from(["", "junk", '{"cut": ', '  "tail": 1}', "{}"]))
FILE = st.tuples(
    st.integers(0, 2), st.lists(LINE, max_size=3), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans()
)


def stored_inputs(folder):
    inputs = json.loads((folder / "manifest.json").read_bytes())["inputs"]
    return [entry | {"groups": None, "added_at": None} for entry in inputs]


@pytest.mark.parametrize("format", ROWS)
@settings(max_examples=5, phases=[Phase.generate])
@given(st.lists(FILE, min_size=2, max_size=4))
def test_together_as_apart(tmp_path_factory, format, files):
    folder, out = tmp_path_factory.mktemp("shards"), tmp_path_factory.mktemp("exports")
    for number, (first, rest, ending, ends_well) in enumerate(files):
        lines = [json.dumps(ROWS[format][line]) if isinstance(line, int) else line for line in [first, *rest]]
        (folder / f"{number}.jsonl").write_bytes(
            (ending.join(lines) + (ending if ends_well else "")).encode()
        )
    (folder / "lost.jsonl").write_text("<html>")
    together = ja.read(folder, merge=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jsonl_analytics.reading.reader.can_share", lambda *_: False)
        apart = ja.read(folder, merge=True)
    assert_same_tables(together, apart)
    together.write_parquet(out / "together")
    apart.write_parquet(out / "apart")
    assert stored_inputs(out / "together") == stored_inputs(out / "apart")
    assert len(list((out / "together" / together.tables[0]).iterdir())) == 1
    assert_same_tables(ja.read(out / "together"), apart)
    assert ja.report(ja.read(out / "together")).to_dict() == ja.report(apart).to_dict()


def test_an_asset_among_small_logs_is_left_out_alone(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "extract.zip", "w") as archive:
        for name, row in {"a": chat(0) | {"file_mapping": {"url": "b"}}, "b": chat(1), "c": chat(2)}.items():
            archive.writestr(f"{name}.jsonl", json.dumps(row))
    found = ja.read(path)["requests"].collect().select("record", "file").rows()
    assert found == [(1, f"{path}/a.jsonl"), (2, f"{path}/c.jsonl")]


def test_a_twin_among_small_logs_is_skipped(tmp_path):
    write(tmp_path / "a.jsonl", [chat(0)])
    for name in ("b.json", "b.jsonl"):
        write(tmp_path / name, [chat(1)])
    logs = ja.read(tmp_path)
    assert (logs.accepted, list(logs.skipped_files)) == (2, [str(tmp_path / "b.json")])
