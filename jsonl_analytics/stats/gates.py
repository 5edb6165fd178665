"""Decides whether some input passes `validate`, and holds what every gate shares."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.tables import Counts, Tables
from jsonl_analytics.errors import CheckError, UsageError
from jsonl_analytics.settings import strings_of
from jsonl_analytics.validation.issues import EMPTY_FILE, FILE_ERRORS
from jsonl_analytics.validation.rules import Rules
from jsonl_analytics.wording import counted, first_few

LEAST_SHARE = 0.8
"""A run that was measured on less of the data than this gets no rank, and passes no gate."""
UNPRICED = "unpriced_requests"
"""A budget can allow this, as if it were a warning."""
_MOST_CONTRADICTIONS = 3
_NOT_WRITTEN = "nothing was written, and validate lists the faults"


class Gate(NamedTuple):
    reasons: list[str]
    """The gate failed for these reasons. It passed if there is none."""
    grounds: str
    """This says what held, if the gate passed."""

    @property
    def passed(self) -> bool:
        return not self.reasons

    @property
    def sentence(self) -> str:
        return f"Passed: {self.grounds}." if self.passed else f"Failed: {'; '.join(self.reasons)}."


def allowed_codes(allow: str | Sequence[str], all_rules: Collection[Rules], *others: str) -> set[str]:
    known = [*dict.fromkeys(code for rules in all_rules for code in rules.warnings), *others]
    codes = {code.strip().lower() for text in strings_of("allow", allow) for code in text.split(",")}
    for code in sorted(codes.difference(known)):
        if any(code in rules.errors for rules in all_rules):
            raise UsageError(f"--allow {code}: that is an error, and only a warning can be allowed")
        close = difflib.get_close_matches(code, known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"use one of {', '.join(known)}"
        raise UsageError(f"--allow {code}: no such warning; {hint}")
    return codes


def _counted_codes(codes: Counter[str]) -> list[str]:
    return [f"{count:,} {code}" for code, count in codes.most_common()]


def _by_code(codes: Counter[str]) -> str:
    return ", ".join(_counted_codes(codes))


def unread_files(codes: Counter[str]) -> str | None:
    """Tell of files not read to the end. No allowance covers them, as nobody knows what they cost."""
    unread = Counter({code: codes[code] for code in FILE_ERRORS if codes[code]})
    return f"{counted(unread.total(), 'file')} not read to the end ({_by_code(unread)})" if unread else None


def contradictions(run: Tables) -> list[str]:
    """Give the errors by which a run's files disagree. No allowance covers them."""
    codes = [code for code in run.format.rules.contradictions if run.counts.errors[code]]
    if not codes:
        return []
    messages = run.gather(lambda part: part["issues"].filter(pl.col("code").is_in(codes)).select("message"))
    return [first_few(messages.to_series().to_list(), _MOST_CONTRADICTIONS)]


def why_incomplete(run: Tables, name: str) -> Iterator[str]:
    """Give the reasons for which a run fails any gate on its metrics."""
    if unread := unread_files(run.counts.errors):
        yield f"{name} has {unread}"
    yield from (f"in {name}, {message}" for message in contradictions(run))


def rejection_limit(max_rejected: int | str | None) -> str | None:
    limit = None if max_rejected is None else str(max_rejected).strip()
    if limit is not None and not re.fullmatch(r"\d{1,18}|\d{0,9}\.?\d{1,18} ?%", limit):
        raise UsageError(
            f"--max-rejected takes a count such as 10 or a share such as 0.5%, not {max_rejected!r}"
        )
    return limit


def _most_rejected(limit: str | None, records: int) -> Fraction:
    if limit and limit.endswith("%"):
        return Fraction(limit[:-1]) * records / 100
    return Fraction(limit or 0)


def require_sound_input(all_tables: Sequence[Tables], max_rejected: int | str | None) -> None:
    """Judge all the input of an export that has a limit on rejected records."""
    if max_rejected is None:
        return
    require_few_rejected(all_tables, max_rejected)
    for tables in all_tables:
        faults = tables.gather(lambda part: part["issues"].filter(pl.col("record").is_null()))
        require_all_read(faults.select("file", "code", "message").rows())


def require_few_rejected(
    all_tables: Sequence[Tables], max_rejected: int | str | None, repeats: int = 0
) -> None:
    """Stop an export whose input has lost too much. The `repeats` that it drops do not dilute the share."""
    if (limit := rejection_limit(max_rejected)) is None:
        return
    parts = [part for tables in all_tables for part in tables.parts]
    counts = Counts.of(parts)
    if counts.rejected > _most_rejected(limit, counts.records - repeats):
        by_file = Counter[str]()
        for segment in (segment for part in parts for segment in part.segments if segment.rejected):
            by_file[segment.file] += segment.rejected
        files = first_few([f"{count:,} in {file}" for file, count in by_file.most_common()], 3)
        share = f"{counts.rejected:,} of {counted(counts.records - repeats, 'record')}"
        raise CheckError(f"rejected {share}, over the limit of {limit} ({files}); {_NOT_WRITTEN}")


def require_all_read(faults: Iterable[tuple[str, str, str]]) -> None:
    """Stop an export if a log's lines could not be counted. A fault has a file, a code and a cause."""
    for file, code, message in faults:
        if code in FILE_ERRORS or (code == "skipped_log" and message != EMPTY_FILE):
            raise CheckError(f"{file} could not be read: {message}; {_NOT_WRITTEN}")


class ValidationRules:
    def __init__(self, strict: bool, max_rejected: int | str | None, allowed: set[str]) -> None:
        self._strict = strict
        self._allowed = allowed
        self._limit = rejection_limit(max_rejected)

    def judge(self, runs: Sequence[Tables]) -> Gate:
        records, _, rejected, errors, warnings = Counts.of([part for run in runs for part in run.parts])
        not_allowed = Counter({code: count for code, count in warnings.items() if code not in self._allowed})

        reasons = []
        if rejected > _most_rejected(self._limit, records):
            over = f", over the limit of {self._limit}" if self._limit else ""
            reasons.append(counted(rejected, "rejected record") + over)
        else:
            barren = (run for run in runs if not run.counts.accepted and not run.is_emptied)
            reasons += (f"no record of {run.name} was accepted" for run in barren)
        if unread := unread_files(errors):
            reasons.append(unread)
        reasons += (f"in {run.name}, {message}" for run in runs for message in contradictions(run))
        if self._strict and not_allowed:
            reasons.append(
                f"{counted(not_allowed.total(), 'warning')} under --strict ({_by_code(not_allowed)})"
            )

        grounds = "no record was rejected"
        if rejected:
            grounds = f"{counted(rejected, 'rejected record')}, within the limit of {self._limit}"
        if warnings and self._strict:
            grounds += f"; allowed {_by_code(warnings)}"
        elif warnings:
            grounds += f"; {counted(warnings.total(), 'warning')} would count only under --strict"
        return Gate(reasons, grounds)


def validation_summary(runs: Sequence[Tables]) -> list[str]:
    records, accepted, _, errors, warnings = Counts.of([part for run in runs for part in run.parts])
    sentences = [f"Accepted: {accepted:,} of {counted(records, 'record')}."]
    for noun, codes in (("error", errors), ("warning", warnings)):
        if codes:
            kinds = _counted_codes(codes)
            more = f", and {counted(len(kinds) - 3, 'more kind')}" if len(kinds) > 3 else ""
            sentences.append(f"Found {counted(codes.total(), noun)}: {', '.join(kinds[:3])}{more}.")
    return sentences
