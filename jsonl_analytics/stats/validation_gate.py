"""Whether some input passes `validate`."""

import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from jsonl_analytics.errors import UsageError
from jsonl_analytics.reporting.model import Gate
from jsonl_analytics.stats.gates import by_code, unread_files
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import counted


class ValidationRules:
    def __init__(self, strict: bool, max_rejected: int | str | None, allowed: set[str]) -> None:
        self._strict = strict
        self._allowed = allowed
        self._limit = None if max_rejected is None else str(max_rejected).strip()
        if self._limit is not None and not re.fullmatch(r"\d{1,18}|\d{0,9}\.?\d{1,18} ?%", self._limit):
            raise UsageError(
                f"--max-rejected takes a count such as 10 or a share such as 0.5%, not {max_rejected!r}"
            )

    def _most_rejected(self, records: int) -> Fraction:
        if self._limit and self._limit.endswith("%"):
            return Fraction(self._limit[:-1]) * records / 100
        return Fraction(self._limit or 0)

    def judge(self, runs: Sequence[Tables]) -> Gate:
        counts = [run.counts for run in runs]
        records, rejected = sum(own.records for own in counts), sum(own.rejected for own in counts)
        errors = sum((own.errors for own in counts), Counter[str]())
        warnings = sum((own.warnings for own in counts), Counter[str]())
        not_allowed = Counter({code: count for code, count in warnings.items() if code not in self._allowed})

        reasons = []
        if rejected > self._most_rejected(records):
            over = f", over the limit of {self._limit}" if self._limit else ""
            reasons.append(counted(rejected, "rejected record") + over)
        else:
            reasons += [f"no record of {run.name} was accepted" for run in runs if not run.counts.accepted]
        if unread := unread_files(errors):
            reasons.append(unread)
        if self._strict and not_allowed:
            reasons.append(
                f"{counted(not_allowed.total(), 'warning')} under --strict ({by_code(not_allowed)})"
            )

        grounds = "no record was rejected"
        if rejected:
            grounds = f"{counted(rejected, 'rejected record')}, within the limit of {self._limit}"
        if warnings and self._strict:
            grounds += f"; allowed {by_code(warnings)}"
        elif warnings:
            grounds += f"; {counted(warnings.total(), 'warning')} would count only under --strict"
        return Gate(reasons, grounds)


def validation_summary(runs: Sequence[Tables]) -> list[str]:
    records, rejected = sum(run.counts.records for run in runs), sum(run.counts.rejected for run in runs)
    errors = sum((run.counts.errors for run in runs), Counter[str]())
    warnings = sum((run.counts.warnings for run in runs), Counter[str]())
    sentences = [f"Accepted: {records - rejected:,} of {counted(records, 'record')}."]
    for noun, codes in (("error", errors), ("warning", warnings)):
        if codes:
            kinds = [f"{count:,} {code}" for code, count in codes.most_common()]
            more = f", and {counted(len(kinds) - 3, 'more kind')}" if len(kinds) > 3 else ""
            sentences.append(f"Found {counted(codes.total(), noun)}: {', '.join(kinds[:3])}{more}.")
    return sentences
