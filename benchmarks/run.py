"""Times whole processes, and prints the tables of docs/performance.md."""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import inputs
import psutil

Command = Sequence[object]

ROOT = Path(__file__).parent.parent
OURS = (sys.executable, "-m", "jsonl_analytics")
PEER = Path(__file__).with_name("peer.py")
SHARDS, RUNS = 5000, 20
QUESTIONS = {
    "we": (
        "target_length > 4",
        {"with groups": "SELECT target, COUNT(*), AVG(logp) FROM tokens GROUP BY target"},
    ),
    "mistral": (
        "endpoint = 'chat'",
        {
            "with a join": "SELECT model, role, SUM(LENGTH(content)) FROM requests r "
            "JOIN messages m ON r.record = m.record GROUP BY ALL"
        },
    ),
}


class Reading(NamedTuple):
    seconds: float
    mebibytes: float


def measure(command: Command) -> Reading:
    """Wall time, and the peak of the resident memory summed over all processes."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [str(word) for word in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while True:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
        with suppress(psutil.TimeoutExpired):
            code = process.wait(0.1)
            break
    if code:
        sys.exit(f"exit {code} from: {' '.join(map(str, command))}")
    return Reading(time.perf_counter() - start, peak / 2**20)


def timed(command: Command) -> float:
    start = time.perf_counter()
    subprocess.run(
        [str(word) for word in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True
    )
    return time.perf_counter() - start


def paired(repeats: int, reference: Command, *others: Command) -> list[tuple[float, float]]:
    """Each command's median time, and its median ratio to the reference in the same round."""
    rounds = [[timed(command) for command in (reference, *others)] for _ in range(repeats)]
    return [
        (statistics.median(r[at] for r in rounds), statistics.median(r[at] / r[0] for r in rounds))
        for at in range(len(others) + 1)
    ]


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row("---", *["---:"] * (len(cells) - 1))


def report(path: Path) -> Command:
    return (*OURS, "report", "--json", path)


def export(path: Path, target: Path) -> Command:
    return (*OURS, "export", path, "-o", target, "--overwrite")


def speed(folder: Path, options: argparse.Namespace) -> None:
    def against(peer: Command, ours: Command) -> tuple[str, str, str]:
        (theirs, _), (seconds, ratio) = paired(options.repeats, peer, ours)
        return f"{seconds:.1f} s", f"{theirs:.1f} s", f"{ratio:.1f}×"

    heading(
        f"{options.megabytes:g} MB", "`report`", "DuckDB query", "Ratio", "`export`", "DuckDB copy", "Ratio"
    )
    duckdb = (sys.executable, options.duckdb)
    for kind in options.kinds:
        path = inputs.scaled(folder, kind, options.megabytes)
        with tempfile.TemporaryDirectory(dir=folder) as out:
            copy = against(
                (*duckdb, kind, path, Path(out, "copy.parquet")), export(path, Path(out, "export"))
            )
        row(f"`{kind}`", *against((*duckdb, kind, path), report(path)), *copy)
        if kind == "wc":
            fresh = inputs.changed(path, inputs.unrepeated)
            row("`wc`, unrepeated", *against((*duckdb, kind, fresh), report(fresh)), "–", "–", "–")


def start_up(_folder: Path, options: argparse.Namespace) -> None:
    samples = {kind: f"lmchallenge/3gram.{kind}.jsonl.gz" for kind in ("we", "wc", "wr")}
    samples |= {"mistral": "mistral/extract.zip", "lean": "lean/problems.jsonl"}
    commands = {"`--help`": (*OURS, "--help")}
    for kind, name in samples.items():
        commands[f"A terminal report on the `{kind}` sample"] = (*OURS, "report", inputs.SAMPLES / name)
    heading("Start-up", "Time", "Against `import polars`")
    _, *readings = paired(options.repeats, (sys.executable, "-c", "import polars"), *commands.values())
    for name, (seconds, ratio) in zip(commands, readings, strict=True):
        row(name, f"{seconds:.2f} s", f"{ratio:.1f}×")


def forms(folder: Path, options: argparse.Namespace) -> None:
    size = options.megabytes / 3
    changes = {
        "One bad row in 100": inputs.bad_rows,
        "Other key order": inputs.respelt,
        "A nested extra key": inputs.nested_key,
    }
    heading(f"`report` against a clean file, {size:g} MB", "gzip", *changes)
    for kind in options.kinds:
        clean = inputs.scaled(folder, kind, size)
        paths = [
            clean,
            inputs.gzipped(clean),
            *(inputs.changed(clean, change) for change in changes.values()),
        ]
        row(f"`{kind}`", *(f"{ratio:.1f}×" for _, ratio in paired(options.repeats, *map(report, paths))[1:]))


