"""A format is one object and one line in the registry."""

import http.server
import json
import multiprocessing
import random
import threading
from concurrent.futures import ProcessPoolExecutor

import polars as pl
import pytest
from scipy import stats
from support import assert_same_tables, log, write
from toy_format import ABOVE, Toy

import jsonl_analytics as ja
from jsonl_analytics.formats.options import OPTIONS
from jsonl_analytics.formats.registry import FORMATS


@pytest.fixture(autouse=True)
def toy(monkeypatch, chunk_size):
    monkeypatch.setitem(FORMATS, "toy", Toy())
    monkeypatch.setitem(OPTIONS, ABOVE.name, ABOVE)
    chunk_size(2000)


@pytest.fixture
def readings(tmp_path):
    good = [{"sensor": "Öl", "kelvin": kelvin} for kelvin in range(201)]
    return write(tmp_path / "log", [*good, {"sensor": "a", "kelvin": -1}, {"sensor": "7", "kelvin": 1}])


def test_it_is_read_validated_and_reported(cli, readings):
    assert ja.read(readings).issues.select("line", "code", "field").rows() == [
        (202, "out_of_range", "kelvin"),
        (203, "invalid_value", "sensor"),
    ]
    assert cli("validate", readings).code == 1
    assert cli("report", readings, "--json").json["datasets"][0]["metrics"] == {"mean": 100}
    assert "100.00" in cli("report", readings).out and "100.00" in ja.report(ja.read(readings))._repr_html_()


def test_it_is_exported_and_read_back(cli, readings, tmp_path):
    assert cli("export", readings, "-o", tmp_path / "out").code == 0
    assert_same_tables(ja.read(tmp_path / "out"), ja.read(readings))


def test_its_option_works_from_python_and_the_command_line(cli, readings):
    assert ja.read(readings, above=100)["readings"].collect()["kelvin"].to_list() == list(range(101, 201))
    report = cli("report", readings, "--above", 100, "--json").json
    assert report["datasets"][0]["metrics"] == {"mean": 150.5}
    assert report["settings"]["above"] == "100"
    with pytest.raises(ja.UsageError, match="a least temperature does not apply to the lmchallenge format"):
        ja.read(log("2gram.we"), above=100)


def test_its_option_is_stored_by_an_export_and_binds_an_append(cli, readings, tmp_path):
    export = tmp_path / "out"
    assert cli("export", readings, "--above", 198, "-o", export).code == 0
    assert json.loads((export / "manifest.json").read_text())["options"] == {"above": 198}

    later = write(tmp_path / "later", [{"sensor": "b", "kelvin": kelvin} for kelvin in (5, 300)])
    refused = cli("export", later, "--above", 4, "-o", export, "--append")
    assert refused.code == 2 and "--above" in refused.err
    with pytest.raises(ja.UsageError, match="198"):
        ja.append(later, folder=export, above=4)
    ja.append(later, folder=export)
    assert ja.read(export)["readings"].collect()["kelvin"].to_list() == [199, 200, 300]


def temperatures(seed, warming):
    weather, noise = random.Random(0), random.Random(seed)
    return [weather.gauss(290, 5) + warming + noise.gauss(0, 1) for _ in range(60)]


SITES = {"attic": temperatures(1, 0), "cellar": temperatures(2, -2), "roof": temperatures(3, 1)}


