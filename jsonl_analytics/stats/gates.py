"""What every gate shares: the warnings that the user allows, and files that were not read."""

import difflib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from jsonl_analytics.errors import UsageError
from jsonl_analytics.validation.issues import FILE_ERRORS
from jsonl_analytics.validation.rules import Rules
from jsonl_analytics.wording import counted


def strings_of(option: str, given: str | Collection[str] | None) -> list[str]:
    if given is None or isinstance(given, str):
        return [] if given is None else [given]
    if isinstance(given, Mapping) or not all(isinstance(item, str) for item in given):
        raise UsageError(f"{option}= takes a string or a list of strings, and got {given!r}")
    return list(given)


def allowed_codes(allow: str | Sequence[str], formats: Collection[Rules]) -> set[str]:
    known = list(dict.fromkeys(code for format in formats for code in format.warnings))
    codes = {code.strip().lower() for some in strings_of("allow", allow) for code in some.split(",")}
    for code in sorted(codes.difference(known)):
        if any(code in format.errors for format in formats):
            raise UsageError(f"--allow {code}: that is an error, and only a warning can be allowed")
        close = difflib.get_close_matches(code, known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"use one of {', '.join(known)}"
        raise UsageError(f"--allow {code}: no such warning; {hint}")
    return codes


def by_code(codes: Counter[str]) -> str:
    return ", ".join(f"{count:,} {code}" for code, count in codes.most_common())


def unread_files(codes: Counter[str]) -> str | None:
    """No allowance covers these, as nobody knows how many records they cost."""
    unread = Counter({code: codes[code] for code in FILE_ERRORS if codes[code]})
    return f"{counted(unread.total(), 'file')} not read to the end ({by_code(unread)})" if unread else None