def extremes(folder: Path, options: argparse.Namespace) -> None:
    size = options.megabytes / 6
    clean = inputs.scaled(folder, "we", size)
    heading(f"`report` on {size:g} MB of `we`", "Cost")
    _, (_, ratio) = paired(options.repeats, report(clean), (*report(inputs.shards(clean, SHARDS)), "--merge"))
    row(f"In {SHARDS:,} files, with `--merge`", f"{ratio:.1f}× one file")
    for name, change in {"of the wrong type": inputs.wrong_types, "cut short": inputs.cut_rows}.items():
        path = inputs.changed(clean, change)
        ((seconds, _),) = paired(options.repeats, report(path))
        row(f"Nearly every row {name}", f"{seconds / path.read_bytes().count(10) * 1e6:.0f} µs a row")


def scale(folder: Path, options: argparse.Namespace) -> None:
    sizes = options.megabytes, 10 * options.megabytes
    heading("Command", *(f"{size:g} MB" for size in sizes), "Ratio", "Peaks")
    for kind in options.kinds:
        paths = [inputs.scaled(folder, kind, size) for size in sizes]
        for name in options.commands:
            if name == "compare" and kind == "mistral":
                continue
            small, large = (measure_command(name, path) for path in paths)
            times = (
                f"{small.seconds:.1f} s",
                f"{large.seconds:.1f} s",
                f"{large.seconds / small.seconds:.1f}×",
            )
            row(f"`{name}` on `{kind}`", *times, f"{small.mebibytes:.0f} and {large.mebibytes:.0f} MiB")
        if not options.folder:
            paths[1].unlink()


def questions(folder: Path, options: argparse.Namespace) -> None:
    heading(
        "Question", f"Against `report`, {options.megabytes:g} MB", f"Peak at {10 * options.megabytes:g} MB"
    )
    for kind in (kind for kind in QUESTIONS if kind in options.kinds):
        small, large = (
            inputs.scaled(folder, kind, size) for size in (options.megabytes, 10 * options.megabytes)
        )
        condition, queries = QUESTIONS[kind]
        commands = {
            "`--where`": ("report", "--json", "--where", condition),
            "`--join`, `--by`": ("report", "--json", "--join", inputs.facts(large, kind), "--by", "cohort"),
            **{f"`sql` {name}": ("sql", query) for name, query in queries.items()},
            "`--to jsonl`": ("export", "--where", condition, "--to", "jsonl", "-o", os.devnull),
        }
        _, *readings = paired(
            options.repeats, report(small), *((*OURS, *words, small) for words in commands.values())
        )
        for (name, words), (_, ratio) in zip(commands.items(), readings, strict=True):
            row(
                f"{name} on `{kind}`", f"{ratio:.2f}×", f"{measure((*OURS, *words, large)).mebibytes:.0f} MiB"
            )
        if not options.folder:
            large.unlink()


def own_schema(folder: Path, options: argparse.Namespace) -> None:
    small, large = (inputs.results(folder, size) for size in (options.megabytes, 10 * options.megabytes))
    large = inputs.changed(large, inputs.new_keys)
    by_model = ("report", "--json", "--by", "model", "--schema")
    commands = {
        "`validate`": ("validate", "--schema", options.schema),
        "`report --by model`": (*by_model, options.schema),
        "The same with `infer`": (*by_model, "infer"),
    }
    peers = [(sys.executable, options.duckdb, options.duckdb_kind, small)]
    if options.sourcemeta:
        peers.append((options.sourcemeta, "validate", "--fast", options.schema, small))
    readings = paired(options.repeats, *peers, *((*OURS, *words, small) for words in commands.values()))

    heading(
        "A user's schema",
        f"{options.megabytes:g} MB",
        "Against DuckDB",
        f"Peak at {10 * options.megabytes:g} MB",
    )
    for name, (seconds, ratio) in zip(("DuckDB query", "Sourcemeta"), readings[: len(peers)], strict=False):
        row(name, f"{seconds:.1f} s", f"{ratio:.1f}×", "–")
    for (name, words), (seconds, ratio) in zip(commands.items(), readings[len(peers) :], strict=True):
        row(name, f"{seconds:.1f} s", f"{ratio:.1f}×", f"{measure((*OURS, *words, large)).mebibytes:.0f} MiB")


