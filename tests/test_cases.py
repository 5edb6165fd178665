"""The commands of `data/cases`, each with its right result."""

import json
import shlex
import shutil

import pytest
from support import DATA

CASES = [
    pytest.param(path.parent, case, id=f"{path.parent.name}: {case['about']}")
    for path in sorted((DATA / "cases").glob("*/cases.json"))
    for case in json.loads(path.read_bytes())
]


def value_at(value, path):
    """A step is a key, an index, `length`, or `key=value&...` for the one row that has those values."""
    for step in path.split("/"):
        if isinstance(value, dict):
            value = value[step]
        elif step == "length":
            value = len(value)
        elif step.isdigit():
            value = value[int(step)]
        else:
            wanted = dict(pair.split("=", 1) for pair in step.split("&"))
            (value,) = (row for row in value if all(str(row.get(key)) == wanted[key] for key in wanted))
    return value


@pytest.mark.parametrize(("folder", "case"), CASES)
def test_case(cli, tmp_path, monkeypatch, folder, case):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "case"))
    *earlier, last = (cli(*shlex.split(command)) for command in case["run"])
    assert [result.err for result in earlier if result.code] == []
    said = (last.out + last.err).lower()
    # A case may allow a refusal too. Ours give the result.
    assert last.code == case.get("exit", 0), last.err
    for path, expected in case.get("json", {}).items():
        assert value_at(last.json, path) == (pytest.approx(expected) if type(expected) is float else expected)
    for name, lines in case.get("lines", {}).items():
        assert len((tmp_path / "case" / name).read_bytes().splitlines()) == lines
    assert [word for word in case.get("says", ()) if word not in said] == []
