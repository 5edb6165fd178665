"""What the commands print and write for the samples. `UPDATE_SNAPSHOTS=1 pytest` rewrites the snapshots."""

import hashlib
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from support import ROOT, SAMPLES, rows_of, write

import jsonl_analytics as ja

SNAPSHOTS = ROOT / "tests" / "snapshots"

WE2, WE3 = "lmchallenge/2gram.we.jsonl.gz", "lmchallenge/3gram.we.jsonl.gz"
BAD_ROWS = "lmchallenge/bad-rows.we.jsonl"
FIRST, LAST = "checkpoints/step-200.jsonl.gz", "checkpoints/step-4000.jsonl.gz"
GOLD = "lean/problems.jsonl"
CHATS, PRICES = "threads/chats.jsonl", "--prices mistral/prices.csv"
SMALL, LARGE, SCHEMA = "custom/small.jsonl", "custom/large.jsonl", "--schema custom/schema.json"
PAIRED = f"{SCHEMA} --on id --lower-is-better seconds"
COMMANDS = ["report", "validate", "export", "prune", "compare", "show", "score", "sql", "schema"]

# Name: (forms, command). Commands run in a copy of the samples, and `&&` separates several.
# The forms md, tex and json are of the last command; txt has every command, with its messages and exit code.
CASES = {
    "report-entropy": ("txt md json", f"report {WE3}"),
    "report-characters": ("txt", "report lmchallenge/5gram.ce.jsonl.gz"),
    "report-completion": ("txt md json", "report lmchallenge/3gram.wc.jsonl.gz"),
    "report-reranking": ("txt md json", "report lmchallenge/3gram.wr.jsonl.gz"),
    "report-runs": ("txt md json tex", f"report {FIRST} {LAST}"),
    "report-bad-rows": ("txt md json", f"report {BAD_ROWS} --full"),
    "report-join": (
        "txt json",
        f"report {WE3} --join lmchallenge/books.csv --by author --where 'target_length > 4'",
    ),
    "report-lean": ("txt md json", f"report {GOLD} --by source"),
    "report-verdicts": ("txt md json", "report lean/judge-eager.jsonl"),
    "report-mistral": ("txt md json", f"report mistral/extract.zip {PRICES}"),
    "report-threads": ("txt json", f"report {CHATS} --tz Asia/Tokyo --by metadata.team --full"),
    "report-batch": ("txt md json", "report batch --prices batch/prices.csv"),
    "report-schema": ("txt md json", f"report {LARGE} {SCHEMA} --by task"),
    "report-inferred": ("txt json", "report custom/bad-rows.jsonl --schema infer"),
    "report-export": ("txt md json", f"export {FIRST} -o out --select '$alpha' && report out"),
    "compare-two": ("txt md json tex", f"compare {WE2} {WE3}"),
    "compare-many": ("txt md json tex", f"compare {FIRST} checkpoints"),
    "compare-by": ("txt json", f"compare {FIRST} {LAST} --by user"),
    "compare-gate-passes": ("txt", f"compare {FIRST} {LAST} --fail-if-worse entropy"),
    "compare-gate-fails": ("txt json", f"compare {LAST} {FIRST} --fail-if-worse entropy:0.01"),
    "compare-own-two": ("txt md json tex", f"compare {SMALL} {LARGE} {PAIRED} --by task"),
    "compare-own-many": ("txt md json tex", f"compare {SMALL} {LARGE} third.jsonl {PAIRED}"),
    "compare-own-runs": ("txt json", f"compare {SMALL} {LARGE} {PAIRED} --runs model=small"),
    "compare-own-gate-passes": ("txt", f"compare {SMALL} {LARGE} {PAIRED} --fail-if-worse result.score"),
    "compare-own-gate-fails": ("txt", f"compare {LARGE} {SMALL} {PAIRED} --fail-if-worse result.score"),
    "compare-labels": ("txt md json", f"compare {GOLD} relabelled.jsonl"),
    "score-one": ("txt md json tex", f"score {GOLD} lean/judge-careful.jsonl"),
    "score-several": ("txt md json tex", f"score {GOLD} judges --answered-only"),
    "validate-passes": ("txt json", f"validate {GOLD} --strict"),
    "validate-fails": ("txt json", f"validate {BAD_ROWS}"),
    "validate-rejects": ("txt rejects", f"validate custom/bad-rows.jsonl {SCHEMA} --rejects written.rejects"),
    "show-tokens": ("txt", f"show {FIRST} --worst --limit 2"),
    "show-against": ("txt", f"show {LAST} --against {FIRST} --limit 2"),
    "show-lean": ("txt", f"show {GOLD} judges --worst --limit 2"),
    "show-threads": ("txt", f"show {CHATS} {PRICES} --worst --limit 2"),
    "show-batch": ("txt", "show batch --limit 2"),
    "show-records": ("txt", f"show {SMALL} {SCHEMA} --where 'result.score < 0.2' --limit 2"),
    "sql-tables": ("txt", f"sql {CHATS}"),
    "sql-query": (
        "txt json",
        f"sql 'SELECT model, COUNT(*) AS n, SUM(cost) AS cost FROM requests GROUP BY model ORDER BY model' "
        f"{CHATS} {PRICES}",
    ),
    "schema-inferred": ("txt", f"schema {SMALL}"),
    "schema-built-in": ("txt", "schema --format lean"),
    "export-parquet": ("txt manifest", f"export {BAD_ROWS} -o out && export {BAD_ROWS} -o out"),
    "export-csv": ("txt", f"export {GOLD} -o out --to csv --no-text"),
    "export-jsonl": ("txt", f"export {FIRST} -o words.jsonl --to jsonl --select '$alpha' --keep token"),
    "export-finetune": ("txt", f"export {CHATS} -o train.jsonl --to finetune --whole-threads --holdout 10%"),
    "export-append": (
        "txt manifest",
        f"export {SMALL} {SCHEMA} -o out --append && export {SMALL} {LARGE} -o out --append "
        f"&& export {LARGE} -o out --append",
    ),
    "help": ("words", "--help"),
    **{f"help-{command}": ("words", f"{command} --help") for command in COMMANDS},
}
# These run at 80 columns, where no number or interval may be broken over lines.
NARROW = {
    "leaderboard": f"compare {FIRST} checkpoints",
    "compare": f"compare {WE2} {WE3}",
    "compare-own": f"compare {SMALL} {LARGE} {PAIRED} --by task",
    "lm-eval": "compare lm-eval/acme__small lm-eval",
    "score": f"score {GOLD} lean/judge-careful.jsonl --by source --full",
    "tags": f"report {GOLD} --by tag",
    "largest-calls": f"report batch {CHATS} {PRICES} --full",
    "faults": "report faults && validate faults",
    "runs": "compare both.jsonl --runs model=step-200",
    "sql": f"sql 'SELECT * FROM daily_usage LIMIT 2' {CHATS}",
}
CASES |= {f"narrow-{name}": ("txt", command) for name, command in NARROW.items()}
ENDINGS = {"manifest": "manifest.json", "rejects": "rejects.txt", "words": "txt"}
# Times, the version, and what depends on the Parquet writer or on where a file lies.
VOLATILE = {"tool_version", "added_at", "bytes", "crc32", "log", "signature"}
SHOWN_ROWS = 4


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))
    monkeypatch.setenv("COLUMNS", "120")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    third = Path(LARGE).read_bytes().replace(b'"correct": false', b'"correct": true', 5)
    Path("third.jsonl").write_bytes(third.replace(b'"score": 1.0', b'"score": 0.7', 20))
    Path("faults").mkdir()
    shutil.copy(FIRST, "faults/a.jsonl.gz")
    Path("faults/b.jsonl").write_text("<html>")
    shutil.copy(BAD_ROWS, "faults/c.jsonl")
    models = {"step-200": FIRST, "step-4000": LAST}
    write(
        Path("both.jsonl"), [row | {"model": name} for name in models for row in rows_of(Path(models[name]))]
    )
    labels = Path(GOLD).read_bytes()
    Path("relabelled.jsonl").write_bytes(
        labels.replace(b'primary": "specification_error', b'primary": "formalization_error', 2)
    )


