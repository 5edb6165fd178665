"""Prices by size and from LiteLLM's file, the causes of a change in cost, and budgets."""

import json
import random
import shutil
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from support import DATA, SAMPLES, words_of, write

import jsonl_analytics as ja

PRICES = pl.DataFrame(
    [
        {"model": "a", "input": 2.0, "cached_input": 0.2, "output": 6.0},
        {"model": "a", "above": 1000, "input": 4.0, "cached_input": 0.4, "output": 9.0},
        {"model": "b", "input": 10.0, "cached_input": 1.0, "output": 30.0},
        {"model": "b", "start": "2026-04-01", "input": 5.0, "cached_input": 0.5, "output": 30.0},
    ]
)
LISTED = {
    "x/a": {"input_cost_per_token": 2e-6, "output_cost_per_token": 6e-6},
    "y/a": {"input_cost_per_token": 2e-6, "output_cost_per_token": 6e-6},
    "b": {"alias_of": "x/a"},
    "free": {"input_cost_per_token": 0, "output_cost_per_token": 0},
    "long": {
        "litellm_provider": "xai",
        **{"input_cost_per_token": 1e-6, "output_cost_per_token": 1e-6},
        **{"input_cost_per_token_above_32k_tokens": 3e-6, "output_cost_per_token_above_32k_tokens": 3e-6},
    },
}


def call(model="a", prompt=500, completion=100, cached=0, day="2026-03-02", **usage):
    usage |= {"prompt_tokens": prompt, "completion_tokens": completion, "num_cached_tokens": cached}
    response = {"choices": [{"message": {"content": "Hi"}}], "usage": usage}
    return {
        "model": model,
        "request_date": f"{day}T10:00:00Z",
        "request": {"messages": []},
        "response": response,
    }


def costs(calls, prices):
    return ja.mistral.largest(ja.read(calls), prices=prices).sort("record")["cost"].to_list()


def causes(old, new):
    report = ja.mistral.compare_report(ja.read(old), ja.read(new), prices=PRICES).to_dict()
    return {row["cause"]: row["amount"] for row in report["tables"]["cost_change"] if row["amount"]}


def test_a_row_for_long_prompts_holds_between_its_dates(tmp_path):
    prices = tmp_path / "prices.csv"
    prices.write_text("model,above,start,end,input,output\na,,,,1,0\na,1K,2026-03-10,2026-03-19,2,0\n")
    calls = [call(prompt=1001, day=f"2026-03-{day}") for day in ("09", "10", "20")]
    assert costs([*calls, call(prompt=1000, day="2026-03-10")], prices) == [
        0.001001,
        0.002002,
        0.001001,
        0.001,
    ]


def test_the_headings_of_anthropics_price_page(tmp_path):
    prices = tmp_path / "prices.csv"
    prices.write_text(
        "Model,Input,5m Cache Writes,1h Cache Writes,Cache Hits,Output,Creation date\na,1,2,4,0.1,0,May\n"
    )
    usage = {
        "input_tokens": 1,
        "cache_creation_input_tokens": 30,
        "cache_read_input_tokens": 1000,
        "output_tokens": 0,
    }
    row = call()
    row["response"]["usage"] = usage | {"cache_creation": {"ephemeral_1h_input_tokens": 10}}
    assert costs([row], prices) == pytest.approx([(1 + 20 * 2 + 10 * 4 + 100) / 1e6])


@pytest.fixture
def listed(tmp_path):
    (tmp_path / "litellm.json").write_text(json.dumps(LISTED))
    return tmp_path / "litellm.json"


def test_names_and_thresholds_in_litellms_file(listed):
    calls = [call(), call("b"), call("free"), call("long", 31_999, 0), call("long", 32_000, 0)]
    assert costs(calls, listed) == pytest.approx([0.0016, 0.0016, None, 0.031999, 0.096])


