"""What every gate shares: its outcome, and the warnings that the user allows."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jsonl_analytics.errors import UsageError
from jsonl_analytics.validation.issues import ERRORS, FILE_ERRORS, WARNINGS
from jsonl_analytics.wording import counted


class Gate(NamedTuple):
    reasons: list[str]
    """Why it failed. It passed if there is none."""
    grounds: str
    """What held, if it passed."""

    @property
    def passed(self) -> bool:
        return not self.reasons

    @property
    def sentence(self) -> str:
        return f"Passed: {self.grounds}." if self.passed else f"Failed: {'; '.join(self.reasons)}."


def strings_of(option: str, given: str | Sequence[str] | None) -> list[str]:
    if given is None or isinstance(given, str):
        return [] if given is None else [given]
    if isinstance(given, Mapping) or not all(isinstance(item, str) for item in given):
        raise UsageError(f"{option}= takes a string or a list of strings, and got {given!r}")
    return list(given)


def allowed_codes(allow: str | Sequence[str]) -> set[str]:
    codes = {code.strip().lower() for some in strings_of("allow", allow) for code in some.split(",")}
    for code in sorted(codes - WARNINGS.keys()):
        if code in ERRORS:
            raise UsageError(f"--allow {code}: that is an error, and only a warning can be allowed")
        close = difflib.get_close_matches(code, WARNINGS, n=1)
        hint = f"did you mean {close[0]}?" if close else f"use one of {', '.join(WARNINGS)}"
        raise UsageError(f"--allow {code}: no such warning; {hint}")
    return codes


def by_code(codes: Counter[str]) -> str:
    return ", ".join(f"{count:,} {code}" for code, count in codes.most_common())


def unread_files(codes: Counter[str]) -> str | None:
    """No allowance covers these, as nobody knows how many records they cost."""
    unread = Counter({code: codes[code] for code in FILE_ERRORS if codes[code]})
    return f"{counted(unread.total(), 'file')} not read to the end ({by_code(unread)})" if unread else None
