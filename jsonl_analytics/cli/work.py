"""What every command does around its work: reading with a progress bar, notes, and the result."""

import json
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

import jsonl_analytics as ja
from jsonl_analytics.cli.printing import emit, tell
from jsonl_analytics.formats import commands

if TYPE_CHECKING:
    from rich.progress import Progress

_LONG_WORK_BYTES = 4 << 20
_MOST_SKIPPED = 20


def refuse_a_terminal_as_input(paths: Sequence[str]) -> None:
    if "-" in paths and sys.stdin.isatty():
        raise ja.UsageError("- means standard input, and nothing is piped in")


class Work(ExitStack):
    """This holds the datasets and the progress bar until the result is ready. `options` go to `read_all`."""

    def __init__(self, text: bool = True, **options: Any) -> None:
        super().__init__()
        self._text = text
        self._options: dict[str, Any] = {"source_text": False} | options
        self._bar: Progress | None = None
        self._notes: list[str] = []
        # A report in the terminal says these itself: the notes on bad rows, and those on files that it names.
        self._notes_on_data: set[str] = set()
        self._skipped_file_by_note: dict[str, str] = {}

    def __enter__(self) -> Self:
        self.callback(self.finish)
        self.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("always", module="jsonl_analytics")
        warnings.showwarning = lambda message, *_: self._notes.append(str(message))
        return self

    def read(self, paths: Sequence[str], **options: Any) -> "list[ja.Dataset]":
        refuse_a_terminal_as_input(paths)
        datasets = ja.read_all(*paths, processes=True, progress=self._advance, **self._options | options)
        self.enter_context(datasets[0])
        self._show("Computing", 0, None)
        skipped = list(datasets[0].skipped_files.items())
        for name, why in skipped[:_MOST_SKIPPED]:
            note = f"skipped {name}: {why}" if self._text else f"skipped {name}"
            if note not in self._skipped_file_by_note:
                self._skipped_file_by_note[note] = name
                self._notes.append(note)
        if len(skipped) > _MOST_SKIPPED:
            self._notes.append(f"skipped {len(skipped) - _MOST_SKIPPED:,} more files; --json lists them all")
        return datasets

    def append(self, paths: Sequence[str], folder: str) -> "ja.Appended":
        refuse_a_terminal_as_input(paths)
        options = {name: value for name, value in self._options.items() if name != "source_text"}
        return ja.append(*paths, folder=folder, processes=True, progress=self._advance, **options)

    def read_one(self, paths: Sequence[str], *formats: str, **options: Any) -> "ja.Dataset":
        """Read the dataset of the earliest of these formats, as a folder may hold several."""
        datasets = self.read(paths, **options)
        wanted = [dataset for name in formats for dataset in datasets if dataset.format == name]
        if not wanted:
            wanted = datasets[:1]  # The analysis says what is wrong with it.
        chosen, *others = wanted
        self._notes += [
            f"left out the {other.format} files; --format {other.format} picks them" for other in others
        ]
        self.note([chosen])
        return chosen

    def read_judges(self, paths: Sequence[str], **options: Any) -> "list[ja.Dataset]":
        datasets = self.read(paths, expect=commands.ANSWERS[0], **options)
        judges = [dataset for dataset in datasets if dataset.format in commands.ANSWERS]
        self.note(judges)
        return judges or datasets  # The analysis says what is wrong with them.

    def read_only(self, paths: Sequence[str]) -> "ja.Dataset":
        """Read an input that holds one format, whichever it is."""
        datasets = self.read(paths)
        if len(datasets) > 1:
            formats = ", ".join(dataset.format for dataset in datasets)
            raise ja.UsageError(f"the input mixes formats ({formats}); choose one with --format")
        self.note(datasets)
        return datasets[0]

    def read_rivals(
        self, baseline: str, candidates: list[str], *formats: str
    ) -> "tuple[ja.Dataset, list[ja.Dataset]]":
        """Give the baseline, and for each candidate's path the dataset that holds it."""
        if baseline == "-" and "-" in candidates:
            raise ja.UsageError("standard input can give only one of the logs")
        first = self.read_one([baseline], *formats)
        if self._options.get("merge") or not candidates:  # Pooled, each path is a run of its own.
            return first, [self.read_one([path], *formats, apart_from=first) for path in candidates]
        return first, [self.read_one(candidates, *formats, apart_from=first)] * len(candidates)

    def note(self, datasets: "Sequence[ja.Dataset]", for_export: bool = False) -> None:
        for dataset in datasets:
            for note in dataset.notes(for_export=for_export, text=self._text):
                is_told = any(f"({name})" in note for name in self._skipped_file_by_note.values())
                if not is_told and note not in self._notes_on_data:
                    self._notes_on_data.add(note)
                    self._notes.append(note)

    def _advance(self, done: int, total: int) -> None:
        if self._bar is None and sys.stderr.isatty() and not 0 < total < _LONG_WORK_BYTES:
            from rich.console import Console
            from rich.progress import Progress

            self._bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar.start()
        self._show("Reading", done, total or None)

    def _show(self, step: str, done: int, total: int | None) -> None:
        if self._bar is None:
            return
        if [task.description for task in self._bar.tasks] != [step]:
            for earlier in self._bar.task_ids:
                self._bar.remove_task(earlier)
            self._bar.add_task(step, total=total)
        self._bar.update(self._bar.task_ids[0], completed=done)

    def finish(self) -> None:
        """Clear the bar and give the notes. Call it before printing."""
        if self._bar:
            self._bar.stop()
        while self._notes:
            tell(self._notes.pop(0))

    def deliver(self, report: "ja.Report", output: str | None, as_json: bool, is_full: bool = False) -> bool:
        """Print or save the report. Give False if it has a gate and failed it."""
        if output:
            report.save(output)
            self._notes.append(f"wrote {output}")
        shown = "" if as_json or output else report.to_text(for_terminal=True, full=is_full)
        if shown:
            named = {note for note, name in self._skipped_file_by_note.items() if _names(shown, name)}
            self._notes = [note for note in self._notes if note not in self._notes_on_data | named]
        self.finish()
        if as_json:
            emit(json.dumps(report.to_dict(), indent=2, allow_nan=False) + "\n")
        emit(shown)
        if report.outcome and (as_json or output):
            tell(report.outcome)
        return bool(report)


def _names(text: str, file: str) -> bool:
    return re.search(rf"{re.escape(file)}(?![\w./-])", text) is not None