def test_an_export_stores_only_its_own_part_of_litellms_file(tmp_path, listed):
    first, second = (write(tmp_path / f"{model}.jsonl", [call(model)]) for model in "ab")
    for log in (first, second):
        ja.append(log, folder=tmp_path / log.stem, prices=listed)
    assert pl.read_parquet(tmp_path / "a" / "prices")["model"].drop_nulls().to_list() == ["a"]
    assert ja.mistral.usage(ja.read([tmp_path / "a", tmp_path / "b"]))["cost"].item() == pytest.approx(0.0032)
    assert "priced again" not in str(ja.append(first, folder=tmp_path / "a", prices=listed))
    assert "give LiteLLM's file again" in words_of(ja.append(second, folder=tmp_path / "a"))
    ja.append(second, folder=tmp_path / "a", prices=listed)
    assert pl.read_parquet(tmp_path / "a" / "requests")["cost"].sum() == pytest.approx(0.0032)


def test_an_earlier_export_has_null_in_the_new_columns_and_takes_more(tmp_path):
    store = shutil.copytree(DATA / "export-v2", tmp_path / "store")
    ja.append(write(tmp_path / "new.jsonl", [call(cache_creation_input_tokens=7)]), folder=store)
    written = ja.read(store, format="mistral")["requests"].collect()["cache_write_tokens"]
    assert len(written) > 1 and written.drop_nulls().to_list() == [7]


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ([call(cached=100)] * 6, {"volume": 2 * 0.00142}),
        ([call(cached=100)] * 4 + [call("b")], {"mix": 0.008}),
        ([call(cached=100)] * 3 + [call("b")], {"mix": 0.008 - 0.00142}),
        ([call(prompt=800, cached=100)] * 4, {"tokens": 4 * 0.0006}),
        ([call(prompt=2000, cached=400)] * 4, {"tokens": 4 * (0.00746 - 0.00142)}),
        ([call()] * 4, {"cache": 4 * 0.00018}),
    ],
)
def test_the_only_cause_takes_all(new, expected):
    assert causes([call(cached=100)] * 4, new) == pytest.approx(expected)


def test_the_causes_add_up_to_the_change():
    def cost(model, prompt, completion, cached, day):
        if model == "a":
            rates = (4, 0.4, 9) if prompt > 1000 else (2, 0.2, 6)
        else:
            rates = (5, 0.5, 30) if day >= "2026-04" else (10, 1, 30)
        return ((prompt - cached) * rates[0] + cached * rates[1] + completion * rates[2]) / 1e6

    draw = random.Random(1)
    for _ in range(5):
        old, new = (
            [
                (draw.choice("ab"), draw.randint(300, 2000), draw.randint(0, 99), draw.choice((0, 300)), day)
                for day in draw.choices(("2026-03-30", "2026-04-02"), k=draw.randint(1, 12))
            ]
            for _ in range(2)
        )
        change = sum(cost(*row) for row in new) - sum(cost(*row) for row in old)
        assert sum(
            causes([call(*row) for row in old], [call(*row) for row in new]).values()
        ) == pytest.approx(change)


def test_periods_are_the_latest_that_ended_and_are_marked_if_partial():
    today = datetime.now(UTC).date()
    days = ("2026-03-04", "2026-03-09", "2026-03-10", "2026-03-16", "2026-03-17", "2026-03-18", today)
    logs = ja.read([call(day=day) for day in days])
    for runs, counts in (("week", (2, 3)), ("week=2026-03-05", (1, 3))):
        requests = ja.mistral.compare(logs, runs=runs).filter(metric="requests")
        assert requests.select("baseline", "candidate").row(0) == counts
    assert "covers the week of 2026-03-02 only in part" in words_of(ja.compare(logs, runs="week=2026-03-02"))
    weeks = ja.report(logs, by="week").to_dict()["datasets"][0]["tables"]["by_week"]
    assert [week["is_partial"] for week in weeks] == [True, False, False, True]
    with pytest.raises(ja.UsageError, match="no calls in 2026-02"):
        ja.compare(logs, runs="month")


