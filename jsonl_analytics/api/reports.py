"""Reports, and the token-level view."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from jsonl_analytics.analysis.grouping import By, UnknownKeyError, listed
from jsonl_analytics.analysis.validation_gate import ValidationRules
from jsonl_analytics.api import outputs
from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.api.provenance import PathLike, PriceTable, joint
from jsonl_analytics.errors import UsageError
from jsonl_analytics.export import staging
from jsonl_analytics.reporting import as_json, markdown
from jsonl_analytics.reporting.model import Document, Options, Section
from jsonl_analytics.reporting.sections.quality import first_issues, quality
from jsonl_analytics.reporting.sections.registry import SECTIONS

if TYPE_CHECKING:
    import altair as alt

_MOST_LISTED_ISSUES = 1000
_ENDINGS = (".html", ".htm", ".md", ".json")


def check_ending(file: PathLike) -> str:
    if (ending := Path(file).suffix.lower()) not in _ENDINGS:
        raise UsageError(f"{file}: a report's name must end in .html, .md or .json")
    return ending


class Report:
    """A finished report. It displays itself in Jupyter, and `print` gives the terminal's version."""

    def __init__(
        self, document: Document, datasets: Sequence[Dataset], text: bool, prices: PriceTable = None
    ) -> None:
        provenance = joint([dataset._provenance for dataset in datasets], text, prices)
        inputs = list(dict.fromkeys(file for dataset in datasets for file in dataset._read.files))
        self._document = replace(
            document,
            inputs=inputs,
            skipped=provenance.skipped,
            settings=provenance.settings | document.settings,
        )
        self._inputs = provenance.paths
        for section in document.sections:
            for passages in filter(None, (entry.passages for entry in section.entries)):
                for dataset in datasets:
                    dataset._provenance.waiting.add(passages)

    @property
    def passed(self) -> bool | None:
        """The outcome of `validate`, or of a comparison with `fail_if_worse`. None for any other report."""
        return None if self._document.gate is None else self._document.gate.passed

    def __bool__(self) -> bool:
        """So that `assert ja.validate(logs)` does not pass on bad data."""
        return self.passed is not False

    @property
    def reasons(self) -> list[str]:
        """Why it failed. Empty if it did not."""
        return [] if self._document.gate is None else list(self._document.gate.reasons)

    @property
    def charts(self) -> "dict[str, alt.TopLevelMixin]":
        """Every chart by name, as an Altair object."""
        from jsonl_analytics.reporting.charts import to_altair

        found: dict[str, alt.TopLevelMixin] = {}
        for number, section in enumerate(self._document.sections, 1):
            for chart in (chart for chart in section.charts if chart.frame.height):
                name = f"{chart.name}_{number}" if chart.name in found else chart.name
                found[name] = to_altair(chart).properties(title=chart.title)
        return found

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return as_json.document(self._document)

    def save(self, file: PathLike) -> None:
        """Write one self-contained `.html`, `.md` or `.json` file."""
        ending = check_ending(file)
        if ending == ".json":
            text = as_json.dumps(self.to_dict())
        elif ending == ".md":
            text = markdown.document(self._document)
        else:
            from jsonl_analytics.reporting import html

            text = html.page(self._document)
        with staging.new_file(Path(file), self._inputs) as out:
            out.write(text.encode())

    def __repr__(self) -> str:
        from jsonl_analytics.reporting import terminal

        return terminal.document(self._document, terminal.console(io.StringIO()))

    def _repr_html_(self) -> str:
        from jsonl_analytics.reporting import html

        return html.fragment(self._document)


class TokenView:
    """Messages with each token marked by its outcome. It displays itself in Jupyter, and prints as text."""

    def __init__(self, tokens: pl.DataFrame, score_label: str) -> None:
        self._tokens = tokens
        self._score_label = score_label

    def __repr__(self) -> str:
        from jsonl_analytics.reporting import terminal

        return terminal.shown(self._tokens, self._score_label, terminal.console(io.StringIO()))

    def _repr_html_(self) -> str:
        from jsonl_analytics.reporting import html

        return html.shown(self._tokens, self._score_label)


def report(*datasets: Dataset, by: By = None, prices: PriceTable = None, text: bool = True) -> Report:
    """The report of one or more datasets.

    `by` adds a table grouped by those keys. `prices` is a Mistral price table. `text=False` leaves
    users' text out.
    """
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise UsageError("report() takes one or more datasets from read()")
    corpora = [dataset._corpus for dataset in datasets]
    outputs.require_records(corpora)
    options = Options(by, outputs.prices_for(corpora, prices), text)
    sections: list[Section] = []
    refusals: list[UnknownKeyError] = []
    for corpus in corpora:
        try:
            sections += SECTIONS[corpus.format.name](corpus, options)
        except UnknownKeyError as error:
            # Among several formats, a key need only fit one.
            if len(refusals := [*refusals, error]) == len(corpora):
                raise refusals[0] from None
            sections += SECTIONS[corpus.format.name](corpus, replace(options, by=None))
    names = [run.name for corpus in corpora for run in corpus.runs()]
    title = f"Report on {' and '.join(names)}" if len(names) <= 2 else f"Report on {len(names)} logs"
    settings = {} if by is None else {"by": ", ".join(map(str, listed(by)))}
    return Report(Document(title, "datasets", sections, settings=settings), datasets, text, prices)


def validate(
    *datasets: Dataset,
    strict: bool = False,
    max_rejected: int | str | None = None,
    allow: str | Sequence[str] = (),
    rejects: PathLike | None = None,
) -> Report:
    """Whether the datasets pass, as a report with `passed` and `reasons`. Any error fails them.

    `max_rejected` tolerates a count of rejected records, or a share such as `"0.5%"`. `strict` fails on
    warnings too, apart from the codes in `allow`. `rejects` is a file to write the rejected lines to.
    """
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise UsageError("validate() takes one or more datasets from read()")
    rules = ValidationRules(strict, max_rejected, allow)
    corpora = [dataset._read for dataset in datasets]
    if rejects is not None:
        outputs.write_rejects(corpora, joint([dataset._provenance for dataset in datasets]).paths, rejects)
    runs = [run for corpus in corpora for run in corpus.runs()]
    issues = pl.concat(first_issues(corpus, _MOST_LISTED_ISSUES) for corpus in corpora)
    section = Section("Validation", quality=[quality(run) for run in runs])
    document = Document("Is the input sound?", "validation", [section], gate=rules.judge(runs))
    document.issues = issues.head(_MOST_LISTED_ISSUES)
    return Report(document, datasets, text=True)
