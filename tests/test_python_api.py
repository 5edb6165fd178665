"""Whatever the command line can do, a Python user can ask for."""

import polars as pl
import pytest
from support import EXTRACT, GOLD, SAMPLES, chat, log, write

import jsonl_analytics as ja


def test_several_formats_at_once(tmp_path):
    steps = []
    datasets = ja.read_all(GOLD, EXTRACT, progress=lambda *step: steps.append(step))
    assert [dataset.format for dataset in datasets] == ["lean", "mistral"]
    assert steps == sorted(steps) and steps[-1][1] == GOLD.stat().st_size + EXTRACT.stat().st_size
    rows = dict(ja.export(*datasets, folder=tmp_path / "out").rows())
    assert (rows["problems"], rows["requests"]) == (32, 1578)
    with pytest.raises(ja.UsageError, match="one dataset of each format"):
        ja.export(datasets[0], datasets[0], folder=tmp_path / "twice")


def test_a_table_that_was_not_built_is_refused_and_never_empty(tmp_path):
    run = ja.read(log("3gram.wc"), tables=())
    assert ja.report(run).to_dict() == ja.report(ja.read(log("3gram.wc"))).to_dict()
    assert run.tables == ["tokens", "issues"]
    for use in (
        lambda: run["completions"],
        lambda: run.write_parquet(tmp_path / "out"),
        lambda: run.write_rejects(tmp_path / "rejects"),
        lambda: ja.report(run, completion_choices=3),
    ):
        with pytest.raises(ja.UsageError, match="tables="):
            use()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "option",
    [
        {"output": "a.pdf"},
        {"folder": SAMPLES},
        {"max_rejected": "few"},
        {"allow": "x"},
        {"select": ["("]},
        {"fail_if_worse": "x"},
    ],
)
def test_options_are_checked_without_data(option):
    with pytest.raises(ja.Error):
        ja.check_options(**option)
    assert ja.check_options(select="$alpha", fail_if_worse="mrr") is None


def test_a_generator_stands_for_a_list():
    calls = ja.read(EXTRACT, where=(condition for condition in ["endpoint = 'chat'"]))
    assert calls["requests"].collect()["endpoint"].unique().to_list() == ["chat"]
    better, worse = ja.read(log("3gram.we")), ja.read(log("2gram.we"))
    assert ja.compare(better, worse, fail_if_worse=iter(["entropy"])).passed is False
    with pytest.raises(ja.UsageError, match="model= takes a string or a list"):
        ja.read(EXTRACT, model=3)


def test_a_misspelt_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="sinse"):
        ja.read(EXTRACT, sinse="2026-03-01")


def test_labels_refuse_the_keys_of_a_comparison():
    with pytest.raises(ja.UsageError, match="on= does not apply to the lean format"):
        ja.compare(ja.read(GOLD), ja.read(GOLD), on="id")


def test_an_append_may_name_the_usual_time_zone(tmp_path):
    ja.append(write(tmp_path / "first", [chat(1)]), folder=tmp_path / "out")
    assert ja.append(write(tmp_path / "second", [chat(2)]), folder=tmp_path / "out", tz="utc").changed


def test_formats_that_share_tables_must_share_their_joins(tmp_path):
    calls, job = ja.read_all(EXTRACT, SAMPLES / "batch")
    joined = calls.join(pl.DataFrame({"endpoint": ["chat"], "team": ["a"]}))
    with pytest.raises(ja.UsageError, match="mistral and batch share their tables"):
        ja.export(joined, job, folder=tmp_path / "out")