def test_groups_that_moved():
    groups = ja.mistral.compare(ja.read([call()]), ja.read([call("b")]), by="model", prices=PRICES)
    assert dict(groups.filter(metric="cost").select("model", "difference").rows()) == pytest.approx(
        {"a": -0.0016, "b": 0.008}
    )


def test_a_budget_passes_only_if_it_can_tell():
    def reasons(calls, condition="cost > 1", **options):
        return " ".join(ja.report(ja.read(calls), fail_if=condition, **{"prices": PRICES} | options).reasons)

    assert not reasons([call()])
    assert "for model b (cost is 0.008)" in reasons([call(), call("b")], "cost > 0.005", by="model")
    assert "cost is unknown" in reasons([call()], "cost > 1 AND requests > 5", prices=None)
    for gap in (call("z"), call(total_tokens=9999)):
        assert "--allow unpriced_requests" in reasons([call(), gap])
        assert not reasons([call(), gap], allow="unpriced_requests")
    with pytest.raises(ja.UsageError, match="did you mean 'cost'"):
        reasons([call()], "cots > 1")


def test_a_budget_adds_extracts_and_batch_jobs_up():
    result = {"custom_id": "1", "response": {"status_code": 200, "body": call()["response"] | {"model": "a"}}}
    prices = pl.DataFrame({"model": "a", "tier": [None, "batch"], "input": 2.0, "output": 6.0})
    logs = ja.read([call()]), ja.read([result])
    assert "cost is 0.0032" in ja.report(*logs, prices=prices, fail_if="cost > 0.002").reasons[0]


def test_a_budget_in_other_formats():
    scores = ja.report(
        ja.read(SAMPLES / "lm-eval" / "acme__small"), by="task", fail_if="metric = 'acc' AND value < 0.25"
    )
    assert len(scores.reasons) == 1 and "task quiz_colours" in scores.reasons[0]
    records = ja.read([{"result": {"score": score}} for score in (0.25, 0.75)], schema="infer")
    assert ja.report(records, fail_if="result.score < 0.5") and not ja.report(
        records, fail_if="result.score < 0.6"
    )


def test_days_are_counted_back_from_today_but_not_in_an_append(tmp_path):
    today = datetime.now(UTC).date()
    log = write(tmp_path / "log.jsonl", [call(day=today - timedelta(days=age)) for age in (2, 5, 9)])
    assert [
        ja.mistral.usage(ja.read(log, **{end: "7d"}))["requests"].item() for end in ("since", "until")
    ] == [2, 1]
    with pytest.raises(ja.UsageError, match="would move with each day"):
        ja.append(log, folder=tmp_path / "store", since="7d")
    assert not (tmp_path / "store").exists()


def test_a_new_surcharge_is_a_change_in_price():
    prices = pl.DataFrame(
        {"model": "a", "above": [None, 400], "start": [None, "2026-04-01"], "input": [1, 2], "output": 0}
    )
    report = ja.compare(ja.read([call()]), ja.read([call(day="2026-04-02")]), prices=prices).to_dict()
    assert [row["amount"] for row in report["tables"]["cost_change"]] == pytest.approx([0, 0, 0, 0, 0.0005])


def test_a_budget_sees_undated_calls_and_the_gaps_of_a_frame(tmp_path):
    logs = ja.read([call(), call() | {"request_date": None}], since="2026-03-01")
    assert "--allow missing_date" in ja.report(logs, prices=PRICES, fail_if="cost > 1").reasons[0]
    ja.append(
        write(tmp_path / "log.jsonl", [call(cache_creation_input_tokens=7)]),
        folder=tmp_path / "store",
        prices=PRICES,
    )
    assert not ja.report(ja.read(tmp_path / "store")["requests"], fail_if="cost > 1")
