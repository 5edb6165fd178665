"""What every command does around its work: reading with a progress bar, notes, and the result."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.api.reading import Request, read_all
from jsonl_analytics.api.reports import Report
from jsonl_analytics.errors import UsageError
from jsonl_analytics.reporting import as_json
from jsonl_analytics.reporting.cells import counted, visible
from jsonl_analytics.validation.issues import FILE_ERRORS

if TYPE_CHECKING:
    from rich.progress import Progress

PIPE_CLOSED = 141
_LONG_WORK_BYTES = 4 << 20
_MOST_SKIPPED = 20


def emit(text: str) -> None:
    """Print a result. A reader that has gone away, such as `head`, ends the command quietly."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(PIPE_CLOSED)


def tell(message: str) -> None:
    print(visible(message), file=sys.stderr)


class Work(ExitStack):
    """Holds the datasets, and the progress bar, until the result is ready."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: Progress | None = None
        self._notes: list[str] = []

    def __enter__(self) -> Self:
        self.callback(self.finish)
        return self

    def read(self, request: Request) -> list[Dataset]:
        if "-" in request.paths and (sys.stdin is None or sys.stdin.isatty()):
            raise UsageError("- means standard input, and nothing is piped in")
        datasets = read_all(replace(request, may_spawn=True, progress=self._start_bar))
        self.callback(datasets[0].close)
        if self._bar:
            self._bar.remove_task(self._bar.task_ids[-1])
            self._bar.add_task("Computing", total=None)
        skipped = list(datasets[0].skipped_files.items())
        self._notes += [f"skipped {name}: {why}" for name, why in skipped[:_MOST_SKIPPED]]
        if len(skipped) > _MOST_SKIPPED:
            self._notes.append(f"skipped {len(skipped) - _MOST_SKIPPED:,} more files; --json lists them all")
        return datasets

    def read_one(self, request: Request, format: str) -> Dataset:
        """The dataset of this format, where a folder may hold others beside it."""
        datasets = self.read(request)
        dataset = next((dataset for dataset in datasets if dataset.format == format), datasets[0])
        self.note_bad_rows([dataset])
        return dataset

    def note_bad_rows(self, datasets: Sequence[Dataset]) -> None:
        for run in (run for dataset in datasets for run in dataset._read.runs()):
            if run.counts.rejected and run.counts.accepted:
                self._notes.append(
                    f"{run.name}: left out {counted(run.counts.rejected, 'rejected record')}; see validate"
                )
            if any(run.counts.codes[code] for code in FILE_ERRORS):
                self._notes.append(f"{run.name}: part of the input could not be read; validate says which")

    def _start_bar(self, total: int) -> Callable[[int], None]:
        if not sys.stderr.isatty() or 0 < total < _LONG_WORK_BYTES:
            return lambda _: None
        from rich.console import Console
        from rich.progress import Progress

        bar = self._bar = self._bar or Progress(
            console=Console(stderr=True), transient=True, redirect_stdout=False
        )
        for earlier in bar.task_ids:
            bar.remove_task(earlier)
        bar.start()
        task = bar.add_task("Reading", total=total or None)
        return lambda done: bar.advance(task, done)

    def finish(self) -> None:
        """Clear the bar and give the notes. Call it before printing."""
        if self._bar:
            self._bar.stop()
        while self._notes:
            tell(self._notes.pop(0))

    def deliver(self, report: Report, output: Path | None, as_json_text: bool) -> None:
        if output:
            report.save(output)
            self._notes.append(f"wrote {output}")
        self.finish()
        if as_json_text:
            emit(as_json.dumps(report.to_dict()))
        elif not output:
            from jsonl_analytics.reporting import terminal

            emit(terminal.document(report._document, terminal.console()))
