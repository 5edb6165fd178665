"""A report as data. Every output is drawn from this model, so the outputs cannot disagree."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple

import polars as pl

from jsonl_analytics.core.capabilities import Capability
from jsonl_analytics.core.declarations import Glossary
from jsonl_analytics.core.quality import Quality, quality
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.prose import Estimate, with_interval
from jsonl_analytics.stats.gates import Gate

ChartKind = Literal["bars", "lines", "curve", "stacks", "heat", "intervals", "histogram", "waterfall"]


@dataclass(frozen=True)
class ReportTable:
    """JSON gets the whole `frame` under any `name`. The other fields say what a person is shown."""

    name: str
    title: str
    frame: pl.DataFrame
    note: str = ""
    columns: Sequence[str] | None = None
    """By default every column is shown, with `X_low` and `X_high` as the interval of `X`."""
    rows: int = 20
    is_detail: bool = False
    """A page folds such a table."""
    is_main: bool = False
    """The terminal shows such a table even in brief, as it does any table with `keys`."""
    keys: Sequence[str] = ()
    """The user grouped by these columns, so their values are labels, whatever the columns are called."""
    pieces: Sequence["ReportTable"] = ()
    """These tables are shown in its place, if another shape, order or choice of rows reads better."""
    bold: Collection[tuple[int, str]] = ()
    """These cells, by row number and column, are in bold."""
    stars: Collection[tuple[int, str]] = ()
    """These cells get a star."""

    @property
    def for_people(self) -> Sequence["ReportTable"]:
        return self.pieces or [self]


class CrossTable(ReportTable):
    """Every column after the first is named for a value, so its heading is not looked up in a glossary."""


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    kind: ChartKind
    frame: pl.DataFrame
    """It has `key` and `value`, and maybe `series`, `low` and `high`. A bin runs from `key` to `end`.

    A step of a waterfall runs from `low` to `value`.
    """
    note: str = ""
    _: KW_ONLY
    key_title: str = ""
    value_title: str = ""
    is_share: bool = False
    reference: float | None = None
    """An interval chart gets a line across it at this value."""


@dataclass(frozen=True)
class PaperTable:
    """LaTeX draws this table. `X_low` and `X_high` in the frame are the interval of `X`."""

    caption: str
    frame: pl.DataFrame
    labels: Sequence[str]
    metrics: Mapping[str, int]
    """Each metric has 1 if more is better, -1 if less is, and 0 if neither."""
    terms: Glossary
    bold: Collection[tuple[int, str]] = ()
    """These cells, by row number and metric, are in bold."""
    daggers: Collection[int] = ()
    """The rows with these numbers get a dagger."""
    stars: Collection[tuple[int, str]] = ()
    is_wide: bool = False
    """A wide table shrinks to fit the page, and is split only if it has very many columns."""


class RunTable(NamedTuple):
    """The table of runs has a row for each run, judge or group. CSV gets `frame`, and LaTeX `papers`."""

    frame: pl.DataFrame
    papers: list[PaperTable]


class Figure(NamedTuple):
    label: str
    value: str
    interval: str = ""


class MarkedWord(NamedTuple):
    gap: str
    text: str
    tone: str
    """The tones are `good`, `plain`, `middling`, `bad`, `muted`, `label` and `speaker`."""


class MarkedText(NamedTuple):
    legend: list[MarkedWord]
    messages: list[tuple[str, list[MarkedWord]]]
    """Each message is a heading and its words."""


@dataclass(eq=False)
class Passages:
    """Finding passages takes passes over the log, so only an output that shows them loads them."""

    title: str
    find: Callable[[], MarkedText]
    _loaded: MarkedText | None = None

    def load(self) -> MarkedText:
        self._loaded = self._loaded or self.find()
        return self._loaded


@dataclass
class Entry:
    """An entry holds the numbers of one run, pooled dataset or judge."""

    name: str
    metrics: dict[str, Any]
    intervals: dict[str, list[float | None]] = field(default_factory=dict)
    tables: list[ReportTable] = field(default_factory=list)
    passages: Passages | None = None
    quality: Quality | None = None
    bases: Mapping[str, object] = field(default_factory=dict)
    """A metric's basis is what it was measured on. Only values with the same basis can be ranked."""
    model: str = ""
    """Entries of other sections with the same name here are other logs of one model."""
    groups: ReportTable | None = None
    """Under `by=`, a budget judges these rows. By default it is the first table with keys."""

    @classmethod
    def of_row(cls, name: str, row: Mapping[str, Any]) -> "Entry":
        """Make an entry from a row of metrics, in which `X_low` and `X_high` are the interval of `X`."""
        intervals = {key: [row[f"{key}_low"], row[f"{key}_high"]] for key in row if f"{key}_low" in row}
        bounds = {f"{key}_{end}" for key in intervals for end in ("low", "high")}
        metrics = {key: value for key, value in row.items() if key not in bounds}
        return cls(name, metrics, {key: ends for key, ends in intervals.items() if None not in ends})

    @classmethod
    def of_run(
        cls, run: Tables, has_text: bool, row: Mapping[str, Any], tables: Iterable[ReportTable] = ()
    ) -> "Entry":
        """Make the entry of a run, with the quality of its data. Of tables with one name, the first stays."""
        entry = cls.of_row(run.name, row)
        entry.quality = quality(run, has_text)
        for table in tables:
            if all(table.name != earlier.name for earlier in entry.tables):
                entry.tables.append(table)
        return entry

    def as_row(self) -> dict[str, Any]:
        """Give the metrics, each followed by the ends of its interval."""
        row = {}
        for name, value in self.metrics.items():
            row[name] = value
            if name in self.intervals and not self.metrics.keys() & {f"{name}_low", f"{name}_high"}:
                row[f"{name}_low"], row[f"{name}_high"] = self.intervals[name]
        return row

    def has(self, metric: str) -> bool:
        return self.metrics.get(metric) is not None

    def estimate(self, metric: str) -> Estimate:
        return Estimate(self.metrics[metric], *self.intervals.get(metric, ()))

    def in_words(self, metric: str, terms: Glossary) -> str:
        return with_interval(self.estimate(metric), terms[metric])