def laid_out(value, indent=""):
    """JSON with a line for each row. A digest stands for the rest of a long table."""
    line = json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict) and any(isinstance(own, dict | list) and own for own in value.values()):
        items = [f"{json.dumps(key)}: {laid_out(own, indent + ' ')}" for key, own in value.items()]
    elif isinstance(value, list) and any(isinstance(own, dict) for own in value):
        items = [laid_out(own, indent + " ") for own in value]
        if len(items) > 2 * SHOWN_ROWS:
            digest = hashlib.sha256("".join(items[SHOWN_ROWS:]).encode()).hexdigest()[:12]
            items[SHOWN_ROWS:] = [f'"{len(items) - SHOWN_ROWS} more rows, with the digest {digest}"']
    else:
        return line
    return f"{line[0]}\n" + ",\n".join(f"{indent} {item}" for item in items) + f"\n{indent}{line[-1]}"


def steady_json(text, without=()):
    def rounded(digits):
        return float(f"{float(digits):.10g}") + 0.0

    def kept(fields):
        return {key: value for key, value in fields.items() if key not in without}

    return laid_out(json.loads(text, parse_float=rounded, object_hook=kept)) + "\n"


def words_of(text):
    """Without the colours, boxes and line breaks, which are Typer's and Rich's to choose."""
    words = " ".join(re.sub(r"\x1b\[[\d;]*m|[\u2500-\u257f]", "", text).split())
    return re.sub(r"(?<=[.:\]]) ", "\n", words) + "\n"