def batch(folder: Path, options: argparse.Namespace) -> None:
    heading("`report` on a batch job", "Time", "Peak")
    for size in (options.megabytes, 10 * options.megabytes):
        seconds, mebibytes = measure(report(inputs.job(folder, size)))
        row(f"{size:g} MB", f"{seconds:.0f} s", f"{mebibytes:.0f} MiB")


def notebook(folder: Path, options: argparse.Namespace) -> None:
    heading("`ja.read` and `ja.report`, against the command", "`tables=()`", "Every table")
    for kind in options.kinds:
        path = inputs.scaled(folder, kind, options.megabytes)
        scripts = (
            f"import jsonl_analytics as ja; ja.report(ja.read({str(path)!r}, tables={tables})).to_dict()"
            for tables in ((), None)
        )
        _, *readings = paired(
            options.repeats, report(path), *((sys.executable, "-c", text) for text in scripts)
        )
        row(f"`{kind}`", *(f"{ratio:.1f}×" for _, ratio in readings))


def append(folder: Path, options: argparse.Namespace) -> None:
    size = options.megabytes / 30
    heading(f"{size:g} MB onto {options.megabytes:g} MB", "Exported alone", "Appended", "As a log that grew")
    for kind in (*options.kinds, "custom"):
        if kind == "custom":
            whole, more = inputs.results(folder, options.megabytes + size), ("--schema", options.schema)
        else:
            whole = inputs.scaled(folder, kind, options.megabytes + size)
            more = ("--prices", inputs.SAMPLES / "mistral" / "prices.csv") if kind == "mistral" else ()
        earlier, later = inputs.split_off(whole, size)
        with tempfile.TemporaryDirectory(dir=folder) as out:
            timed((*export(earlier, Path(out, "stored")), *more))
            rounds = []
            for _ in range(options.repeats):
                alone = timed((*export(later, Path(out, "alone")), *more))
                rounds.append(
                    [alone, *(timed_append(Path(out, "stored"), log) / alone for log in (later, whole))]
                )
        seconds, *ratios = map(statistics.median, zip(*rounds, strict=True))
        row(f"`{kind}`", f"{seconds:.1f} s", *(f"{ratio:.1f}×" for ratio in ratios))


def timed_append(stored: Path, log: Path) -> float:
    with tempfile.TemporaryDirectory(dir=stored.parent) as out:
        copy = shutil.copytree(stored, Path(out, "export"), copy_function=os.link)
        return timed((*OURS, "export", log, "-o", copy, "--append"))


def upkeep(folder: Path, options: argparse.Namespace) -> None:
    heading(f"{options.megabytes:g} MB", "`export`", "With `--redact`", "Peak", "Pruning one record")
    logs = {f"`{kind}`": inputs.scaled(folder, kind, options.megabytes) for kind in options.kinds}
    if "mistral" in options.kinds:
        logs["`mistral`, two details in every call"] = inputs.changed(logs["`mistral`"], inputs.personal)
    logs["A user's schema"] = inputs.results(folder, options.megabytes)
    for name, path in logs.items():
        with tempfile.TemporaryDirectory(dir=folder) as out:
            plain = (*export(path, Path(out)), *(("--schema", options.schema) if "schema" in name else ()))
            (seconds, _), (_, ratio) = paired(options.repeats, plain, (*plain, "--redact"))
            peak = measure((*plain, "--redact")).mebibytes
            pruning = timed((*OURS, "prune", out, "--where", "record = 1"))
        row(name, f"{seconds:.1f} s", f"{ratio:.1f}×", f"{peak:.0f} MiB", f"{pruning:.1f} s")


def many_runs(folder: Path, options: argparse.Namespace) -> None:
    size = options.megabytes / 6
    heading(f"{RUNS} runs of {size:g} MB", "`report`", "`compare`", "Ratio", "Peak")
    for kind in (kind for kind in options.kinds if kind != "mistral"):
        runs = inputs.checkpoints(folder, kind, size, RUNS)
        compare = (*OURS, "compare", runs / "step-0.jsonl", runs, "--json")
        (alone, _), (seconds, ratio) = paired(options.repeats, report(runs), compare)
        peak = measure(compare).mebibytes
        row(f"`{kind}`", f"{alone:.1f} s", f"{seconds:.1f} s", f"{ratio:.1f}×", f"{peak:.0f} MiB")


def judges(folder: Path, options: argparse.Namespace) -> None:
    problems = round(options.megabytes * 1000 / 3)
    files = inputs.judged(folder, problems)
    heading("Lean problems", "`validate`", "`score`", "Ratio", "Peak")
    score = (*OURS, "score", *files, "--json")
    (reading, _), (seconds, ratio) = paired(options.repeats, (*OURS, "validate", *files), score)
    peak = measure(score).mebibytes
    row(f"{problems:,}", f"{reading:.1f} s", f"{seconds:.1f} s", f"{ratio:.1f}×", f"{peak:.0f} MiB")


