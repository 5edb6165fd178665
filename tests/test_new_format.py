"""A format is one object and one line in the registry."""

import http.server
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest
from support import assert_same_tables, write
from toy_format import Toy

import jsonl_analytics as ja
from jsonl_analytics.formats.registry import FORMATS


@pytest.fixture
def readings(tmp_path, monkeypatch, chunk_size):
    monkeypatch.setitem(FORMATS, "toy", Toy())
    chunk_size(2000)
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
