"""Turns a chunk of samples, or a results file, into tables."""

import json
import re
from collections.abc import Collection, Iterator
from operator import mul
from typing import Any

from jsonl_analytics.formats.lm_eval.aggregations import (
    CUSTOM,
    DEFAULTS,
    MEAN,
    UNWEIGHTED,
    WEIGHTED,
    is_close,
)
from jsonl_analytics.formats.lm_eval.tables import RESPONSES, RESULTS, SAMPLE_METRICS, SAMPLES
from jsonl_analytics.frames import Frames
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rows import JSON_FAULTS, repaired
from jsonl_analytics.validation.rules import Row, json_or_none, mapping, objects

_HASHES = ("doc_hash", "prompt_hash", "target_hash")
_FROM_THE_FILE_NAME = ("file", "run", "task", "is_latest")
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]*)?(e[-+]?[0-9]{1,2})?")
_LARGEST_NUMBER = 1e100  # Its square can still be summed.


def is_a_results_file(row: Row) -> bool:
    return type(row.get("results")) is dict and not row.keys().isdisjoint(("configs", "versions", "n-shot"))


def load(ledger: Ledger, wanted: Collection[str]) -> Frames:
    if results := _results_file_in(ledger.text):
        return {
            "results": RESULTS.frame(
                list(_reported_scores(results)), without=("record", "file", "run", "is_latest")
            )
        }
    samples: list[tuple[object, ...]] = []
    metrics: list[tuple[object, ...]] = []
    responses: list[tuple[object, ...]] = []
    known = ledger.rules.known_keys
    for batch in ledger.batches():
        for record, line, row in zip(*batch, strict=True):
            target = row.get("target")
            texts = (
                json_or_none(row.get("doc")),
                target if type(target) is str else json_or_none(target),
                json_or_none(row.get("filtered_resps")),
            )
            hashes = map(row.get, _HASHES)
            samples.append(
                (
                    record,
                    line,
                    row.get("filter"),
                    int(row["doc_id"]),
                    *texts,
                    *hashes,
                    ledger.rules.extra(row),
                )
            )
            names = row["metrics"] if "metrics" in row else (key for key in row if key not in known)
            metrics += ((record, name, *_numbers(row.get(name))) for name in dict.fromkeys(names))
            if "responses" in wanted:
                responses.append((record, json_or_none(row.get("arguments")), json_or_none(row.get("resps"))))
    return {
        "samples": SAMPLES.frame(samples, without=_FROM_THE_FILE_NAME),
        "sample_metrics": SAMPLE_METRICS.frame(metrics),
        "responses": RESPONSES.frame(responses),
    }


def _numbers(value: Any) -> tuple[float | None, float | None]:
    if type(value) is not list:
        return _number(value), None
    pair = [_number(item) for item in value] if len(value) == 2 else [None]
    return (None, None) if None in pair else (pair[0], pair[1])


def _number(value: Any) -> float | None:
    if type(value) is str:  # The harness writes most of NumPy's scalars as text.
        return float(value) if _NUMBER.fullmatch(value) else {"True": 1.0, "False": 0.0}.get(value)
    return float(value) if type(value) in (int, float, bool) and abs(value) < _LARGEST_NUMBER else None


def _results_file_in(text: bytes) -> Row | None:
    """A results file is one object. It describes the samples, and is not counted among the records."""
    if b'"results"' not in text:
        return None
    try:
        value = json.loads(text)
        return repaired(value, []) if type(value) is dict and is_a_results_file(value) else None
    except JSON_FAULTS:
        return None


def _reported_scores(file: Row) -> Iterator[tuple[object, ...]]:
    """Give the rows of `results`. A task's filters come in the order in which it wrote their samples."""
    model = file.get("model_name") if type(file.get("model_name")) is str else None
    for task in file["results"]:
        scores, members = _at(file, "results", task), _tasks_of_group(file, task)
        filters = [entry.get("name") for entry in objects(_at(file, "configs", task).get("filter_list"))]
        keys = [(key, *key.split(",", 1)) for key in scores if "," in key and "_stderr," not in key]
        keys.sort(key=lambda key: filters.index(key[2]) if key[2] in filters else len(filters))
        for key, metric, filter_name in keys:
            value, error = _number(scores[key]), _number(scores.get(f"{metric}_stderr,{filter_name}"))
            having = [member for member in members if key in _at(file, "results", member)]
            if members:
                aggregation = _weighting(file, having, key, value)
            else:
                aggregation = _aggregation(_at(file, "configs", task), metric, has_an_error=error is not None)
            direction = _at(file, "higher_is_better", task).get(metric)
            yield (
                *(model, task, filter_name, metric, value, error, aggregation),
                direction if type(direction) is bool else None,
                _documents(file, having if members else [task]),
                _count(_at(file, "n-samples", task).get("original")),
                json_or_none(having) if members else None,
            )


def _aggregation(config: Row, metric: str, has_an_error: bool) -> str:
    entries = [entry for entry in objects(config.get("metric_list")) if entry.get("metric") == metric]
    if entries and "aggregation" in entries[0]:
        name = entries[0]["aggregation"]
        return name if type(name) is str and name.isidentifier() else CUSTOM  # It may be Python source.
    # The harness has no standard error for an aggregation of the task's own.
    return DEFAULTS.get(metric, MEAN if entries or has_an_error else CUSTOM)


def _weighting(file: Row, tasks: list[str], key: str, value: float | None) -> str | None:
    """The file does not say how a group weighs its tasks, so try both ways. None says that neither fits."""
    scores = [score for task in tasks if (score := _number(_at(file, "results", task)[key])) is not None]
    sizes = [size for task in tasks if (size := _documents(file, [task]))]
    if value is None or not tasks or len(scores) < len(tasks):
        return CUSTOM
    has_sizes = len(sizes) == len(tasks)
    if has_sizes and is_close(value, sum(map(mul, scores, sizes)) / sum(sizes)):
        return WEIGHTED
    if is_close(value, sum(scores) / len(scores)):
        return UNWEIGHTED
    return None if has_sizes else CUSTOM


def _tasks_of_group(file: Row, group: str) -> list[str]:
    """Give the tasks under a group, at any depth. A task has none."""
    children, tasks, seen, waiting = _at(file, "group_subtasks"), [], set(), [group]
    while waiting:
        name = waiting.pop(0)
        if type(name) is str and name not in seen:
            seen.add(name)
            if type(children.get(name)) is list and children[name]:
                waiting += children[name]
            elif name != group:
                tasks.append(name)
    return tasks


def _documents(file: Row, tasks: list[str]) -> int | None:
    counts = [
        _count(_at(file, "n-samples", task).get("effective", _at(file, "results", task).get("sample_len")))
        for task in tasks
    ]
    return None if None in counts else sum(filter(None, counts))


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**40 else None


def _at(value: Any, *keys: str) -> Row:
    """Give the object at a path, or an empty one. Each release of the harness lacks some."""
    for key in keys:
        value = mapping(value).get(key)
    return mapping(value)