def against_commit(folder: Path, options: argparse.Namespace) -> None:
    """Run this checkout and an earlier commit by turns, so that both meet the same noise."""
    paths = {kind: inputs.scaled(folder, kind, options.megabytes) for kind in options.kinds}
    by_model = ("--by", "model", "--schema", options.schema)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        earlier, export = Path(scratch, "earlier"), Path(scratch, "export")
        _check_out(options.against, earlier)
        commands = {f"`report` on `{kind}`": ("report", "--json", path) for kind, path in paths.items()}
        commands |= {f"`export` on `{kind}`": ("export", "-o", export, path) for kind, path in paths.items()}
        commands["`report` on `custom`"] = (
            "report",
            "--json",
            *by_model,
            inputs.results(folder, options.megabytes),
        )
        commands["`report` on a batch job"] = ("report", "--json", inputs.job(folder, options.megabytes / 6))
        if "we" in paths:
            commands["`compare` on `we`"] = ("compare", "--json", paths["we"], paths["we"])
        commands["A report on a sample"] = ("report", inputs.SAMPLES / "mistral" / "extract.zip")

        def measure_in(tree: Path, words: Command) -> Reading:
            # An earlier commit refuses to overwrite an export of a later format.
            shutil.rmtree(export, ignore_errors=True)
            return measure(_command_in(tree, words))

        heading("Command", "Time", f"Against {options.against}", "Peak", f"Against {options.against}")
        for name, words in commands.items():
            rounds = [[measure_in(tree, words) for tree in (earlier, ROOT)] for _ in range(options.repeats)]
            seconds = statistics.median(new.seconds for _, new in rounds)
            time_ratio = statistics.median(new.seconds / old.seconds for old, new in rounds)
            peak = statistics.median(new.mebibytes for _, new in rounds)
            peak_ratio = statistics.median(new.mebibytes / old.mebibytes for old, new in rounds)
            row(name, f"{seconds:.1f} s", f"{time_ratio:.2f}×", f"{peak:.0f} MiB", f"{peak_ratio:.2f}×")


def _check_out(commit: str, target: Path) -> None:
    target.mkdir()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit, "jsonl_analytics"])
    subprocess.run(["tar", "-x", "-C", target], input=archive, check=True)
    compileall.compile_dir(target, quiet=1)


def _command_in(tree: Path, words: Command) -> Command:
    # Without -P, the working directory would come before PYTHONPATH.
    return ("env", f"PYTHONPATH={tree}", sys.executable, "-P", "-m", "jsonl_analytics", *words)


def measure_command(name: str, path: Path) -> Reading:
    with tempfile.TemporaryDirectory(dir=path.parent) as target:
        words = {"export": ("-o", Path(target, "export")), "compare": (path, "--json")}.get(name, ("--json",))
        return measure((*OURS, name, path, *words))


def main() -> None:
    tables = {
        table.__name__: table
        for table in (
            speed,
            start_up,
            forms,
            extremes,
            scale,
            questions,
            own_schema,
            batch,
            notebook,
            append,
            upkeep,
            many_runs,
            judges,
        )
    }
    commands = ("report", "validate", "export", "compare")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, help="300, or 150 with --against")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--kinds", nargs="+", choices=inputs.KINDS, default=inputs.KINDS)
    parser.add_argument(
        "--commands", nargs="+", choices=commands, default=commands, help="for the scale table"
    )
    parser.add_argument("--duckdb", default=PEER, help="the script to time as DuckDB: KIND FILE [TARGET]")
    parser.add_argument(
        "--folder", type=Path, help="keep the inputs here, and use any that are there, such as we-300.jsonl"
    )
    parser.add_argument(
        "--schema", default=inputs.SAMPLES / "custom" / "schema.json", help="for custom-300.jsonl"
    )
    parser.add_argument("--duckdb-kind", default="custom", help="the KIND that the DuckDB script has for it")
    parser.add_argument("--sourcemeta", help="the path of Sourcemeta's jsonschema command, to time it too")
    parser.add_argument("--against", metavar="COMMIT", help="only compare this checkout with that commit")
    options = parser.parse_args()
    options.megabytes = options.megabytes or (150 if options.against else 300)
    if options.folder:
        options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for table in [against_commit] if options.against else [tables[name] for name in options.tables]:
            table(options.folder or Path(folder), options)


if __name__ == "__main__":
    main()
