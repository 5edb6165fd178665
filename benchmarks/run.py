"""Times whole processes, and prints the tables of docs/performance.md."""

import argparse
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

OURS = (sys.executable, "-m", "jsonl_analytics")
PEERS = (sys.executable, Path(__file__).with_name("peers.py"))
LMC_SHARE = 0.1
TARGETS = {"we": 2.5, "wc": 2, "wr": 2, "mistral": 3}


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


def speed(folder: Path, options: argparse.Namespace) -> None:
    heading(
        f"{options.megabytes:g} MB", "Ours", "DuckDB", "Ratio", "Target", "`lmc stats`", "`pl.read_ndjson`"
    )
    for kind in options.kinds:
        path = inputs.scaled(folder, kind, options.megabytes)
        plain = timed((*PEERS, "polars", kind, path))
        lmc = "–"
        if options.lmc and kind != "mistral":
            part = inputs.first_lines(path, LMC_SHARE)
            lmc = f"{timed((options.lmc, 'stats', part)) * path.stat().st_size / part.stat().st_size:.0f} s"
        row(f"`{kind}`", *against_duckdb(kind, path, options), f"{TARGETS[kind]:g}×", lmc, f"{plain:.1f} s")
        row(f"`{kind}`, gzip", *against_duckdb(kind, inputs.gzipped(path), options), "–", "–", "–")
        if kind == "wc":
            fresh = inputs.changed(path, inputs.unrepeated)
            row("`wc`, unrepeated", *against_duckdb(kind, fresh, options), "–", "–", "–")


def against_duckdb(kind: str, path: Path, options: argparse.Namespace) -> tuple[str, str, str]:
    peer = (sys.executable, options.duckdb) if options.duckdb else (*PEERS, "duckdb")
    (theirs, _), (ours, ratio) = paired(options.repeats, (*peer, kind, path), report(path))
    return f"{ours:.1f} s", f"{theirs:.1f} s", f"{ratio:.1f}×"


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


def faults(folder: Path, options: argparse.Namespace) -> None:
    size = options.megabytes / 3
    heading(f"Against a clean file, {size:g} MB", "One bad row in 100", "Other key order and spacing")
    for kind in options.kinds:
        clean = inputs.scaled(folder, kind, size)
        paths = [clean, *(inputs.changed(clean, change) for change in (inputs.bad_rows, inputs.respelt))]
        row(f"`{kind}`", *(f"{ratio:.1f}×" for _, ratio in paired(options.repeats, *map(report, paths))[1:]))


def scale(folder: Path, options: argparse.Namespace) -> None:
    sizes = options.megabytes, 10 * options.megabytes
    heading("Command", *(f"{size:g} MB" for size in sizes), "Ratio (target 11×)", "Peaks (target 1,024 MiB)")
    for kind in options.kinds:
        paths = [inputs.scaled(folder, kind, size) for size in sizes]
        for name in options.commands:
            if name == "compare" and kind == "mistral":
                continue
            # The target for time is on the report, and a round of the others takes minutes.
            repeats = min(options.repeats, 3) if name == "report" else 1
            rounds = [[measure_command(name, path) for path in paths] for _ in range(repeats)]
            small, large = zip(*rounds, strict=True)
            row(
                f"`{name}` on `{kind}`",
                *(f"{statistics.median(r.seconds for r in side):.1f} s" for side in (small, large)),
                f"{statistics.median(b.seconds / a.seconds for a, b in rounds):.1f}×",
                " and ".join(f"{max(r.mebibytes for r in side):.0f}" for side in (small, large)) + " MiB",
            )
        if not options.folder:
            paths[1].unlink()


def measure_command(name: str, path: Path) -> Reading:
    with tempfile.TemporaryDirectory(dir=path.parent) as target:
        words = {"export": ("-o", Path(target, "export")), "compare": (path, "--json")}.get(name, ("--json",))
        return measure((*OURS, name, path, *words))


def main() -> None:
    tables = {table.__name__: table for table in (speed, start_up, faults, scale)}
    commands = ("report", "validate", "export", "compare")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=300)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--kinds", nargs="+", choices=inputs.KINDS, default=inputs.KINDS)
    parser.add_argument(
        "--commands", nargs="+", choices=commands, default=commands, help="for the scale table"
    )
    parser.add_argument("--lmc", default=shutil.which("lmc"), help="lmc, from an environment of its own")
    parser.add_argument("--duckdb", help="another script to time in DuckDB's column; it gets KIND FILE")
    parser.add_argument(
        "--folder", type=Path, help="keep the inputs here, and use any that are there, such as we-300.jsonl"
    )
    options = parser.parse_args()
    if options.folder:
        options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.tables:
            tables[name](options.folder or Path(folder), options)


if __name__ == "__main__":
    main()
