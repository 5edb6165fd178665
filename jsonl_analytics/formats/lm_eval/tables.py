"""Declares the tables of the harness's output."""

from jsonl_analytics.core.declarations import (
    BOOL,
    FLOAT,
    INT,
    PROVENANCE,
    RECORD,
    STRING,
    Column,
    Table,
    text,
)

SCORE_KEYS = ["task", "filter", "metric"]
"""These columns tell one score of a run from another."""

_RUN = Column(STRING, "The model's folder.")
_TASK = Column(STRING, "The task, or a group of tasks.")
_FILTER = Column(STRING, "The filter that took the answer out of the response. By default it is `none`.")
_METRIC = Column(STRING, "The metric.")
_IS_LATEST = Column(BOOL, "False if the run has a later evaluation of the task, which counts in its place.")

SAMPLES = Table(
    "One row a document of a task, under one filter.",
    PROVENANCE
    | {
        "run": _RUN,
        "task": Column(STRING, "The task, from the file's name."),
        "filter": _FILTER,
        "doc_id": Column(INT, "The document's position in its split, from 0."),
        "is_latest": _IS_LATEST,
        "doc": text("The dataset's row, as JSON."),
        "target": text("The right answer, or its index."),
        "filtered_resps": text("The responses after the filter, as JSON."),
        "doc_hash": Column(STRING, "Equal for the same document.", is_digest=True),
        "prompt_hash": Column(STRING, "Equal for the same first prompt.", is_digest=True),
        "target_hash": Column(STRING, "Equal for the same target.", is_digest=True),
        "extra": text("The metrics as they were logged, and any unknown keys, as a JSON object."),
    },
)
SAMPLE_METRICS = Table(
    "One row a metric of a sample.",
    {
        "record": RECORD,
        "metric": _METRIC,
        "value": Column(
            FLOAT, "The number, or the first of a pair. For a perplexity it is a log-likelihood."
        ),
        "second_value": Column(
            FLOAT, "The second of a pair: a count of words or bytes, or a predicted class."
        ),
    },
)
RESPONSES = Table(
    "One row a sample, with what the model was given and what it gave.",
    {
        "record": RECORD,
        "arguments": text("The prompts, with their continuations or settings, as JSON."),
        "resps": text("The responses before the filter, as JSON."),
    },
    is_optional=True,
)
RESULTS = Table(
    "One row a score that a results file reports.",
    {
        "record": Column(INT, "Always null, as a results file holds no samples."),
        "file": PROVENANCE["file"],
        "run": _RUN,
        "model": Column(STRING, "The model, if the file names it."),
        "task": _TASK,
        "filter": _FILTER,
        "metric": _METRIC,
        "value": Column(FLOAT, "The score as reported."),
        "standard_error": Column(FLOAT, "Its standard error as reported, if it has one."),
        "aggregation": Column(STRING, "How the score follows from the samples, or a group's from its tasks."),
        "higher_is_better": Column(BOOL, "The direction, if the file gives it."),
        "documents": Column(INT, "The documents that were evaluated."),
        "documents_in_split": Column(INT, "The documents that the task has, before any `--limit`."),
        "members": Column(STRING, "A group's tasks, as a JSON list."),
        "is_latest": _IS_LATEST,
    },
)
SCORES = Table(
    "One row a task or group, filter and metric of a run.",
    {
        "run": _RUN,
        "task": _TASK,
        "filter": _FILTER,
        "metric": _METRIC,
        "value": Column(FLOAT, "The score."),
        "low": Column(FLOAT, "Low end of its 95% interval."),
        "high": Column(FLOAT, "High end of its 95% interval."),
        "samples": Column(INT, "The documents that it rests on."),
        "is_recomputed": Column(BOOL, "False if it is as the results file reports it, with no interval."),
        "is_group": Column(BOOL, "It is a group's score, which is a mean of its tasks' scores."),
        "higher_is_better": Column(BOOL, "Null if that is not known."),
    },
)
