"""Tolerant access to bodies whose shape nothing guarantees."""

from typing import Any

from jsonl_analytics.validation.rules import Row


def string(value: Any) -> str | None:
    return value if type(value) is str else None


def mapping(value: Any) -> Row:
    return value if type(value) is dict else {}


def objects(value: Any) -> list[Row]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def index(value: Any, default: int) -> int:
    return value if type(value) is int and 0 <= value < 2**31 else default


def chunks(content: Any) -> list[Row]:
    """Content as a list of chunks, whether it is a string, one chunk or several."""
    items = content if type(content) is list else [content]
    as_chunks = ({"type": "text", "text": item} if type(item) is str else item for item in items)
    return [chunk for chunk in as_chunks if type(chunk) is dict]


def is_error(body: Row) -> bool:
    if body.get("choices") or body.get("outputs"):
        return False
    if body.get("object") in ("error", "Error") or body.get("type") in (
        "error",
        "conversation.response.error",
    ):
        return True
    return is_from_a_gateway(body) or bool(body.get("detail") or body.get("error"))


def is_from_a_gateway(body: Row) -> bool:
    return type(body.get("message")) is str and body.keys() <= {"message", "request_id"}
