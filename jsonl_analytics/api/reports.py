"""Reports, and the token-level view."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from jsonl_analytics.api.applying import PathLike, takes_options
from jsonl_analytics.api.arguments import Data, dataset_of
from jsonl_analytics.api.checks import check_report_name
from jsonl_analytics.api.dataset import Dataset, checked_datasets, joint_provenance, with_keywords
from jsonl_analytics.core.quality import first_issues, quality, require_records
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import single_files, staging
from jsonl_analytics.exports.single_files import write_rejects
from jsonl_analytics.formats.registry import all_rules
from jsonl_analytics.query.fields import UnknownKeyError, nearest_miss
from jsonl_analytics.query.grouping import By, listed, resolved
from jsonl_analytics.reporting import as_json, budget, latex, markdown
from jsonl_analytics.reporting.as_frames import frames_by_name
from jsonl_analytics.reporting.model import Document, MarkedText, Reporting, Section
from jsonl_analytics.reporting.run_table import run_table_of
from jsonl_analytics.settings import strings_of
from jsonl_analytics.sources.stores import location
from jsonl_analytics.stats.gates import UNPRICED, ValidationRules, allowed_codes, validation_summary

if TYPE_CHECKING:
    import altair as alt

_MOST_LISTED_ISSUES = 1000


class Report:
    """The result of `report`, `validate` or `compare`. It displays itself in Jupyter, and prints as text."""

    def __init__(self, document: Document, datasets: Sequence[Dataset], text: bool) -> None:
        provenance = joint_provenance(datasets)
        inputs = list(dict.fromkeys(file for dataset in datasets for file in dataset._as_read.files))
        settings = provenance.settings.in_words(text) | document.settings
        self._document = replace(
            document, inputs=inputs, skipped=provenance.skipped_files(text), settings=settings
        )
        self._inputs = provenance.paths
        entries = [entry for section in document.sections for entry in section.entries]
        for dataset in datasets:
            dataset._unloaded.update(entry.passages for entry in entries if entry.passages)

    @property
    def passed(self) -> bool | None:
        """Whether the report passed its check, or None if it had none. A failed report is also false."""
        return None if self._document.gate is None else self._document.gate.passed

    def __bool__(self) -> bool:
        """A failed report is false, so that `assert ja.validate(logs)` does not pass on bad data."""
        return self.passed is not False

    @property
    def reasons(self) -> list[str]:
        """The reasons why the check failed."""
        return [] if self._document.gate is None else list(self._document.gate.reasons)

    @property
    def outcome(self) -> str | None:
        """One line that says passed or failed, and why."""
        return None if self._document.gate is None else self._document.gate.sentence

    @property
    def charts(self) -> "dict[str, alt.TopLevelMixin]":
        """Every chart by name, as an Altair object."""
        from jsonl_analytics.reporting.vega import to_altair

        charts: dict[str, alt.TopLevelMixin] = {}
        for number, section in enumerate(self._document.sections, 1):
            for chart in (chart for chart in section.charts if chart.frame.height):
                name = f"{chart.name}_{number}" if chart.name in charts else chart.name
                charts[name] = to_altair(chart).properties(title=chart.title)
        return charts

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """Every table by name, as a frame."""
        return frames_by_name(self._document)

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints.

        >>> ja.report(ja.read("data/samples/lean/problems.jsonl")).to_dict()["datasets"][0]["metrics"]
        {'problems': 32, 'errors': 27, 'clean': 5}
        """
        return as_json.document(self._document)

    def save(self, file: PathLike) -> None:
        """Write the report to a `file`.

        It ends in `.html`, `.md` or `.json`, or for a table of runs `.csv` or `.tex`.

        >>> ja.report(ja.read("data/samples/lean/problems.jsonl")).save("labels.md")
        """
        target = location(file)
        check_report_name(target)
        ending = target.suffix.lower()
        if ending == ".csv":
            # The file has no room for them.
            for caveat in (
                caveat
                for section in self._document.sections
                for caveat in (*section.alerts, *section.caveats)
            ):
                warnings.warn(caveat, stacklevel=1)
            single_files.write_rows(run_table_of(self._document).frame.lazy(), target, self._inputs)
            return
        if ending == ".tex":
            text = latex.document(run_table_of(self._document).papers)
        elif ending == ".json":
            text = as_json.dumps(self.to_dict())
        elif ending == ".md":
            text = markdown.document(self._document)
        else:
            from jsonl_analytics.reporting import html

            text = html.page(self._document)
        with staging.new_file(target, self._inputs) as out:
            out.write(text.encode())

    def to_text(self, *, for_terminal: bool = False, full: bool = False) -> str:
        """Return the report as text. `full` adds every table, and `for_terminal` uses its width and colours.

        >>> ja.report(ja.read("data/samples/lean/problems.jsonl")).to_text().splitlines()[1]
        'Of 32 problems, 27 have a semantic error.'
        """
        from jsonl_analytics.reporting import terminal

        return terminal.document(self._document, terminal.console(for_terminal), full)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        from jsonl_analytics.reporting import html

        return html.fragment(self._document)


