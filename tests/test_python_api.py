"""Whatever the command line can do, a Python user can ask for."""

import pytest
from support import EXTRACT, GOLD, SAMPLES, log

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
