"""Nothing stored is lost: kills, a full disk, two appends at once, and readers meanwhile."""

import errno
import gc
import itertools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from support import COMMAND, chat, contents, stored, write
from test_export import DISK_FULL

import jsonl_analytics as ja
from jsonl_analytics.exports import staging

STEPS = ("mkdir", "fsync", "link", "rename", "unlink", "rmdir")


def prices(rate):
    return pl.DataFrame({"model": ["m"], "input": [rate], "output": [0.0]})


def costs(folder):
    """By our reader and by a wildcard, which must agree."""
    ours = ja.mistral.usage(ja.read(folder)).select("requests", "cost").row(0)
    for table in (path.name for path in folder.iterdir() if path.is_dir()):
        stored(folder, table)
    assert ours[1] == pytest.approx(stored(folder, "requests")["cost"].sum())
    assert ours[1] == pytest.approx(stored(folder, "daily_usage")["cost"].sum())
    return ours[0], round(ours[1])


OLD, NEW = (2, 200), (3, 600)


@pytest.fixture
def store(tmp_path):
    ja.append([chat(0), chat(1)], folder=tmp_path / "disk" / "store", prices=prices(1e6))
    return tmp_path / "disk" / "store"


def append(store):
    return ja.append([chat(2)], folder=store, prices=prices(2e6))


@pytest.mark.parametrize("can_swap", [True, False])
def test_a_kill_at_each_step(store, tmp_path, monkeypatch, can_swap):
    """A kill leaves the disk as it is, so a copy of the disk before each step stands for one."""
    disks, is_copying = [], False

    def after_a_copy(step):
        def run(*args, **options):
            nonlocal is_copying
            if not is_copying:
                is_copying = True
                disks.append(shutil.copytree(store.parent, tmp_path / f"killed-{len(disks)}"))
                is_copying = False
            return step(*args, **options)

        return run

    with monkeypatch.context() as patch:
        if not can_swap:
            patch.setattr(staging, "_exchange", lambda *_: False)
        for name in STEPS[3:4] if not can_swap else STEPS:
            patch.setattr(os, name, after_a_copy(getattr(os, name)))
        append(store)
    states = {}
    for disk in disks:
        if (disk / "store").exists():
            states.setdefault(tuple(contents(disk / "store").items()), disk)
    assert [costs(disk / "store") for disk in states.values()] == [OLD, NEW]
    for disk in disks[:: 8 if can_swap else 1]:
        append(disk / "store")
        assert [path.name for path in disk.iterdir()] == ["store"]
        assert stored(disk / "store", "requests")["cost"].to_list() == [200] * 3


KILLED = """
import os
from jsonl_analytics.cli.main import main
os.link = lambda *_: os.kill(os.getpid(), 9)
main()
"""


@pytest.mark.parametrize(("script", "code"), [(KILLED, -9), (DISK_FULL, 2)], ids=["killed", "full"])
def test_a_process_that_fails_leaves_the_export_and_no_lock(store, tmp_path, script, code):
    before = contents(store)
    path = write(tmp_path / "a.jsonl", (chat(os.urandom(50).hex()) for _ in range(400)))
    words = [sys.executable, "-B", "-c", script, "export", path, "-o", store, "--append"]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == code and "Traceback" not in result.stderr
    assert contents(store) == before
    append(store)
    assert list(store.parent.iterdir()) == [store]


def test_a_disk_that_fills_at_any_write(store, monkeypatch):
    before, sync = contents(store), os.fsync
    for room in itertools.count():
        calls = itertools.count()

        def sync_or_fail(file, room=room, calls=calls):
            if next(calls) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(file)

        monkeypatch.setattr(os, "fsync", sync_or_fail)
        try:
            append(store)
            break
        except ja.OutputError as error:
            assert "no space left" in str(error)
            assert contents(store) == before and list(store.parent.iterdir()) == [store]
    assert room > 5 and costs(store) == NEW


def test_without_hard_links_the_parts_are_copied(store, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    append(store)
    assert costs(store) == NEW


def test_appends_at_once_take_turns_while_a_reader_sees_whole_states(tmp_path):
    store = tmp_path / "store"
    paths = [write(tmp_path / f"{name}.jsonl", [chat(name), chat(name * 2)]) for name in "abcd"]
    with (
        subprocess.Popen([*COMMAND, "export", paths[0], "-o", store, "--append"]) as process,
        ThreadPoolExecutor(4) as pool,
    ):
        writers = [
            pool.submit(ja.append, path, folder=store, prices=prices(n + 1.0)) for n, path in enumerate(paths)
        ]
        while process.poll() is None or not all(writer.done() for writer in writers):
            if store.exists():
                with ja.read(store) as logs:
                    requests = logs["requests"].collect()
                    assert requests.height == logs["bodies"].collect().height == logs.records
                    assert "cost" not in requests or requests["cost"].n_unique() == 1
    assert process.returncode == 0 and all(writer.result() for writer in writers)
    assert stored(store, "requests")["record"].to_list() == list(range(1, 9))


def test_a_dataset_stays_as_it_was_read(store):
    logs = ja.read(store)
    append(store)
    ja.append([chat(3)], folder=store, prices=prices(3e6))
    assert logs["requests"].collect()["cost"].to_list() == [100, 100]
    del logs
    gc.collect()
    ja.append([chat(3)], folder=store)
    assert list(store.parent.iterdir()) == [store]
