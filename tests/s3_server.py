"""Starts SeaweedFS as an S3 server that listens on this machine only."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from support import unavailable

KEY, READERS_KEY, SECRET = "the-writers-key", "the-readers-key", "hunter2hunter2"
_PORTS = ("master", "volume", "filer", "s3")


class Server(NamedTuple):
    variables: dict[str, str]
    store: Any
    """An fsspec file system, for the tests' own requests."""


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def _identity(key, *actions):
    return {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}


@contextmanager
def running(folder):
    import s3fs

    if not shutil.which("weed"):
        unavailable("SeaweedFS's program weed is not installed")
    identities = [_identity(KEY, "Admin", "Read", "Write", "List"), _identity(READERS_KEY, "Read", "List")]
    (folder / "identities.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in _PORTS for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    words = [
        *("weed", "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *(
            "-master.telemetry=false",
            "-master.peers=none",
            "-s3.port.iceberg=0",
            "-s3.config=identities.json",
        ),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=100", "-volume.minFreeSpace=0"),
        "-filer.saveToFilerLimit=4000000",  # A new server has no volume for its first 15 seconds.
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    variables = {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(words, cwd=folder, stdout=log, stderr=log) as weed,
    ):
        try:
            _wait_for(ports["s3.port"], weed, folder / "log")
            store = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False)
            store.mkdir("acme")
            yield Server(variables, store)
        finally:
            weed.kill()


def _wait_for(port, process, log):
    deadline = time.monotonic() + 90
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
