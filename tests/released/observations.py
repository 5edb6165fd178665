"""What a program can see of the public surface, as JSON values.

Each release has a folder of pins, named for its commit. This writes that of a new one:
python tests/released/observations.py tests/released/pins-COMMIT
"""

import contextlib
import hashlib
import inspect
import io
import json
import re
import runpy
import shlex
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import polars as pl

import jsonl_analytics as ja

ROOT = Path(__file__).parent.parent.parent
PINS = sorted(Path(__file__).parent.glob("pins*"))

LM = "data/samples/lmchallenge"
GOLD, JUDGES = "data/samples/lean/problems.jsonl", "data/samples/lean/judge-*.jsonl"
EXTRACT, PRICES = "data/samples/mistral/extract.zip", "data/samples/mistral/prices.csv"
LATER, CASES = "all-samples", "tests/data/cases"
FORMATS = ("lmchallenge", "lean", "lean-verdicts", "mistral")
COMMANDS = ("report", "validate", "export", "compare", "show", "score", "sql", "schema")

JSON_COMMANDS = {
    "report": f"report data/samples --prices {PRICES}",
    "report-selected": f"report {LM}/3gram.wc.jsonl.gz --select $alpha --completion-choices 3 --by user",
    "report-merged": f"report {LM}/2gram.we.jsonl.gz {LM}/5gram.ce.jsonl.gz --merge --no-text --by length",
    "report-traffic": f"report {EXTRACT} --drop-repeats --by week,model --format mistral",
    "report-labels": f"report {GOLD} --by source",
    "report-export-v1": "report tests/data/export-v1",
    "validate": "validate data/samples",
    "validate-tolerant": f"validate {LM}/bad-rows.we.jsonl --max-rejected 2%",
    "validate-strict": f"validate {EXTRACT} --strict",
    "compare-we": f"compare {LM}/3gram.we.jsonl.gz {LM}/2gram.we.jsonl.gz --fail-if-worse entropy",
    "compare-wc": f"compare {LM}/2gram.wc.jsonl.gz {LM}/3gram.wc.jsonl.gz --common --no-text",
    "compare-wr": f"compare {LM}/2gram.wr.jsonl.gz {LM}/3gram.wr.jsonl.gz --select $alpha",
    "score": f"score {GOLD} {JUDGES}",
    "score-batch": f"score {GOLD} {LATER}/judges --answered-only",
    "score-single-label": f"score {CASES}/judges/gold.jsonl {CASES}/judges/once.jsonl --single-label",
    "compare-labels": f"compare {CASES}/judges/gold.jsonl {CASES}/judges/relabelled.jsonl --by source",
    "compare-many": f"compare {LATER}/checkpoints/step-200.jsonl.gz {LATER}/checkpoints --by user",
    "compare-custom": f"compare {CASES}/runs/evals.jsonl --schema infer --on id --runs model=small --by task",
    "report-custom": f"report {LATER}/custom --schema {LATER}/custom/schema.json --by model",
    "report-batch": f"report {LATER}/batch --prices {LATER}/batch/prices.csv",
    "report-threads": f"report {LATER}/threads --prices {PRICES} --by system_prompt --tz Europe/Paris",
    "report-question": f"report {LM}/3gram.we.jsonl.gz --join {LM}/books.csv --where year<1900 --by author",
    "report-export-v2": "report tests/data/export-v2",
    "sql": f"sql 'SELECT run, mrr FROM run_metrics' {LM}/3gram.wc.jsonl.gz",
}
# Prose and the version may change. Their keys may not.
FREE_KEYS = ("notes", "summary", "version")
LONGEST_LISTED = 12


def run(command):
    """The exit code and standard output of `python -m jsonl_analytics`, in this process."""
    out = io.StringIO()
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    with (
        mock.patch.object(sys, "argv", ["jsonl-analytics", *shlex.split(command)]),
        mock.patch("gc.freeze"),
        contextlib.redirect_stdout(out),
    ):
        try:
            runpy.run_module("jsonl_analytics", run_name="__main__")
        except SystemExit as ending:
            code = ending.code or 0
    for number, handler in handlers.items():
        if signal.getsignal(number) != handler:
            signal.signal(number, handler)
    return code, out.getvalue()