def rows_at(site):
    return [
        {"sensor": "ab"[at % 2], "minute": at // 2, "kelvin": kelvin, "site": site}
        for at, kelvin in enumerate(SITES[site])
    ]


@pytest.fixture
def sites(tmp_path, monkeypatch):
    """The baseline's rows come in another order than the candidates'."""
    monkeypatch.chdir(tmp_path)
    for site in SITES:
        write(tmp_path / site, rows_at(site)[:: -1 if site == "attic" else 1])


def test_it_is_compared_by_a_paired_t_test(cli, sites):
    result = cli("compare", "attic", "cellar", "--by", "sensor", "--json").json
    expected, kelvin = stats.ttest_rel(SITES["cellar"], SITES["attic"]), result["metrics"]["kelvin"]
    assert kelvin["p_value"] == pytest.approx(expected.pvalue, rel=1e-6, abs=0)
    assert (kelvin["low"], kelvin["high"]) == pytest.approx(tuple(expected.confidence_interval()))
    assert kelvin["verdict"] == "better"
    halves = [stats.ttest_rel(SITES["cellar"][at::2], SITES["attic"][at::2]).pvalue for at in (0, 1)]
    assert [row["p_value"] for row in result["tables"]["by_sensor"]] == pytest.approx(halves, rel=1e-6, abs=0)
    assert ja.compare(ja.read("attic"), ja.read("cellar"), by="sensor").to_dict() == result


def test_its_runs_are_ranked_from_files_or_by_a_key(cli, sites, tmp_path):
    board = cli("compare", "attic", "cellar", "roof", "--json").json["tables"]["leaderboard"]
    assert [row["run"] for row in board] == ["cellar", "attic", "roof"]
    assert [row["kelvin"] for row in board] == pytest.approx(
        [stats.tmean(SITES[row["run"]]) for row in board]
    )
    write(tmp_path / "all", [row for site in SITES for row in rows_at(site)])
    split = cli("compare", "all", "--runs", "site=attic", "--json").json["tables"]["leaderboard"]
    assert split == [pytest.approx(row) for row in board]


def test_its_comparison_has_a_gate(cli, sites):
    attic, cellar, roof = map(ja.read, SITES)
    assert ja.compare(attic, cellar, fail_if_worse="kelvin").passed
    (reason,) = ja.compare(attic, [cellar, roof], fail_if_worse="kelvin").reasons
    assert reason.startswith("roof: kelvin is significantly worse")
    assert ja.compare(attic, roof, fail_if_worse="kelvin:2").passed
    assert ja.compare(attic, roof, fail_if_worse="kelvin", higher_is_better="kelvin").passed
    gate = ("--rank-by", "kelvin", "--fail-if-worse", "kelvin")
    assert [cli("compare", "attic", site, *gate).code for site in ("cellar", "roof")] == [0, 1]
    with pytest.raises(ja.UsageError, match="did you mean 'kelvin'"):
        ja.compare(attic, roof, fail_if_worse="kelvn")


def test_its_unpaired_rows_are_refused(cli, sites, tmp_path):
    write(tmp_path / "short", rows_at("roof")[:-1])
    refused = cli("compare", "attic", "short")
    assert refused.code == 2 and 'sensor "b" with minute "29" at attic:1' in refused.err
    assert cli("compare", "attic", "short", "--common", "--json").json["metrics"]["kelvin"]["pairs"] == 59


@pytest.mark.parametrize("candidates", [["cellar"], ["cellar", "roof"]])
def test_its_comparison_has_every_form(cli, sites, tmp_path, candidates):
    assert "kelvin" in cli("compare", "attic", *candidates).out
    for ending in ("html", "md", "json", "csv", "tex"):
        assert cli("compare", "attic", *candidates, "-o", f"report.{ending}").code == 0
        assert "kelvin" in (tmp_path / f"report.{ending}").read_text("utf-8")
    assert pl.read_csv("report.csv")["run"][0] == "cellar"


def test_workers_need_no_registry(readings):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same_tables(ja.read(readings, executor=pool), ja.read(readings))


def test_a_reference_is_never_fetched(readings, monkeypatch):
    asked = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(
            Toy.rules, "schema", Toy.rules.schema | {"$ref": f"http://127.0.0.1:{server.server_port}/a"}
        )
        with pytest.raises(ValueError, match="Retrieval is disabled"):
            ja.read(readings)
        server.shutdown()
    assert asked == []
