import pytest
from scipy import stats
from support import GOLD, rows_of, shared, write

import jsonl_analytics as ja
from jsonl_analytics.formats.lean.tables import CATEGORIES
from jsonl_analytics.formats.registry import FORMATS

PUBLISHED = "data/lean/semantic_lean_errors.jsonl"


@pytest.mark.parametrize("path", ["data/lean", PUBLISHED, PUBLISHED[:-1]])
def test_counts_of_the_published_set(path):
    gold = ja.read(shared(path))
    assert (gold.accepted, gold.rejected, gold.issues["code"].to_list()) == (92, 0, ["repeated_code"])
    assert ja.lean.breakdown(gold, of="verdict")["problems"].to_list() == [87, 5]
    primary = ja.lean.breakdown(gold)
    assert primary["problems"].to_list() == [5, 24, 8, 14, 26, 10]
    assert primary.select("share_low", "share_high").row(0) == pytest.approx(
        stats.binomtest(5, 87).proportion_ci(method="wilson")
    )
    sources = ja.lean.breakdown(gold, "source", of="verdict").select("source", "total")
    assert dict(sources.rows()) == {"CombiBench": 34, "ProverBench": 23, "FormalMath": 22, "ProofNet": 13}
    assert ja.lean.breakdown(gold, "source").height == 4 * 6
    assert ja.lean.breakdown(gold, of="cooccurrence")["problems"].sum() == 35
    assert gold["secondary_categories"].collect()["record"].n_unique() == 33
    detail = gold["tags"].filter(kind="detail").join(gold["problems"], on="record").collect()
    assert (
        detail.height,
        detail["record"].n_unique(),
        detail["category"].ne_missing(detail["error_primary"]).sum(),
    ) == (129, 87, 36)
    assert (ja.lean.labels(gold).height, ja.lean.labels(gold, view="binary").height) == (552, 92)


def test_a_repeated_id_is_rejected_across_chunks_and_files(tmp_path, chunk_size):
    chunk_size(700)
    rows = rows_of(GOLD)
    gold = ja.read(
        GOLD, again := write(tmp_path / "more", [rows[0] | {"id": "new", "lean_code": "x"}, rows[3]])
    )
    assert gold.issues.select("file", "line", "code").rows() == [(str(again), 2, "repeated_id")]
    assert (gold.accepted, gold["tags"].filter(id=rows[3]["id"]).collect().height) == (33, 2)
    gold.write_rejects(tmp_path / "rejects")
    assert rows_of(tmp_path / "rejects") == [rows[3]]


def test_the_schemas_name_the_categories_of_the_taxonomy():
    for format, key in (("lean", "error_primary"), ("lean-verdicts", "category")):
        assert FORMATS[format].rules.schema["properties"][key]["enum"] == [*CATEGORIES, None]