class TokenView:
    """The result of any `show`. It displays itself in Jupyter, and prints as text."""

    def __init__(self, shown: MarkedText) -> None:
        self._shown = shown

    def to_text(self, *, for_terminal: bool = False) -> str:
        """Return the view as text. `for_terminal` uses the terminal's width and colours.

        >>> ja.custom.show(ja.read([{"a": 1}], schema="infer")).to_text()
        'records:1\\na: 1\\n'
        """
        from jsonl_analytics.reporting import terminal

        return terminal.marked_text(self._shown, terminal.console(for_terminal))

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        from jsonl_analytics.reporting import html

        return html.marked_text(self._shown)


def require_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise UsageError(f"the limit must be at least 1, not {limit}")


@takes_options("report")
def report(
    *datasets: Data,
    by: By = None,
    text: bool = True,
    fail_if: str | Sequence[str] = (),
    allow: str | Sequence[str] = (),
    **options: Any,
) -> Report:
    """Return the report of some datasets, as the `report` command does.

    - `datasets`: datasets, or frames of their main tables.
    - `by`: adds a table grouped by a key, an expression, or a list of these.
    - `fail_if`: a condition on the metrics, such as `"cost > 50"`, which sets `passed`.
    - `allow`: warning codes that do not fail `fail_if`.
    - `text`: if false, users' text is left out.
    - `prices`, `completion_choices`, `item`, `macro`, `pass_at`: as in the format's `metrics`.

    >>> ja.report(ja.read("data/samples/threads"), fail_if="requests > 1000").passed
    True
    """
    conditions, allowed = strings_of("fail_if", fail_if), allowed_codes(allow, all_rules(), UNPRICED)
    checked = checked_datasets("report", [dataset_of(data) for data in datasets])
    changed = with_keywords(checked, options, "report")
    all_tables = [dataset._prepared for dataset in changed]
    require_records(*all_tables)
    sections: list[Section] = []
    refusals: list[UnknownKeyError] = []
    for tables in all_tables:
        try:
            sections += Reporting.of(tables.format).report(tables, resolved(by, tables), text)
        except UnknownKeyError as error:
            # Among several formats, a key need only fit one.
            refusals.append(error)
            if len(refusals) == len(all_tables):
                raise nearest_miss(refusals) from None
            sections += Reporting.of(tables.format).report(tables, None, text)
    runs = [run for tables in all_tables for run in tables.runs()]
    names = [run.name for run in runs]
    title = f"Report on {' and '.join(names)}" if len(names) <= 2 else f"Report on {len(names)} logs"
    settings = {} if by is None else {"by": ", ".join(map(str, listed(by)))}
    gate = budget.gate_of(conditions, sections, runs, by is not None, allowed) if conditions else None
    return Report(Document(title, "datasets", sections, settings=settings, gate=gate), changed, text)


def validate(
    *datasets: Dataset,
    strict: bool = False,
    max_rejected: int | str | None = None,
    allow: str | Sequence[str] = (),
    rejects: PathLike | None = None,
) -> Report:
    """Check some datasets, and return a report with `passed` and `reasons`. Any error fails the check.

    - `datasets`: what `read` or `read_all` returned.
    - `max_rejected`: tolerates a count of rejected records, or a share such as `"0.5%"`.
    - `strict`: fails on warnings too, apart from the codes in `allow`.
    - `rejects`: a file to write the rejected lines to.

    >>> ja.validate(ja.read("data/samples/lmchallenge/bad-rows.we.jsonl")).reasons
    ['5 rejected records']
    """
    all_tables = [dataset._as_read for dataset in checked_datasets("validate", datasets)]
    rules = ValidationRules(strict, max_rejected, allowed_codes(allow, all_rules()))
    if rejects is not None:
        write_rejects(all_tables, joint_provenance(datasets).paths, location(rejects))
    runs = [run for tables in all_tables for run in tables.runs()]
    issues = pl.concat(first_issues(tables, _MOST_LISTED_ISSUES) for tables in all_tables)
    section = Section("Validation", quality=[quality(run) for run in runs])
    section.summary = validation_summary(runs)
    document = Document("Is the input sound?", "validation", [section], gate=rules.judge(runs))
    document.issues = issues.head(_MOST_LISTED_ISSUES)
    return Report(document, datasets, text=True)