def most_alike(entries: Sequence[Entry], metric: str) -> list[Entry]:
    """Give the largest group of entries that can be ranked by this metric."""
    by_basis: dict[object, list[Entry]] = {}
    for entry in entries:
        if entry.has(metric):
            by_basis.setdefault(entry.bases.get(metric), []).append(entry)
    return max(by_basis.values(), key=len, default=[])


class UnpricedCalls(NamedTuple):
    """A cost is too low wherever one of these metrics `counts` any call, and so passes no budget."""

    counts: Sequence[str]
    cause: str


@dataclass
class Section:
    """A section holds entries that belong side by side, and what is said and shown about them."""

    title: str
    entries: list[Entry] = field(default_factory=list)
    headline: Sequence[str] = ()
    """A person is shown these metrics, in this order. By default they are all of the first entry's."""
    terms: Glossary = field(default_factory=Glossary)
    _: KW_ONLY
    key_metrics: Sequence[str] = ()
    """These three to five metrics open the section. By default they are the first of `headline`."""
    directions: Mapping[str, int] = field(default_factory=dict)
    """These metrics rank the entries, the most telling first. 1 says that more is better, and -1 less."""
    quality: list[Quality] = field(default_factory=list)
    """By default it is that of the entries."""

    unpriced_calls: UnpricedCalls | None = None
    undated_calls: int = 0
    """A range of dates left out so many calls, which may well belong to it."""

    summary: list[str] = field(default_factory=list)
    """One to three sentences say what was found, and no more than the intervals allow."""
    alerts: list[str] = field(default_factory=list)
    """An alert says that the numbers may not be those that the user is after. Alerts come before all else."""
    caveats: list[str] = field(default_factory=list)
    """A caveat changes how the numbers must be read."""
    notes: list[str] = field(default_factory=list)
    """A note explains the method."""

    charts: list[Chart] = field(default_factory=list)
    """The main chart comes first."""
    tables: list[ReportTable] = field(default_factory=list)
    passages: Passages | None = None
    run_table: RunTable | None = None
    """By default the table of runs is made from the entries."""

    # A section without entries, such as a comparison, has these in place of key metrics and headline.
    figures: list[Figure] = field(default_factory=list)
    main_table: ReportTable | None = None

    def __post_init__(self) -> None:
        if self.entries:
            self.headline = self.headline or list(self.entries[0].metrics)
            self.quality = self.quality or [entry.quality for entry in self.entries if entry.quality]

    def measured(self, metrics: Iterable[str]) -> list[str]:
        """Give those of the metrics for which some entry has a value."""
        return [name for name in metrics if any(entry.has(name) for entry in self.entries)]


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
    """A validation lists its first issues here."""
    candidates: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """A comparison gives each candidate's differences from the baseline here."""
    run_table: RunTable | None = None
    """By default the table of runs is made from the entries."""

    @property
    def entry_noun(self) -> str:
        return "judge" if self.kind == "judges" else "run"


class Reporting(Capability):
    """The format has numbers to report. Without this capability, a report gives only the data's quality.

    A format names its metrics in a glossary, whose terms decide how each is labelled and rounded. It puts its
    numbers and tables in `Entry.of_run`, and that entry in a `Section` with its sentences and charts.
    """

    def report(self, tables: Tables, by: By, has_text: bool) -> list[Section]:
        return [Section(tables.format.title, quality=[quality(run, has_text) for run in tables.runs()])]
