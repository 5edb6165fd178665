"""What every command does around its work: reading with a progress bar, notes, and the result."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.api.reading import Request, read_all
from jsonl_analytics.api.reports import Report
from jsonl_analytics.cli.streams import emit, tell
from jsonl_analytics.errors import UsageError
from jsonl_analytics.reporting import as_json
from jsonl_analytics.reporting.cells import issue_lines
from jsonl_analytics.reporting.sections.quality import quality
from jsonl_analytics.validation.issues import FILE_ERRORS, NULLING_WARNINGS
from jsonl_analytics.wording import counted

if TYPE_CHECKING:
    from rich.progress import Progress

_LONG_WORK_BYTES = 4 << 20
_MOST_SKIPPED = 20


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
        self.enter_context(datasets[0])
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
            if nulling := [code for code in NULLING_WARNINGS if run.counts.codes[code]]:
                examples = quality(run).examples
                for code in nulling:
                    ((place, _, _, cause),) = issue_lines(examples.filter(code=code).head(1))
                    count = counted(run.counts.codes[code], f"{code} warning")
                    self._notes.append(f"{run.name}: {count}, the first at {place}: {cause}")

    def note_repeats(self, datasets: Sequence[Dataset]) -> None:
        for dataset in datasets:
            repeats = dataset._read.counts.codes["repeated_request"]
            if repeats and dataset._provenance.settings.get("drop_repeats") != "yes":
                included = f"the export includes {counted(repeats, 'repeat')} of earlier requests"
                self._notes.append(f"{dataset._read.name}: {included}; --drop-repeats leaves them out")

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
        if report._document.gate and (as_json_text or output):
            tell(report._document.gate.sentence)
