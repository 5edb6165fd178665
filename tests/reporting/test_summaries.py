"""Every report opens with what it found, and claims no more than that."""

import re
import runpy
import sys

import pytest
from support import EXTRACT, GOLD, JUDGES, PRICES, ROOT, SAMPLES, chat, log, token, write

import jsonl_analytics as ja

OWN = ("--schema", "infer")
SMALL, LARGE = (SAMPLES / "custom" / f"{name}.jsonl" for name in ("small", "large"))
COMMANDS = [
    ("report", log("3gram.we")),
    ("report", log("2gram.wc"), log("3gram.wc")),
    ("report", log("3gram.wr")),
    ("report", SAMPLES / "checkpoints"),
    ("report", GOLD),
    ("report", *JUDGES),
    ("report", EXTRACT, "--prices", PRICES),
    ("report", SAMPLES / "batch"),
    ("report", SMALL, LARGE, *OWN, "--by", "model"),
    ("compare", log("2gram.wc"), log("3gram.wc")),
    ("compare", SAMPLES / "checkpoints" / "step-200.jsonl.gz", SAMPLES / "checkpoints"),
    ("compare", SMALL, LARGE, *OWN, "--on", "id"),
    ("compare", GOLD, GOLD),
    ("score", GOLD, *JUDGES),
]


def summary(report):
    return " ".join(report.to_dict()["summary"])


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: f"{words[0]} {words[1].name}")
def test_every_form_opens_with_the_same_sentences(cli, tmp_path, monkeypatch, words):
    monkeypatch.setenv("COLUMNS", "200")
    sentences = cli(*words, "--json", "-o", tmp_path / "out.md").json["summary"]
    brief, full = cli(*words).out.splitlines(), cli(*words, "--full").out.splitlines()
    assert 1 <= len(sentences) <= 3 and brief[1 : 1 + len(sentences)] == sentences
    assert len(brief) <= 35 and len(brief) < len(full)
    assert " ".join(sentences) in (tmp_path / "out.md").read_text().replace("\\", "").split("|")[0]


def test_a_page_has_its_sentences_and_main_chart_before_the_contents(tmp_path):
    report = ja.report(ja.read(EXTRACT), prices=PRICES)
    report.save(tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text()
    opening = page.partition('<nav class="contents">')[0]
    assert summary(report) in opening and opening.count("<svg") == 1
    assert "leaves out 14 requests" in opening and "6 repeats" in opening
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r' id="([^"]+)"', page))


def run_of(logps):
    return ja.read([token(message=at, logp=logp) for at, logp in enumerate(logps)])


@pytest.mark.parametrize(
    ("gains", "says"),
    [
        ([1, 2, 3, 2], "is better than records: entropy falls by 2.0 nats (0.7 to 3.3)."),
        ([-1, -2, -3, -2], "is worse than records: entropy rises by 2.0 nats (0.7 to 3.3)."),
        (
            [4, -1, 3, 2],
            "between records (2) and records: entropy changes by -2.0 nats (-5.4 to +1.4).",
        ),
        ([0, 0], "entropy is the same"),
        ([3], "too little data"),
    ],
)
def test_a_comparison_says_what_its_interval_allows(gains, says):
    """The half widths are 3.182 times the standard errors 0.408 and 1.080."""
    report = ja.lmchallenge.compare_report(
        run_of([-9.0] * len(gains)), run_of([gain - 9.0 for gain in gains])
    )
    assert says in summary(report)


def test_unpaired_runs_are_ranked_only_where_they_can_be():
    assert "do not tell it from 2gram.we" in summary(ja.report(ja.read(log("2gram.we"), log("3gram.we"))))
    assert "cannot be ranked" in summary(ja.report(ja.read(log("3gram.we"), log("5gram.ce"))))


def test_a_rise_in_a_loss_is_not_called_better():
    old, new = (
        ja.read([{"id": n, "loss": shift + n % 2 * shift} for n in range(9)], schema="infer")
        for shift in (1, 2)
    )
    assert "differs from records: loss rises" in summary(ja.custom.compare_report(old, new, "id"))
    assert "is worse than" in summary(ja.custom.compare_report(old, new, "id", lower_is_better="loss"))


@pytest.mark.parametrize(
    ("table", "cost"),
    [
        ("model,input,output\nm,2,10", "0.000900"),
        ("model,input,output\nm,$20000,$100000", "$9.00"),
        ("model;input (€/1M);output (€/1M)\nm;2000;10000", "€0.900"),
        ("model,input,output,currency\nm,20000,100000,chf", "9.00 CHF"),
        ("Prices in EUR\nmodel,input,output\nm,20000,100000", "9.00 EUR"),
    ],
)
def test_a_cost_has_its_currency_also_from_an_export(tmp_path, table, cost):
    """Three calls of 100 prompt tokens and 10 completion tokens."""
    (prices := tmp_path / "prices.csv").write_text(table, "utf-8")
    ja.read([chat(n) for n in range(3)]).write_parquet(tmp_path / "out", prices=prices)
    assert f"3 requests cost {cost}; all of that went to m." in summary(ja.report(ja.read(tmp_path / "out")))


def test_a_mean_of_a_few_values_and_a_condition_are_named():
    results = ja.read([{"id": n, "score": n if n < 3 else None} for n in range(50)], schema="infer")
    assert "score averages 1.0 (-1.5 to 3.5) over the 3 that have it" in summary(ja.report(results))
    assert "--where: id > 0" in str(ja.report(results.where("id > 0")))
    assert "id > 0" not in str(ja.report(results.where("id > 0"), text=False))


def test_a_cost_of_few_requests_says_so():
    logs = ja.read([chat(n, model="other" if n else "mistral-small-latest") for n in range(20)])
    assert summary(ja.report(logs, prices=PRICES)).startswith("Only 5.0% of 20 requests could be priced")


def test_impossible_scores_are_named_before_the_verdict():
    old, new = run_of([-1.0, -2.0, -1.0]), run_of([4.0, 5.0, 4.0])
    assert str(ja.lmchallenge.compare_report(old, new)).splitlines()[1].startswith("Do not trust")
    assert "a log probability is above zero" in str(ja.report(new))


def test_an_unreadable_log_stands_in_the_opening(cli, tmp_path):
    write(tmp_path / "a.jsonl", [token()])
    (tmp_path / "b.jsonl").write_text("<html>")
    assert "it is an HTML page" in " ".join(cli("report", tmp_path).out.partition("Mean logp")[0].split())
    assert cli("validate", tmp_path, "--json").json["summary"][1] == "Found 1 error: 1 unreadable_log."


def test_the_tour_is_short_and_says_where_its_page_is(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr(sys, "argv", ["tour.py", str(tmp_path / "demo.html")])
    runpy.run_path("docs/tour.py", run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert (
        len(lines) < 95 and lines[-1].endswith("demo.html") and "<svg" in (tmp_path / "demo.html").read_text()
    )


def test_help_groups_the_options(cli):
    assert re.search(r"\nAPI traffic:\n  --prices", cli("report", "--help").out)
