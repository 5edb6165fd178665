"""A report as data. Every output is drawn from this, so they cannot disagree."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple

import polars as pl

from jsonl_analytics.core.capabilities import Capability
from jsonl_analytics.core.glossary import Glossary
from jsonl_analytics.core.quality import Quality, quality
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.prose import Estimate
from jsonl_analytics.stats.gates import Gate


@dataclass(frozen=True)
class ReportTable:
    name: str
    title: str
    frame: pl.DataFrame
    """In full, for JSON."""
    note: str = ""
    columns: Sequence[str] | None = None
    """Those that a person is shown."""
    rows: int = 20
    """How many a person is shown."""
    is_detail: bool = False
    """Folded in a page."""
    is_main: bool = False
    """The terminal shows it even in brief, as it does any table by the user's `keys`."""
    shown: pl.DataFrame | None = None
    """The same numbers in a shape that reads better, such as a cross table."""
    keys: Sequence[str] = ()
    """Columns of the user's choice. Their values are labels, whatever the column is called."""
    pieces: Sequence["ReportTable"] = ()
    """What a person is shown in its place, if it is too wide or has rows that tell them nothing."""


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    kind: Literal["bars", "lines", "curve", "stacks", "heat", "intervals", "histogram"]
    frame: pl.DataFrame
    """Columns `key` and `value`, and maybe `series`, `low` and `high`. A bin runs from `key` to `end`."""
    note: str = ""
    _: KW_ONLY
    key_title: str = ""
    value_title: str = ""
    is_share: bool = False
    reference: float | None = None
    """Where to draw a line across an interval chart."""


@dataclass(frozen=True)
class PaperTable:
    """A table for LaTeX. `X_low` and `X_high` in the frame are the interval of `X`."""

    caption: str
    frame: pl.DataFrame
    labels: Sequence[str]
    metrics: Mapping[str, int]
    """Each with 1 if more is better, -1 if less is, and 0 if neither."""
    terms: Glossary
    bold: Collection[tuple[int, str]] = ()
    """Cells, by row and metric."""
    daggers: Collection[int] = ()
    """Rows."""


class Sheet(NamedTuple):
    """A report with a row for each run, judge or group."""

    frame: pl.DataFrame
    """Every number, for CSV."""
    papers: list[PaperTable]


class Figure(NamedTuple):
    """A headline figure, as text."""

    label: str
    value: str
    interval: str = ""


class MarkedWord(NamedTuple):
    gap: str
    text: str
    tone: str
    """`good`, `plain`, `middling`, `bad`, `muted`, `label` or `speaker`."""


class MarkedText(NamedTuple):
    legend: list[MarkedWord]
    messages: list[tuple[str, list[MarkedWord]]]
    """Each after its heading."""


@dataclass(eq=False)
class Passages:
    title: str
    find: Callable[[], MarkedText]
    """Takes passes over the log, so only an output that shows them asks."""
    _found: MarkedText | None = None

    def load(self) -> MarkedText:
        self._found = self._found or self.find()
        return self._found


@dataclass
class Entry:
    """A run, a pooled dataset or a judge."""

    name: str
    metrics: dict[str, Any]
    intervals: dict[str, list[float | None]] = field(default_factory=dict)
    tables: list[ReportTable] = field(default_factory=list)
    passages: Passages | None = None
    quality: Quality | None = None
    bases: Mapping[str, object] = field(default_factory=dict)
    """By metric, what it was measured on. Only values with the same basis can be ranked."""
    model: str = ""
    """Entries of other sections with the same name here are other logs of one model."""

    def estimate(self, metric: str) -> Estimate:
        return Estimate(self.metrics[metric], *self.intervals.get(metric, ()))

    @classmethod
    def of_row(cls, name: str, row: dict[str, Any]) -> "Entry":
        """From a row in which `X_low` and `X_high` are the interval of `X`."""
        intervals = {key: [row[f"{key}_low"], row[f"{key}_high"]] for key in row if f"{key}_low" in row}
        bounds = {f"{key}_{end}" for key in intervals for end in ("low", "high")}
        metrics = {key: value for key, value in row.items() if key not in bounds}
        return cls(name, metrics, {key: ends for key, ends in intervals.items() if None not in ends})


def most_alike(entries: Sequence[Entry], metric: str) -> list[Entry]:
    """The largest group that can be ranked by this metric."""
    by_basis: dict[object, list[Entry]] = {}
    for entry in entries:
        if entry.metrics.get(metric) is not None:
            by_basis.setdefault(entry.bases.get(metric), []).append(entry)
    return max(by_basis.values(), key=len, default=[])


@dataclass
class Section:
    """Entries that belong side by side."""

    title: str
    entries: list[Entry] = field(default_factory=list)
    headline: Sequence[str] = ()
    """The metrics that a person is shown, in order."""
    terms: Glossary = field(default_factory=Glossary)
    main_table: ReportTable | None = None
    """In place of the entries' metrics."""
    directions: Mapping[str, int] = field(default_factory=dict)
    """The main metrics, the most telling first. Each has 1 if more is better, and -1 if less is."""
    summary: list[str] = field(default_factory=list)
    """One to three sentences that say what was found, and no more than the intervals allow."""
    key_metrics: Sequence[str] = ()
    """The three to five that open the section. By default, the first of `headline`."""
    figures: list[Figure] = field(default_factory=list)
    """In their place, for a section without entries."""
    notes: list[str] = field(default_factory=list)
    """On the method."""
    alerts: list[str] = field(default_factory=list)
    """Signs that the numbers are not those that the user is after. They come before all else."""
    caveats: list[str] = field(default_factory=list)
    """Whatever changes how the numbers must be read."""
    quality: list[Quality] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    """The main one first."""
    tables: list[ReportTable] = field(default_factory=list)
    passages: Passages | None = None


@dataclass
class Document:
    title: str
    kind: Literal["datasets", "judges", "comparison", "agreement", "validation"]
    sections: list[Section]
    inputs: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    gate: Gate | None = None
    issues: pl.DataFrame | None = None
    """The first of them, in a validation."""
    candidates: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """In a comparison, each one's differences from the baseline."""
    sheet: Sheet | None = None
    """If it is not the entries'."""

    @property
    def entry_noun(self) -> str:
        return "judge" if self.kind == "judges" else "run"


class Reporting(Capability):
    """The format has numbers to report. Without this capability, a report gives only the data's quality."""

    def report(self, tables: Tables, by: By, has_text: bool) -> list[Section]:
        return [Section(tables.format.title, quality=[quality(run, has_text) for run in tables.runs()])]