def column(values):
    """A short column as it is. A long one as sums or a digest, which any changed value moves."""
    if len(values) <= LONGEST_LISTED:
        return json.loads(json.dumps(values, default=str))
    if any(isinstance(value, float) for value in values):
        numbers = [(at, value) for at, value in enumerate(values, 1) if value is not None]
        return {
            "length": len(values),
            "present": len(numbers),
            "size": sum(abs(value) for _, value in numbers),
            "sum_by_place": sum(at * value for at, value in numbers),
        }
    digest = hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()
    return {"length": len(values), "digest": digest[:16]}


def condensed(value):
    """Printed JSON, with each table turned into its columns."""
    if isinstance(value, dict):
        return {key: condensed_entry(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [condensed(item) for item in value]
    return value


def condensed_entry(key, value):
    if key in FREE_KEYS:
        return type(value).__name__
    if key == "tables":
        return {name: columns_of_rows(rows) for name, rows in value.items()}
    return condensed(value)


def columns_of_rows(rows):
    columns = {name: column([row[name] for row in rows]) for name in (rows[0] if rows else ())}
    return {"rows": len(rows), "columns": columns}


def frame(found):
    return {
        "rows": found.height,
        "types": {name: str(dtype) for name, dtype in found.schema.items()},
        "columns": {name: column(found[name].to_list()) for name in found.columns},
    }


def printed_json(name):
    code, out = run(f"{JSON_COMMANDS[name]} --json")
    return {"exit": code, "json": condensed(json.loads(out))}


def flags():
    """Each option of each command, and whether it takes a value."""
    found = {}
    for command in ("", *COMMANDS):
        _, text = run(f"{command} --help")
        found[command] = {}
        for names, value in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)( \S+)?", text, re.MULTILINE):
            found[command] |= dict.fromkeys(names.split(", "), bool(value))
    return found


def parameters(function):
    found = {}
    for place, own in enumerate(inspect.signature(function).parameters.values()):
        found[own.name] = {"kind": own.kind.name, "default": repr(own.default)}
        if own.kind != own.KEYWORD_ONLY:
            found[own.name]["place"] = place
    return found


def described(member):
    if inspect.isfunction(member):
        return parameters(member)
    if inspect.isclass(member):
        return {base.__name__: "base" for base in member.__mro__ if base.__module__ == "builtins"} | {
            "is_ours": issubclass(member, ja.Error)
        }
    return "attribute"


def public_members():
    found = {}
    for module in (ja, ja.lmchallenge, ja.lean, ja.mistral, ja.custom):
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    special = ("__getitem__", "__iter__", "__enter__", "__exit__", "_repr_html_")
    for kind in (ja.Dataset, ja.Report, ja.TokenView):
        for name, member in inspect.getmembers(kind):
            if not name.startswith("_") or name in special:
                found[f"{kind.__name__}.{name}"] = member
    return found


def signatures():
    return {name: described(member) for name, member in public_members().items()}


def tables():
    found = {}
    for format in FORMATS:
        dataset = ja.read("data/samples", format=format)
        found[format] = {name: frame(dataset[name].collect()) for name in dataset.tables}
    return found


def analyses():
    old, new = ja.read(f"{LM}/2gram.wc.jsonl.gz"), ja.read(f"{LM}/3gram.wc.jsonl.gz")
    gold, judges, logs = ja.read(GOLD), ja.read(JUDGES), ja.read(EXTRACT)
    frames = {
        "lmchallenge.metrics": ja.lmchallenge.metrics(ja.read(f"{LM}/3gram.*"), "user"),
        "lmchallenge.metrics of a frame": ja.lmchallenge.metrics(new["tokens"].filter(token=0)),
        "lmchallenge.compare": ja.lmchallenge.compare(old, new).filter(
            # A later metric is a new row here, as it is a new key in JSON.
            pl.col("metric") != "keystroke_savings"
        ),
        "lmchallenge.changes": ja.lmchallenge.changes(old, new, "length"),
        "lean.breakdown": ja.lean.breakdown(gold, "source", of="secondary"),
        "lean.labels": ja.lean.labels(gold),
        "lean.answers": ja.lean.answers(judges),
        "lean.score": ja.lean.score(gold, judges, view="lenient", baselines=True),
        "lean.compare": ja.lean.compare(gold, judges),
        "lean.disagreements": ja.lean.disagreements(gold, judges),
        "mistral.usage": ja.mistral.usage(logs, "endpoint", prices=PRICES),
        "mistral.breakdown": ja.mistral.breakdown(logs, "model", of="tool"),
        "mistral.percentiles": ja.mistral.percentiles(logs),
        "mistral.largest": ja.mistral.largest(logs, prices=PRICES),
    }
    return {name: frame(found) for name, found in frames.items()}


def later_analyses():
    steps, first = ja.read(f"{LATER}/checkpoints"), ja.read(f"{LATER}/checkpoints/step-200.jsonl.gz")
    small, large = (ja.read(f"{LATER}/custom/{name}.jsonl", schema="infer") for name in ("small", "large"))
    old, new = ja.read(f"{LM}/2gram.wc.jsonl.gz"), ja.read(f"{LM}/3gram.wc.jsonl.gz")
    with tempfile.TemporaryDirectory() as scratch:
        appended = ja.append(EXTRACT, folder=Path(scratch, "export"), prices=PRICES)
    frames = {
        "lmchallenge.leaderboard": ja.lmchallenge.leaderboard(first, steps),
        "lmchallenge.compare by": ja.lmchallenge.compare(old, new, by="user").filter(
            metric="keystroke_savings"
        ),
        "custom.metrics": ja.custom.metrics(small, by="task"),
        "custom.profile": ja.custom.profile(small),
        "custom.compare": ja.custom.compare(small, large, "id"),
        "custom.leaderboard": ja.custom.leaderboard(small, large, on="id"),
        "custom records": small["records"].collect(),
        "lean.agreement": ja.lean.agreement(ja.read(GOLD), ja.read(GOLD)),
        "mistral.threads": ja.mistral.threads(ja.read(f"{LATER}/threads"), prices=PRICES),
        "batch requests": ja.read(f"{LATER}/batch")["requests"].collect(),
        "append": appended.logs,
    }
    return {name: frame(found) for name, found in frames.items()}


def chart_names():
    reports = {format: ja.report(ja.read("data/samples", format=format)) for format in FORMATS}
    reports["score"] = ja.lean.score_report(ja.read(GOLD), ja.read(JUDGES))
    return {name: dict.fromkeys(report.charts, "chart") for name, report in reports.items()}


def exports():
    with tempfile.TemporaryDirectory() as scratch:
        parquet, sheets, rejects = (Path(scratch, name) for name in ("parquet", "csv", "rejects"))
        run(f"export data/samples -o {parquet} --prices {PRICES}")
        run(f"export {GOLD} -o {sheets} --to csv --no-text --overwrite")
        run(f"validate {LM}/bad-rows.we.jsonl --rejects {rejects}")
        manifest = json.loads((parquet / "manifest.json").read_bytes())
        input_keys = ("file", "origin", "name", "format", "first_record", "records", "rejected")
        return {
            "manifest_keys": {key: type(value).__name__ for key, value in manifest.items()},
            "inputs": [{key: entry[key] for key in input_keys} for entry in manifest["inputs"]],
            "declared_types": {
                name: {own["name"]: own["type"] for own in table["columns"]}
                for name, table in manifest["tables"].items()
            },
            "parquet": {
                name: frame(pl.read_parquet(parquet / name / "*.parquet").drop("added_at", strict=False))
                for name in manifest["tables"]
            },
            "csv": {
                path.relative_to(sheets).as_posix(): frame(pl.read_csv(path).drop("added_at", strict=False))
                for path in sorted(sheets.glob("*/*.csv"))
            },
            "rejects": rejects.read_text("latin-1"),
        }


def fixture_files():
    files = sorted(path for path in Path("tests/data").glob("export-v*/**/*") if path.is_file())
    return {path.as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


OBSERVERS = {name: lambda name=name: printed_json(name) for name in JSON_COMMANDS} | {
    observer.__name__: observer
    for observer in (flags, signatures, tables, analyses, later_analyses, chart_names, exports, fixture_files)
}


def observe(name):
    """In a folder that has only the first release's samples under their own path."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("data/samples").mkdir(parents=True)
        for path in ("tests", *(f"data/samples/{own}" for own in ("lean", "lmchallenge", "mistral"))):
            Path(path).symlink_to(ROOT / path)
        Path(LATER).symlink_to(ROOT / "data" / "samples")
        return OBSERVERS[name]()


def laid_out(value, indent=""):
    """A line for each column, so that a corrected value shows as a short diff."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if not any(isinstance(item, dict | list) for item in items):
        return json.dumps(value)
    inner = indent + " "
    if isinstance(value, list):
        lines = [inner + laid_out(item, inner) for item in value]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    lines = [f"{inner}{json.dumps(key)}: {laid_out(item, inner)}" for key, item in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir()
    for name in OBSERVERS:
        (folder / f"{name}.json").write_text(laid_out(observe(name)) + "\n", "utf-8")
