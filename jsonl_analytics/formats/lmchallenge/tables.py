"""Declares the tables of an LM Challenge log, and the glossary of its metrics."""

from jsonl_analytics.core.declarations import (
    BOOL,
    EXTRA,
    FLOAT,
    INT,
    PROVENANCE,
    RECORD,
    STRING,
    Column,
    Table,
    glossary_in,
    text,
)

TERMS = glossary_in("jsonl_analytics.formats.lmchallenge")
USUAL_CHOICES = 2
PLACE = ("record", "line", "user_id", "message", "token")

TOKENS = Table(
    "One row a token. A result is null where the row lacks that challenge.",
    PROVENANCE
    | {
        "run": Column(STRING, "The run: the file's name, or `merged`."),
        "user_id": Column(STRING, "`user` in the log.", is_identity=True),
        "message": Column(INT, "Number of the message within its user."),
        "token": Column(INT, "Number of the token within its message."),
        "character": Column(INT, "Offset of the token within its message."),
        "target": Column(STRING, "The token that was really typed.", is_text=True, is_counted=True),
        "target_length": Column(INT, "Length of `target`, in code points."),
        "selected": Column(BOOL, "`select` in the log; true if absent."),
        "has_logp": Column(BOOL, "The row has `logp`, even a null one."),
        "logp": Column(FLOAT, "Natural log probability of the target. Null if unscored."),
        "rank": Column(INT, "Place of the target among the next-word predictions, from 1. Null for a miss."),
        "completed": Column(BOOL, "After some prefix, the rest was among the first 2 completions."),
        "characters_completed": Column(INT, "Characters that the earliest such completion saves."),
        "verbatim": text("The corrupted text that the candidates correct."),
        "candidate_count": Column(INT, "Length of `results`."),
        "correct_before": Column(BOOL, "The target has strictly the highest error score."),
        "correct_after": Column(BOOL, "The same by the run's fitted mixture. Null if unselected."),
        "correct_heldout": Column(BOOL, "The same by a mixture fitted on other messages."),
        "correct_logged": Column(BOOL, "The same by the logged combined score, if each candidate has one."),
        "extra": EXTRA,
    },
)
COMPLETIONS = Table(
    "One row a suggested completion.",
    {
        "record": RECORD,
        "prefix_length": Column(INT, "Characters already typed. 0 is next-word prediction."),
        "rank": Column(INT, "Place among the suggestions, from 1."),
        "completion": text("The suggested rest of the token."),
    },
    is_optional=True,
)
CANDIDATES = Table(
    "One row a reranking candidate.",
    {
        "record": RECORD,
        "position": Column(INT, "Index in `results`, from 0."),
        "candidate": text("The candidate."),
        "is_target": Column(BOOL, "This is the first candidate that equals the target."),
        "error_score": Column(FLOAT, "The error model's score."),
        "lm_score": Column(FLOAT, "The language model's score. Null if unscored."),
        "combined_score": Column(FLOAT, "The optional fourth element."),
    },
    is_optional=True,
)
RIVALS = Table(
    "The candidates that could beat the target under some mixture, beside the target's scores.",
    {"record": RECORD}
    | {name: Column(FLOAT, name) for name in ("error_score", "lm_score", "target_error", "target_lm")},
)
CONTESTS = Table(
    "One row a token with results.", {"record": RECORD, "has_target": Column(BOOL, "It is a candidate.")}
)
EDGES = Table(
    "Each user's first and last row in a chunk.",
    TOKENS.columns_named(*PLACE) | {"is_first": Column(BOOL, "is_first")},
)
