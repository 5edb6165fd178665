"""Declares the tables of traffic, and what its metrics mean."""

from jsonl_analytics.core.declarations import (
    BOOL,
    EXTRA,
    FLOAT,
    INT,
    PROVENANCE,
    RECORD,
    STRING,
    TIME,
    Column,
    Table,
    glossary_in,
    text,
)

TERMS = glossary_in("jsonl_analytics.formats.traffic")

TOKEN_COLUMNS = (
    *("prompt_tokens", "completion_tokens", "total_tokens", "cached_tokens", "reasoning_tokens"),
    *("audio_tokens", "connector_tokens", "cache_write_tokens", "cache_write_1h_tokens"),
)
TOKEN_RATES = ("input", "output", "cached_input", "cache_write", "cache_write_1h")
RATES = (*TOKEN_RATES, "page")
"""A price table has a column for each of these."""
STANDARD_TIERS = ("", "standard", "default")

THREADED_ENDPOINTS = ("chat", "agents", "conversations", "responses")

_SIDE = Column(STRING, "`request` for what was sent, history included; `response` for what came back.")

_RECENT = {
    "service_tier": Column(STRING, "The tier that served the call, if the response says; `batch` in a job."),
    "uses_extras": Column(BOOL, "The call is billed for more than its counts, as for a search or an image."),
    "thread": Column(INT, "The lowest `record` in its thread. Null for an endpoint that has no turns."),
    "system_prompt": text("The system messages that open the request, or its `instructions`."),
    "previous_response_id": Column(STRING, "The response that the request says it continues."),
    "custom_id": Column(STRING, "In a batch job, the id or key that pairs an input line with its result."),
    "status_code": Column(INT, "In a batch job, the result's HTTP status."),
    "answered": Column(BOOL, "False for an input line of a batch job that has no result."),
    "result_file": Column(STRING, "In a batch job, the file of the result."),
    "result_line": Column(INT, "Its line there."),
    "call_hash": Column(
        STRING, "Digest of the request and any response id; in a job, of the result.", is_digest=True
    ),
    "history_hashes": text("Digests of the conversation after each answer that the request sends back."),
    "answer_hashes": text("Digests of the conversation after each choice of the response."),
    "cache_write_tokens": Column(INT, "The part of the prompt tokens that was written to the cache."),
    "cache_write_1h_tokens": Column(INT, "The part of those that is kept for an hour."),
}
REQUESTS = Table(
    "One row an API call.",
    PROVENANCE
    | {
        "request_date": Column(TIME, "When the call was processed, in UTC."),
        "model": Column(STRING, "The model that the row names."),
        "request_model": Column(STRING, "The model in the request body."),
        "response_model": Column(STRING, "The model in the response body, which can be another."),
        "endpoint": Column(STRING, "The endpoint, told from the bodies; `unknown` if they fit none."),
        "streamed": Column(BOOL, "The response is a stream of events."),
        "failed": Column(BOOL, "The call got an error, or its answer broke off."),
        "error_type": Column(STRING, "The kind of failure."),
        "error_code": Column(STRING, "The API's own code, which is not the HTTP status."),
        "error_message": text("What the API said of the failure."),
        "finish_reason": Column(STRING, "Why the first choice ended."),
        "truncated": Column(BOOL, "A choice ended at a length limit. Null if none gives a reason."),
        "prompt_tokens": Column(INT, "Input tokens, cache reads and writes included."),
        "completion_tokens": Column(INT, "Output tokens, reasoning included."),
        "total_tokens": Column(
            INT, "The total as reported, which need not be the sum. For Anthropic, the sum."
        ),
        "cached_tokens": Column(INT, "The part of the prompt tokens that came from the cache."),
        "reasoning_tokens": Column(INT, "The part of the completion tokens that was thinking."),
        "audio_tokens": Column(
            INT, "Audio input tokens. Only Mistral counts them outside the prompt tokens."
        ),
        "connector_tokens": Column(INT, "Tokens of built-in tools, outside the prompt tokens."),
        "pages": Column(INT, "Pages that OCR processed."),
        "audio_seconds": Column(FLOAT, "Length of the audio input."),
        "tool_call_count": Column(INT, "Tool calls in the response."),
        "tool_names": Column(STRING, "Their names, as a JSON list."),
        "response_id": Column(STRING, "The response's `id`."),
        "conversation_id": Column(STRING, "The conversation that the call belongs to."),
        "agent_id": Column(STRING, "The agent that was called."),
        "metadata": text("The request's `metadata`, as JSON."),
        "is_repeat": Column(BOOL, "An earlier row has the same `call_hash`, or else `content_hash`."),
        "content_hash": Column(STRING, "Digest of the date, request and response.", is_digest=True),
        "extra": EXTRA,
    }
    | {name: column._replace(is_recent=True) for name, column in _RECENT.items()},
)
MESSAGES = Table(
    "One row a message, an input or an output text. A body of unknown shape is one row without a role.",
    {
        "record": RECORD,
        "position": Column(
            INT, "Index within the call, from 0: the request's messages, then the response's."
        ),
        "side": _SIDE,
        "choice": Column(INT, "Index of the response's choice."),
        "role": Column(
            STRING, "`system`, `user`, `assistant` or `tool`. The role `developer` is stored as `system`."
        ),
        "content": text("The text, without thinking and without base64 payloads."),
        "thinking": text("The model's thinking."),
        "attachments": Column(STRING, "Types of the chunks that are not text, joined by commas."),
        "tool_call_id": Column(STRING, "The call that a tool message answers."),
    },
    is_optional=True,
)
TOOL_CALLS = Table(
    "One row a tool call. Count those on the `response` side: requests repeat earlier ones as history.",
    {
        "record": RECORD,
        "message_position": Column(INT, "`position` of the message that holds the call."),
        "position": Column(INT, "Index within that message, from 0."),
        "side": _SIDE,
        "tool_call_id": Column(STRING, "The call's `id`."),
        "name": Column(STRING, "The function, or the built-in tool."),
        "arguments": text("The arguments, as JSON text."),
    },
    is_optional=True,
)
FILES = Table(
    "One row an entry of `file_mapping`, and one for each asset that no entry refers to.",
    {
        "record": Column(INT, "The call that refers to the file. Null for an unreferenced asset."),
        "position": Column(INT, "Index in `file_mapping`, from 0."),
        "url": text("The URL by which the call refers to the file."),
        "file_id": Column(STRING, "The file's id in the Files API."),
        "status": Column(STRING, "`present`, `missing` or `unreferenced`."),
        "asset": text("Where the asset is, in the archive or folder."),
    },
)
BODIES = Table(
    "One row a call, with its bodies as captured, base64 and all.",
    {
        "record": RECORD,
        "raw_request": text("The request: a string as it was, an object as JSON."),
        "raw_response": text("The response, likewise."),
    },
    is_optional=True,
)
COST = Column(FLOAT, "In an export or a query with prices: what the call cost. Null if that is not known.")
IS_PARTLY_PRICED = Column(BOOL, "Beside `cost`: the call is billed for more than that.")
PRICES = Table(
    "The price table. A row holds until the next `start` of its model, tier and `above`.",
    {
        "model": Column(STRING, "The model."),
        "tier": Column(STRING, "The service tier. Null for the standard one."),
        "start": Column(TIME, "From when the prices hold. Null for always."),
        "input": Column(FLOAT, "For a million prompt tokens."),
        "output": Column(FLOAT, "For a million completion tokens."),
        "cached_input": Column(FLOAT, "For a million cached prompt tokens."),
        "page": Column(FLOAT, "For one page of OCR."),
        "currency": Column(STRING, "The sign or code that the table gives, if any."),
        "cache_write": Column(FLOAT, "For a million prompt tokens that are written to the cache."),
        "cache_write_1h": Column(FLOAT, "For a million that are kept there for an hour."),
        "above": Column(INT, "The row prices a whole call whose prompt has more tokens than this."),
        "listed_as": Column(
            STRING, "The entry in LiteLLM's file. Empty if it has none, and null in other tables."
        ),
        "not_applied": Column(STRING, "Rates that the entry also has, and that no cost uses."),
    },
)
