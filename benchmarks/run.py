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
        f"{options.megabytes:g} MB",
        "Ours",
        "DuckDB",
        "Ratio",
        "Ours, gzip",
        "DuckDB, gzip",
        "`lmc stats`",
        "`pl.read_ndjson`",
    )
    for kind in options.kinds:
        path = inputs.scaled(folder, kind, options.megabytes)
        (peer, _), (ours, ratio) = paired(options.repeats, (*PEERS, "duckdb", kind, path), report(path))
        zipped = inputs.gzipped(path)
        others = [timed(report(zipped)), timed((*PEERS, "duckdb", kind, zipped))]
        lmc = "–"
        if options.lmc and kind != "mistral":
            part = inputs.scaled(folder, kind, options.megabytes * LMC_SHARE)
            lmc = f"{timed((options.lmc, 'stats', part)) * path.stat().st_size / part.stat().st_size:.0f} s"
        plain = timed((*PEERS, "polars", kind, path))
        row(
            f"`{kind}`",
            f"{ours:.1f} s",
            f"{peer:.1f} s",
            f"{ratio:.1f}×",
            *(f"{t:.1f} s" for t in others),
            lmc,
            f"{plain:.1f} s",
        )


def start_up(_folder: Path, options: argparse.Namespace) -> None:
    small = {
        kind: (*OURS, "report", inputs.SAMPLES / "lmchallenge" / f"3gram.{kind}.jsonl.gz")
        for kind in inputs.KINDS[:3]
    }
    commands = {"`--help`": (*OURS, "--help")} | {
        f"A report on the `{kind}` sample": c for kind, c in small.items()
    }
    heading("Start-up", "Time", "Against `import polars`")
    _, *readings = paired(options.repeats, (sys.executable, "-c", "import polars"), *commands.values())
    for name, (seconds, ratio) in zip(commands, readings, strict=True):
        row(name, f"{seconds:.2f} s", f"{ratio:.1f}×")


def faults(folder: Path, options: argparse.Namespace) -> None:
    size = options.megabytes / 3
    heading(f"Against a clean file, {size:g} MB", "One bad row in 100", "Other key order and spacing")
    for kind in (kind for kind in options.kinds if kind != "mistral"):
        paths = [
            inputs.scaled(folder, kind, size, change) for change in (None, inputs.bad_rows, inputs.respelt)
        ]
        row(f"`{kind}`", *(f"{ratio:.1f}×" for _, ratio in paired(options.repeats, *map(report, paths))[1:]))


def scale(folder: Path, options: argparse.Namespace) -> None:
    sizes = options.megabytes, 10 * options.megabytes
    heading("Command", f"{sizes[0]:g} MB", f"{sizes[1]:g} MB", "Ratio", "Peak, small", "Peak, large")
    for kind in options.kinds:
        paths = [inputs.scaled(folder, kind, size) for size in sizes]
        for name in options.commands:
            if name == "compare" and kind == "mistral":
                continue
            readings = []
            for path in paths:
                words = {"export": ("-o", folder / "export"), "compare": (path, "--json")}.get(
                    name, ("--json",)
                )
                readings.append(measure((*OURS, name, path, *words)))
                shutil.rmtree(folder / "export", ignore_errors=True)
            ratio = readings[1].seconds / readings[0].seconds
            times, peaks = (
                (f"{r.seconds:.1f} s" for r in readings),
                (f"{r.mebibytes:.0f} MiB" for r in readings),
            )
            row(f"`{name}` on `{kind}`", *times, f"{ratio:.1f}×", *peaks)
        paths[1].unlink()


def main() -> None:
    tables = {table.__name__: table for table in (speed, start_up, faults, scale)}
    commands = ("report", "validate", "export", "compare")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--kinds", nargs="+", choices=inputs.KINDS, default=inputs.KINDS)
    parser.add_argument(
        "--commands", nargs="+", choices=commands, default=commands, help="for the scale table"
    )
    parser.add_argument("--lmc", default=shutil.which("lmc"), help="lmc, from an environment of its own")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.tables:
            tables[name](Path(folder), options)


if __name__ == "__main__":
    main()
