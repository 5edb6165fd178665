"""Says what a file holds in place of JSON, and what to do about it."""

import json
import re

_MARKUP = re.compile(rb"\s*<[!?a-z]", re.IGNORECASE)
_HTML = re.compile(rb"<(?:!doctype html|html|head|body|title|h1)\b", re.IGNORECASE)


def foreign_content(head: bytes) -> str | None:
    """Describe a kind of file that stands in for a log by mistake. Give None for any other."""
    head = head.removeprefix(b"\xef\xbb\xbf")
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the data; run git lfs pull"
    if head.startswith(b"PAR1"):
        return "it is Parquet; to read an export, name the folder with its manifest.json"
    if _MARKUP.match(head):
        kind = "an HTML page" if _HTML.search(head) else "XML or HTML"
        return f"it is {kind}, not JSON, as a failed download leaves; fetch it again"
    if head and not head.strip(b"\0"):
        return "it holds zeros, not JSON, as an unfinished copy leaves; fetch it again"
    return None


def not_json(text: bytes) -> str:
    start = text[:30].decode("utf-8", "replace")
    is_binary = "\0" in start or "\ufffd" in start
    shown = "it is binary" if is_binary else f"it starts {json.dumps(start, ensure_ascii=False)}"
    return f"no JSON records in it ({shown}); JSON Lines has one object a line"