def steady_text(text):
    """Without the version."""
    return re.sub(rf'(jsonl-analytics |"version": "){re.escape(ja.__version__)}', r"\1VERSION", text)


def transcript(command, result):
    messages = "".join(f"[stderr] {line}\n" for line in result.err.splitlines())
    return f"$ jsonl-analytics {command}\n{messages}{result.out}[exit {result.code}]\n"


def outputs(cli, forms, commands):
    """The text of each form, from as few runs as can give them."""

    def run(command):
        return cli(*shlex.split(command))

    commands = commands.split(" && ")
    if "words" in forms:
        return {"words": words_of(run(commands[-1]).out)}
    found = {"txt": "".join(transcript(command, run(command)) for command in commands)}
    if "json" in forms:
        also_markdown = " -o written.md" if "md" in forms else ""
        found["json"] = steady_json(run(f"{commands[-1]} --json{also_markdown}").out)
    if "tex" in forms:
        run(f"{commands[-1]} -o written.tex")
    for form in {"md", "tex", "rejects"} & set(forms):
        found[form] = Path(f"written.{form}").read_text("utf-8")
    if "manifest" in forms:
        found["manifest"] = steady_json(Path("out/manifest.json").read_text("utf-8"), without=VOLATILE)
    return found


def snapshot(name, form):
    return SNAPSHOTS / f"{name}.{ENDINGS.get(form, form)}"


@pytest.mark.parametrize("name", CASES)
def test_output_is_as_recorded(cli, samples, monkeypatch, name):
    forms, commands = CASES[name]
    if forms == "words":
        monkeypatch.setenv("COLUMNS", "1000")  # A wrapped table would mix the words of its columns.
    if name.startswith("narrow-"):
        monkeypatch.setenv("COLUMNS", "80")
    found = outputs(cli, forms.split(), commands)
    if name.startswith("narrow-"):
        assert not re.search(r"\([-+\d.,]+( to)?$", found["txt"], re.M)
    for form in forms.split():
        file, text = snapshot(name, form), steady_text(found[form])
        if os.environ.get("UPDATE_SNAPSHOTS") == "1":
            file.write_text(text, "utf-8", newline="\n")
        assert text == file.read_text("utf-8"), file.name


def test_every_snapshot_has_a_command():
    known = {snapshot(name, form) for name, (forms, _) in CASES.items() for form in forms.split()}
    assert set(SNAPSHOTS.glob("[!.]*")) <= known
