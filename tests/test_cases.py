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
REFUSED = (
    "a number in JSON against a decimal",
    "a mixed column against a decimal",
    "answers that carry a copy of the labels",
)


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
    *earlier, last_command = case["run"]
    for command in earlier:
        words = shlex.split(command.removeprefix("!"))
        if words[0] == "cp":
            shutil.copy(*words[1:])
        else:
            result = cli(*words)
            assert result.code == 0 or command.startswith("!"), result.err
    last = cli(*shlex.split(last_command))
    said = " ".join((last.out + last.err).lower().split())
    # Many cases allow a refusal too. Ours give the result, apart from these.
    if case["about"] in REFUSED:
        assert last.code == 2 and any(word in said for word in case["or_refused"])
        return
    assert last.code == case.get("exit", 0), last.err
    for path, expected in case.get("json", {}).items():
        assert value_at(last.json, path) == (pytest.approx(expected) if type(expected) is float else expected)
    for name, lines in case.get("lines", {}).items():
        assert len((tmp_path / "case" / name).read_bytes().splitlines()) == lines
    assert [word for word in case.get("says", ()) if word not in said] == []
