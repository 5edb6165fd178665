"""Files as people really save them."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, assert_same_tables, close, token, write

import jsonl_analytics as ja
from jsonl_analytics import limits
from jsonl_analytics.sources.streams import zstd

CASES = json.loads((DATA / "inputs" / "cases.json").read_text("utf-8"))
ROWS = [token(n, f"wörd{n}") for n in range(40)]
LINES = [json.dumps(row).encode() for row in ROWS]
CLEAN = b"\n".join(LINES) + b"\n"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["path"])
def test_case(cli, case):
    path = DATA / "inputs" / case["path"]
    report = cli("report", path, "--json")
    if "refused" in case:
        assert report.code == 2 and report.err.count("\n") == 1
        assert any(word in report.err.replace(str(path), "").lower() for word in case["refused"])
        return
    (found,) = report.json["datasets"]
    assert {name: found["metrics"][name] for name in case["metrics"]} == close(case["metrics"])
    assert (found["accepted"], found["rejected"]) == (case["accepted"], len(case["rejected_lines"]))
    assert found["warnings"] or not case.get("warns")
    validate = cli("validate", path, "--json")
    assert validate.code == bool(case["rejected_lines"] or case.get("fails"))
    errors = {issue["line"] for issue in validate.json["issues"] if issue["severity"] == "error"}
    assert sorted(errors - {None}) == case["rejected_lines"]


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(data):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        info = tarfile.TarInfo("log")
        info.size = len(data)
        archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


FORMS = {
    "bz2": bz2.compress(CLEAN),
    "xz": lzma.compress(CLEAN),
    "zstd frames": zstd.compress(CLEAN[:99]) + zstd.compress(CLEAN[99:]),
    "gzip in zip": zipped(log=gzip.compress(CLEAN)),
    "tar.xz": lzma.compress(tarred(CLEAN)),
    "utf-16 without a mark": CLEAN.decode().encode("utf-16-be"),
    "utf-32": CLEAN.decode().encode("utf-32"),
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "one-line array": json.dumps(ROWS).encode(),
    "array of lines": b"[\n  " + b",\n  ".join(LINES) + b"\n]",
    "pretty array": json.dumps(ROWS, indent=4).encode(),
    "two arrays": (json.dumps(ROWS[:9]) + "\n" + json.dumps(ROWS[9:], indent="\t")).encode(),
    "all glued": b"".join(LINES),
}


@pytest.mark.parametrize("size", [333, 1 << 20])
@pytest.mark.parametrize("form", FORMS)
def test_form_reads_like_a_clean_file_from_standard_input(monkeypatch, chunk_size, form, size):
    chunk_size(size)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FORMS[form])))
    run = ja.read("-")
    assert run.issues.is_empty()
    assert run["tokens"].collect()["target"].to_list() == [row["target"] for row in ROWS]


@pytest.mark.parametrize(
    "data", [tarred(CLEAN)[:2000], gzip.compress(CLEAN, 0)[:1500], json.dumps(ROWS)[:1500].encode()]
)
def test_a_cut_file_keeps_its_complete_records(tmp_path, data):
    (path := tmp_path / "log").write_bytes(data)
    run = ja.read(path)
    assert run.accepted == sum(line in data for line in LINES) > 10
    assert run.issues.filter(code="cut_file")["line"].to_list() == [None]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("size", [200, 1 << 20])
def test_damage_in_an_array_costs_one_record(tmp_path, chunk_size, indent, size):
    chunk_size(size)
    (path := tmp_path / "log").write_text(
        json.dumps(ROWS, indent=indent).replace('"token": 7,', '"token": 7x,')
    )
    run = ja.read(path)
    assert (run.accepted, run.rejected) == (39, 1)
    assert run.issues.select("line", "record").rows() == [(2 + 7 * 8 if indent else 1, 8)]


DAMAGE = [
    b"Loading...",
    b"```",
    b"# " + LINES[0],
    b"null",
    b"[1, 2]",
    b"\xff\xfe!",
    b'{"user": ',
    b"{",
    b"}",
    b"{}",
]
LINE = st.one_of(
    st.just("good"), st.just("pretty"), st.just("blank"), st.sampled_from(DAMAGE), st.integers(1, 80)
)


@settings(max_examples=60)
@given(st.lists(LINE, max_size=14), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(40, 600))
def test_every_line_is_accounted_for_at_any_chunk_size(tmp_path_factory, kinds, ending, size):
    lines, good, bad = [], [], []
    for number, kind in enumerate([*kinds, "good"]):
        if kind in ("good", "pretty"):
            good.append((len(lines) + 1, number))
            lines += json.dumps(ROWS[number], indent=2 if kind == "pretty" else None).encode().split(b"\n")
        elif kind == "blank":
            lines.append(b"")
        else:
            lines.append(LINES[number][:kind] if isinstance(kind, int) else kind)
            bad.append(len(lines))
    if lines[0].startswith(codecs.BOM_UTF16_LE):
        return
    # A lone brace and its partner on the next line are one empty object.
    if any(
        a == b"{" and b == b"}"
        for a, b in zip(filter(None, lines), list(filter(None, lines))[1:], strict=False)
    ):
        return
    (path := tmp_path_factory.mktemp("mix") / "log").write_bytes(ending.join(lines) + ending)
    whole = ja.read(path)
    assert whole["tokens"].select("line", "token").collect().rows() == good
    assert whole.issues["line"].unique().sort().to_list() == bad
    assert (whole.records, whole.rejected) == (len(good) + len(bad), len(bad))
    whole.write_rejects(rejects := path.with_name("rejects"))
    assert rejects.read_bytes() == b"".join(lines[line - 1] + ending for line in bad)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "CHUNK_BYTES", size)
        assert_same_tables(ja.read(path), whole)
        # A plain file is read in byte ranges, and a compressed one is cut as it streams.
        path.write_bytes(gzip.compress(path.read_bytes()))
        assert_same_tables(ja.read(path), whole)


PIECES = [
    *b'{ } [ ] , : " \\ \\ud800 1e999 null \n \r \x00 PK\x03\x04 \x1f\x8b \xff\xfe x^'.split(b" "),
    LINES[0],
    *FORMS.values(),
]


@settings(max_examples=100)
@given(st.lists(st.one_of(st.binary(max_size=9), st.sampled_from(PIECES)), max_size=8), st.integers(0, 400))
def test_arbitrary_bytes_give_issues_or_a_clear_refusal(tmp_path_factory, pieces, cut):
    data = b"".join(pieces)
    (path := tmp_path_factory.mktemp("any") / "log").write_bytes(data[:cut] + data[cut + 1 :])
    try:
        run = ja.read(path)
    except ja.InputError as error:
        assert str(path) in str(error)
    else:
        assert run["tokens"].collect().height == run.records - run.rejected


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
@pytest.mark.parametrize("length", [1 << 20, 3 << 20])
def test_a_record_over_the_limit_is_refused_alone(tmp_path, limit, chunk_size, length, packed):
    limit(MAX_RECORD_BYTES=1 << 20)
    chunk_size(1 << 16)
    path = write(tmp_path / "log", [token(0), token(1, "x" * length), token(2)])
    path.write_bytes(packed(path.read_bytes()))
    run = ja.read(path)
    assert run["tokens"].collect()["line"].to_list() == [1, 3]
    assert run.issues.select("line", "code").rows() == [(2, "too_large")]
    assert "1 MiB" in run.issues["message"][0]


@pytest.mark.parametrize(("depth", "codes"), [(200, []), (201, ["too_deep"]), (100_000, ["too_deep"])])
def test_nesting_limit(tmp_path, depth, codes):
    (path := tmp_path / "log").write_bytes(
        LINES[0][:-1] + b', "x": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}\n" + LINES[1]
    )
    assert ja.read(path).issues["code"].to_list() == codes


def test_an_archive_within_an_archive_is_refused_alone(tmp_path):
    (path := tmp_path / "outer").write_bytes(zipped(log=CLEAN, inner=zipped(log=CLEAN)))
    run = ja.read(path)
    assert run.accepted == 40
    assert run.issues.select("file", "code").rows() == [(f"{path}/inner", "nested_archive")]


def test_folders_and_globs(tmp_path):
    for name in ("a/log.jsonl", "b/log.jsonl", ".hidden/log.jsonl", "a/README.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(CLEAN)
    (tmp_path / "notes.txt").write_text("hello")
    run = ja.read(tmp_path, tmp_path / "a" / "log.jsonl")
    assert ja.lmchallenge.metrics(run)["run"].to_list() == ["a/log.jsonl", "b/log.jsonl"]
    assert list(run.skipped_files) == [str(tmp_path / "notes.txt")]
    merged = ja.read(f"{tmp_path}/*/*.jsonl", merge=True)
    assert ja.lmchallenge.metrics(merged)["tokens"].to_list() == [80]
    assert merged.issues.select("line", "code").rows() == [(1, "out_of_order")]


@pytest.mark.parametrize("size", [500, 1 << 20])
def test_a_bad_element_of_a_one_line_array_is_rejected_alone(tmp_path, chunk_size, size):
    chunk_size(size)
    bad = token(20, logp="}, {")
    (path := tmp_path / "log").write_text("\n" + json.dumps([*ROWS[:20], bad, *ROWS[21:]]) + "\n")
    run = ja.read(path)
    assert run.issues.select("line", "record", "code").rows() == [(2, 21, "wrong_type")]
    assert set(run["tokens"].collect()["line"]) == {2} and run.accepted == 39
    run.write_rejects(tmp_path / "rejects")
    assert json.loads((tmp_path / "rejects").read_text()) == bad
