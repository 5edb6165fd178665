"""Guesses from a field's name what it is, as no format declares the metrics of a user's records."""

import re
from collections.abc import Collection

import polars as pl

from jsonl_analytics.core.declarations import Column

IDENTIFIER = re.compile(r"(?i:(^|[^a-z])(id|uid|idx|index|seed|hash))$|[a-z](Id|ID|Idx|Index)$")
_COST = re.compile(
    r"(?<![a-z])(?<!per_)(loss|losses|nll|perplexity|ppl|entropy|bpb|mse|rmse|mae|errors?|wer|cer|costs?"
    r"|price|usd|latency|latencies|ttft|duration|elapsed|runtime|time|minutes|seconds|secs?|millis"
    r"|milliseconds|ms|memory|failed|failures?|timeouts?)(?![a-z])"
)
_COUNTER = re.compile(
    r"_?((global|train|training)_)?(step|epoch|iteration|iter|checkpoint|sample|turn|trial|attempt|try|repeat"
    r"|repetition|rep|round|run|rollout|timestamp|tstamp|ts)(_(n|no|nr|num|number))?"
)
_MOMENT = re.compile(r"time|date|stamp|creat|updat|start|finish|unix|(^|_)(at|ts|end|ended|t)(_|$)")
_QUESTIONS = ("problem", "question", "item", "qid")
_NAMES_OF_RESULTS = ("score", "accuracy|acc", "correct|pass|passed|success|solved", "reward|f1|match")
_NO_QUESTION = re.compile(
    r"(^|_)(model|run|seed|epoch|step|turn|trial|attempt|try|rep|repeat|rollout|job|batch|judge|worker|rank"
    r"|label|choice|answer|target|gold|pred|class|category|(sample|completion|generation)_(idx|index))(_|$)"
)
_PASS_AT = re.compile(r"_pass_at_[0-9]+$")


def label_of(name: str, column: Column) -> str:
    return column.path or name


def is_identifier(name: str, column: Column) -> bool:
    return column.dtype.is_integer() and IDENTIFIER.search(label_of(name, column)) is not None


def is_bookkeeping(name: str, column: Column, mean: float | None = None) -> bool:
    """Tell whether a number is an identifier, a counter or a timestamp, and so no result."""
    label = label_of(name, column)
    if column.dtype == pl.Boolean:
        return False
    if is_identifier(name, column):
        return True
    key = _in_snake_case(label.rpartition(".")[2])
    is_a_unix_time = mean is not None and any(1e9 <= mean / unit < 5e9 for unit in (1, 1e3, 1e6, 1e9))
    return bool(_COUNTER.fullmatch(key) or (is_a_unix_time and _MOMENT.search(key)))


def may_name_a_question(label: str) -> bool:
    key = _in_snake_case(label.rpartition(".")[2])
    return bool(IDENTIFIER.search(label) or key in _QUESTIONS) and not _NO_QUESTION.search(key)


def sounds_like_a_cost(name: str) -> bool:
    return _COST.search(_in_snake_case(name)) is not None


def _in_snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def in_order_of_interest(names: list[str], lower_is_better: Collection[str] = ()) -> list[str]:
    """Sort names that sound like a result first, and costs of unknown direction last.

    The pass@k of the likeliest result comes before all, as the user has asked for it.
    """

    def rank(name: str) -> int:
        for at, words in enumerate(_NAMES_OF_RESULTS):
            if re.search(f"(^|_)({words})($|_)", name):
                return at
        last = len(_NAMES_OF_RESULTS)
        return last + 1 if sounds_like_a_cost(name) and name not in lower_is_better else last

    best_chance = min((rank(_PASS_AT.sub("", name)) for name in names if _PASS_AT.search(name)), default=0)

    def place(name: str) -> tuple[bool, int]:
        of_field = rank(_PASS_AT.sub("", name))
        return not (_PASS_AT.search(name) and of_field == best_chance), of_field

    return sorted(names, key=place)
