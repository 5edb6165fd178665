"""Draws a report as strict JSON: null for undefined, and times in UTC."""

import json
import math
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

import polars as pl

from jsonl_analytics.core.quality import Quality
from jsonl_analytics.reporting.arranging import summary_of
from jsonl_analytics.reporting.model import Document, Entry, ReportTable, Section
from jsonl_analytics.version import __version__


def document(report: Document) -> dict[str, Any]:
    sections = report.sections
    body: dict[str, Any] = {"summary": [line for section in sections for line in summary_of(section)]}
    if report.kind == "validation":
        body["datasets"] = [_counts(log) for section in sections for log in section.quality]
        body |= {"issues": report.issues, "skipped_files": report.skipped}
    else:
        body |= _results(report)
        body["notes"] = [note for section in sections for note in _notes(section)]
        body |= {"inputs": report.inputs, "skipped_files": report.skipped}
        body |= {"settings": report.settings, "version": __version__}
    if report.kind in ("validation", "comparison", "datasets"):
        gate = report.gate
        body |= {"passed": gate.passed if gate else None, "reasons": gate.reasons if gate else []}
    return dict(_plain(body))


def dumps(value: dict[str, Any]) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def _results(report: Document) -> dict[str, Any]:
    if report.kind == "datasets":
        return {"datasets": [_entry(entry) for section in report.sections for entry in section.entries]}
    (section,) = report.sections
    results: dict[str, Any]
    if report.kind == "agreement":
        (entry,) = section.entries
        results = {"agreement": entry.as_row(), "tables": _tables(entry.tables)}
    elif report.kind == "judges":
        results = {"judges": list(map(_entry, section.entries)), "tables": _tables(section.tables)}
    else:
        results = _candidates(report) | {"tables": _tables(section.tables)}
    return results | {"datasets": list(map(_counts, section.quality))}


def _candidates(report: Document) -> dict[str, Any]:
    candidates = [
        {"name": name, "metrics": {row.pop("metric"): row for row in differences.to_dicts()}}
        for name, differences in report.candidates.items()
    ]
    if len(candidates) == 1:
        return {"metrics": candidates[0]["metrics"], "candidates": candidates}
    return {"candidates": candidates}


def _notes(section: Section) -> list[str]:
    of_logs = (f"{log.name}: {note}" for log in section.quality for note in log.notes)
    return [*section.alerts, *section.caveats, *section.notes, *of_logs]


def _entry(entry: Entry) -> dict[str, Any]:
    start = _counts(entry.quality) if entry.quality else {"name": entry.name}
    examples = {"issue_examples": entry.quality.examples} if entry.quality else {}
    return start | {
        "metrics": entry.metrics,
        "intervals": entry.intervals,
        "tables": _tables(entry.tables) | examples,
    }


def _counts(quality: Quality) -> dict[str, Any]:
    keys = ("name", "format", "records", "accepted", "rejected", "warnings")
    return {key: getattr(quality, key) for key in keys} | {
        "issue_counts": dict(quality.codes.select("code", "issues").rows())
    }


def _tables(tables: Sequence[ReportTable]) -> dict[str, pl.DataFrame]:
    return {table.name: table.frame for table in tables if table.name}


def _plain(value: Any) -> Any:
    if isinstance(value, pl.DataFrame):
        return _plain(value.to_dicts())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, datetime):
        return (value.astimezone(UTC) if value.tzinfo else value).strftime("%Y-%m-%dT%H:%M:%SZ")
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    return value.isoformat() if isinstance(value, date) else str(value)
