import gc
import json
import os
import signal
import sys
from typing import NamedTuple

import pytest
import s3_server
from hypothesis import HealthCheck, settings

from jsonl_analytics import limits
from jsonl_analytics.cli.main import main

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# No test may reach a real store: not with the developer's credentials, and not by asking a cloud for some.
for variable in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
    del os.environ[variable]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull),
}


def pytest_collection_finish():
    # Otherwise the garbage collector searches every imported module and collected test again and again.
    gc.freeze()
    gc.set_threshold(50_000)


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(monkeypatch, capsys):
    """The real entry point, in this process."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["jsonl-analytics", *map(str, words)])
        monkeypatch.setattr("gc.freeze", lambda: None)
        handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
        with pytest.raises(SystemExit) as ending:
            main()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        return Result(ending.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def limit(monkeypatch):
    """Lower an internal limit, so that a small input takes the path of a large one."""

    def lower(**values):
        for name, value in values.items():
            monkeypatch.setattr(limits, name, value)

    return lower


@pytest.fixture
def chunk_size(limit):
    return lambda size: limit(CHUNK_BYTES=size)


@pytest.fixture
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A real S3 server on this machine, with the usual variables set for it."""
    with s3_server.running(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.variables.items():
            patch.setenv(name, value)
        yield server
