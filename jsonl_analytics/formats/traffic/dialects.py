"""Declares where each API puts its token counts, and reads them so that they mean the same everywhere.

The prompt includes cache reads and writes, and the completion includes reasoning.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jsonl_analytics.formats.traffic.shapes import Values, either, mappings
from jsonl_analytics.validation.rules import Row, objects, pluck


class Dialect(NamedTuple):
    counts: Mapping[str, Sequence[str]]
    """Each count stands at the first of these paths in the usage that has one."""
    billed_apart: Mapping[str, Callable[[Any], bool]]
    """A call costs more than its tokens if the value at one of these paths passes its test."""
    outside_the_prompt: Sequence[str] = ()
    """The API leaves these counts out of its prompt."""
    reasoning_is_on_top: bool = False
    """This holds unless the total shows otherwise."""
    omits_the_total: bool = False


def _any_count(value: Any) -> bool:
    return any(value.values()) if type(value) is dict else bool(value)


def _lists(key: str, *kinds: str) -> Callable[[Any], bool]:
    return lambda items: any(item.get(key) in kinds for item in objects(items))


def _other_than(*usual: str) -> Callable[[Any], bool]:
    return lambda value: value not in usual


def _media_in(*details: str) -> dict[str, Callable[[Any], bool]]:
    return {f"{name}.{kind}_tokens": bool for name in details for kind in ("audio", "image")}


_SEARCHES = dict.fromkeys(
    ("num_sources_used", "server_side_tool_usage_details", "server_tool_use"), _any_count
)

CHAT = Dialect(
    {
        "prompt_tokens": ["prompt_tokens"],
        "completion_tokens": ["completion_tokens"],
        "total_tokens": ["total_tokens"],
        "cached_tokens": [
            *("prompt_tokens_details.cached_tokens", "prompt_token_details.cached_tokens"),
            *("num_cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"),
        ],
        "cache_write_tokens": ["prompt_tokens_details.cache_write_tokens", "cache_creation_input_tokens"],
        "cache_write_1h_tokens": [
            "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens"
        ],
        "reasoning_tokens": ["completion_tokens_details.reasoning_tokens"],
        "audio_tokens": ["prompt_tokens_details.audio_tokens", "prompt_token_details.audio_tokens"],
        "connector_tokens": ["connector_tokens"],
    },
    {
        "connectors": bool,
        "prompt_tokens_details.image_tokens": bool,
        **_media_in("completion_tokens_details"),
        **_SEARCHES,
    },
)
"""OpenAI, Mistral, DeepSeek, xAI and most gateways speak this."""
RESPONSES = Dialect(
    {
        "prompt_tokens": ["input_tokens"],
        "completion_tokens": ["output_tokens"],
        "total_tokens": ["total_tokens"],
        "cached_tokens": ["input_tokens_details.cached_tokens"],
        "cache_write_tokens": ["input_tokens_details.cache_write_tokens"],
        "reasoning_tokens": ["output_tokens_details.reasoning_tokens"],
        "audio_tokens": ["input_tokens_details.audio_tokens"],
    },
    {
        "input_tokens_details.cache_write_tokens_details.ttl_12h_tokens": bool,
        **_media_in("input_tokens_details", "output_tokens_details"),
        **_SEARCHES,
    },
)
ANTHROPIC = Dialect(
    {
        "prompt_tokens": ["input_tokens"],
        "completion_tokens": ["output_tokens"],
        "total_tokens": ["total_tokens"],
        "cached_tokens": ["cache_read_input_tokens"],
        "cache_write_tokens": ["cache_creation_input_tokens"],
        "cache_write_1h_tokens": ["cache_creation.ephemeral_1h_input_tokens"],
        "reasoning_tokens": [
            "output_tokens_details.thinking_tokens",
            "output_tokens_details.reasoning_tokens",
        ],
    },
    {
        "server_tool_use.web_search_requests": bool,
        "iterations": _lists("type", "compaction", "advisor_message"),
        "speed": _other_than("standard"),
        "inference_geo": _other_than("global", "not_available"),
    },
    outside_the_prompt=["cached_tokens", "cache_write_tokens"],
    omits_the_total=True,
)
GEMINI = Dialect(
    {
        "prompt_tokens": ["promptTokenCount"],
        "completion_tokens": ["candidatesTokenCount"],
        "total_tokens": ["totalTokenCount"],
        "cached_tokens": ["cachedContentTokenCount"],
        "reasoning_tokens": ["thoughtsTokenCount"],
        "tool_use_tokens": ["toolUsePromptTokenCount"],
    },
    dict.fromkeys(("promptTokensDetails", "candidatesTokensDetails"), _lists("modality", "AUDIO", "IMAGE")),
    outside_the_prompt=["tool_use_tokens"],
    reasoning_is_on_top=True,
)
DIALECTS = {"chat": CHAT, "responses": RESPONSES, "anthropic": ANTHROPIC, "gemini": GEMINI}


def dialect_of(usage: Row) -> str:
    if "prompt_tokens" in usage:
        return "chat"
    if "input_tokens" in usage or "output_tokens" in usage:
        is_responses = "total_tokens" in usage and "cache_read_input_tokens" not in usage
        return "responses" if is_responses or "input_tokens_details" in usage else "anthropic"
    return "gemini" if "promptTokenCount" in usage or "candidatesTokenCount" in usage else "chat"


def logged_counts(dialect: Dialect, usages: list[Row]) -> dict[str, Values]:
    """Give each count as it was logged, and whether the call `uses_extras`."""
    keys: set[str] = set().union(*usages)
    columns: dict[str, Values] = {}
    for name, paths in dialect.counts.items():
        logged = [_at(usages, path) for path in paths if path.partition(".")[0] in keys]
        columns[name] = logged[0] if logged else [None] * len(usages)
        for others in logged[1:]:
            columns[name] = either(columns[name], others)
    uses_extras = [False] * len(usages)
    for path, test in dialect.billed_apart.items():
        if path.partition(".")[0] in keys and any(values := _at(usages, path)):
            uses_extras = [uses or bool(v and test(v)) for uses, v in zip(uses_extras, values, strict=True)]
    return columns | {"uses_extras": uses_extras}


def make_inclusive(dialect: Dialect, counts: dict[str, Values]) -> None:
    """Add to the prompt and the completion what the API has left out. Each count is whole or None."""
    prompts, completions, totals = (counts[f"{kind}_tokens"] for kind in ("prompt", "completion", "total"))
    if not (dialect.outside_the_prompt or dialect.omits_the_total or any(counts["reasoning_tokens"])):
        return
    for at, reasoning in enumerate(counts["reasoning_tokens"]):
        if prompts[at] is not None:
            prompts[at] += sum(counts[name][at] or 0 for name in dialect.outside_the_prompt)
        if prompts[at] is None or completions[at] is None:
            continue
        surplus = None if totals[at] is None else totals[at] - prompts[at] - completions[at]
        if reasoning and (surplus == reasoning or (dialect.reasoning_is_on_top and surplus != 0)):
            completions[at] += reasoning
        if dialect.omits_the_total and totals[at] is None:
            totals[at] = prompts[at] + completions[at]


def _at(rows: list[Row], path: str) -> Values:
    *outer, last = path.split(".")
    for key in outer:
        rows = mappings(rows, key)
    return pluck(rows, last)
