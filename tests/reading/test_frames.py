"""Frames and lists of dicts, in a notebook."""

from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import EXTRACT, GOLD, JUDGES, PRICES, chat, log, rows_of, token, with_unpriced_calls

import jsonl_analytics as ja


def test_table_names_complete():
    assert ja.read(GOLD)._ipython_key_completions_()[:3] == ["problems", "secondary_categories", "tags"]


@pytest.mark.parametrize("path", [log("3gram.we"), log("3gram.wc"), GOLD, JUDGES[0]], ids=lambda p: p.name)
def test_records_give_what_their_file_gives(path):
    rows, of_file = rows_of(path), ja.read(path)
    for given in (rows, iter(rows), pd.DataFrame(rows), pl.DataFrame(rows, infer_schema_length=None)):
        dataset = ja.read(given)
        assert (dataset.format, dataset.rejected) == (of_file.format, 0)
        for table in set(dataset.tables) - {"issues"}:
            frames = (own[table].drop("file", "run", "judge", strict=False) for own in (dataset, of_file))
            assert_frame_equal(*frames)


def test_a_null_in_a_frame_is_an_absent_key():
    embedding = {"model": "e", "request_date": datetime(2026, 3, 1), "request": {"input": "a"}}
    embedding["response"] = {"data": [{"embedding": [0.5]}]}
    rows = [chat(date=datetime(2026, 3, 2)), embedding]
    requests = ja.read(pl.DataFrame(rows))["requests"].collect()
    assert requests.select("endpoint", pl.col("request_date").dt.day()).rows() == [
        ("chat", 2),
        ("embeddings", 1),
    ]


def test_bad_records_are_issues_and_other_objects_are_refused():
    issues = ja.read([token(0), token(1, logp=float("nan")), token(2, logp="x"), 5]).issues
    assert issues.select("line", "code").rows() == [
        (2, "non_finite_as_null"),
        (3, "wrong_type"),
        (4, "not_an_object"),
    ]
    for given, cause in [
        ([token(), token(logp=object())], "records:2"),
        (token(), "list of dicts"),
        (5, "int"),
    ]:
        with pytest.raises(ja.UsageError, match=cause):
            ja.read(given)
    with pytest.raises(ja.UsageError, match="straight to report"):
        ja.read(ja.read(GOLD)["problems"])


@pytest.mark.parametrize(
    ("path", "table", "condition"),
    [
        (log("3gram.wc"), "tokens", "message < 5"),
        (GOLD, "problems", "line > 9"),
        (EXTRACT, "requests", "streamed"),
    ],
)
def test_a_report_takes_a_filtered_frame(path, table, condition):
    dataset = ja.read(path)
    frame = dataset[table].sql(f"SELECT *, line % 2 AS odd FROM self WHERE {condition}")
    report = ja.report(frame, by="odd")
    found, expected = (own.to_dict()["datasets"][0] for own in (report, ja.report(dataset.where(condition))))
    assert found["metrics"] | {"skipped": 0} == expected["metrics"] | {"skipped": 0}
    assert {row["odd"] for row in found["tables"]["by_odd"]} == {0, 1}
    assert "tags" not in found["tables"] and "rows of a frame" in report._repr_html_()


def test_compare_report_and_score_report_take_frames():
    frames = [ja.read(log(f"{n}gram.wr"))["tokens"].filter(pl.col("message") < 9) for n in (2, 3)]
    report = ja.lmchallenge.compare_report(*frames).to_dict()["metrics"]
    for row in ja.lmchallenge.compare(*frames).to_dicts():
        assert report[row["metric"]]["difference"] == pytest.approx(row["difference"])
    assert "reranking_accuracy" in report
    gold, answers = ja.read(GOLD)["problems"].head(20), ja.read(JUDGES[0])["verdicts"]
    (judge,) = ja.lean.score_report(gold, answers).to_dict()["judges"]
    assert judge["metrics"]["f1"] == ja.lean.score(gold, answers)["f1"].item()


def test_a_frame_keeps_its_time_zone():
    logs = ja.read([chat(0, "2026-03-01T23:30:00Z"), chat(1, "2026-03-02T08:00:00Z")], tz="Europe/Paris")
    for source in (logs, logs["requests"], logs["requests"].collect()):
        assert ja.mistral.usage(source, "day")["requests"].to_list() == [2]
        assert ja.mistral.usage(source)["first_request"].item() == datetime(2026, 3, 1, 23, 30, tzinfo=UTC)
    assert (
        logs["requests"].filter(pl.col("request_date") > datetime(2026, 3, 2, tzinfo=UTC)).collect().height
        == 1
    )
    of_dataset, of_frame = (ja.report(source).to_dict()["datasets"][0] for source in (logs, logs["requests"]))
    assert of_frame["metrics"] == of_dataset["metrics"]
    assert of_frame["tables"]["by_hour"] == of_dataset["tables"]["by_hour"]


@with_unpriced_calls
@pytest.mark.usefixtures("in_a_scratch_folder")
def test_a_frame_from_an_export_keeps_its_cost():
    ja.read(EXTRACT).write_parquet("store", prices=PRICES)
    expected = ja.mistral.usage(ja.read(EXTRACT), prices=PRICES).row(0, named=True)
    for frame in (ja.read("store")["requests"], pl.read_parquet("store/requests")):
        assert ja.mistral.usage(frame).row(0, named=True) == expected
        assert ja.report(frame).to_dict()["datasets"][0]["metrics"]["cost"] == expected["cost"]
