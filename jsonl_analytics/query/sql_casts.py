"""Adds casts to SQL where Polars would give a wrong answer without a word, or refuses it.

Polars lets whole numbers wrap, divides decimals to a few places, keeps a date a date when hours are added,
and compares text or a time with a number. The casts change no column's name.
"""

import re
from collections.abc import Callable
from enum import Enum, auto

from jsonl_analytics import limits
from jsonl_analytics.query import sql_text
from jsonl_analytics.query.sql_terms import (
    COMPARISONS,
    EQUALITIES,
    JSON_STEPS,
    ORDERINGS,
    Term,
    select_list_around,
    terms_in,
)

_TOO_INVOLVED = "it is too long or too deeply nested; work a part of it out in a subquery"
_SHORT_NUMBER = re.compile(r"-?[\d.]{1,15}")
_WHOLE_DAYS = re.compile(r"(?i)INTERVAL(?:[\s'\d+-]|(?:day|week|month|quarter|year)s?)*")


class Kind(Enum):
    WHOLE = auto()
    FRACTION = auto()
    BOOLEAN = auto()
    TEXT = auto()
    DATE = auto()
    TIME = auto()
    DURATION = auto()
    OTHER = auto()
    UNKNOWN = auto()


_KIND_BY_TYPE_NAME = {
    r"\w*INT(EGER)?": Kind.WHOLE,
    r"(DOUBLE|DECIMAL|REAL|FLOAT)[^[]*": Kind.FRACTION,
    "BOOLEAN": Kind.BOOLEAN,
    "VARCHAR": Kind.TEXT,
    "DATE": Kind.DATE,
    r"TIME[^[]*": Kind.TIME,
    r"INTERVAL[^[]*": Kind.DURATION,
    ".+": Kind.OTHER,
}
_TYPE_IN_A_REFUSAL = re.compile(r"""DATE_PART (?:does not support '(.*)' part|.*"([A-Z][^"]*)")""")
# Polars says this of a pattern of columns, or of a stretch of a clause that only looks like a term.
_HAS_NO_ONE_TYPE = re.compile(r"(?i)sql parser error|type of (COLUMNS\(|\S*\*)")
_NUMBERS, _COUNTABLE = {Kind.WHOLE, Kind.FRACTION}, {Kind.WHOLE, Kind.BOOLEAN}


class MisleadingSqlError(Exception):
    """No cast makes the SQL right. The message says what to write."""


def with_casts(sql: str, run_on_no_rows: Callable[[str], object]) -> str:
    """Give the same SQL, made exact. If Polars refuses the SQL, its error is raised as it is."""
    if date := sql_text.unquoted_date_in(sql):
        raise MisleadingSqlError(f"without quotes {date} is arithmetic; write a date as '2026-03-01'")
    run_on_no_rows(sql)
    try:
        return _Caster(sql, run_on_no_rows).text_of(Term(0, len(sql), operands=terms_in(sql)))
    except RecursionError:
        raise MisleadingSqlError(_TOO_INVOLVED) from None


class _Caster:
    def __init__(self, sql: str, run_on_no_rows: Callable[[str], object]) -> None:
        self._sql, self._run_on_no_rows = sql, run_on_no_rows
        self._kinds: dict[tuple[int, int], Kind] = {}

    def text_of(self, term: Term) -> str:
        text = self._cast(term) or self._around(term, [self.text_of(operand) for operand in term.operands])
        if len(text) > limits.MAX_SQL_CHARACTERS:
            raise MisleadingSqlError(_TOO_INVOLVED)
        return text

    def _cast(self, term: Term) -> str | None:
        """Give the term's text with its cast, or None if it needs none."""
        if term.operator in ("+", "-", "*", "/"):
            self._require_known_kinds(term)
        if self._is_whole_arithmetic(term):
            return f"CAST({self._in_decimals(term)} AS BIGINT)"
        if term.operator in ("+", "-"):
            return self._date_with_hours(term)
        if term.operator == "/":
            return self._quotient(term)
        if term.operator in ("POW", "POWER"):
            return self._power(term)
        if term.operator == "SUM" and term.operands and self._kind(term.operands[0]) in _COUNTABLE:
            value, *others = map(self.text_of, term.operands)
            return self._around(term, [f"CAST({value} AS HUGEINT)", *others])
        if term.operator in JSON_STEPS:  # Polars would take what stands beside it for a part of the path.
            return f"({self._around(term, [self.text_of(term.operands[0])])})"
        return self._comparison(term) if term.operator in (*COMPARISONS, "NULLIF", "CASE") else None

    def _require_known_kinds(self, term: Term) -> None:
        for operand in term.operands:
            if self._kind(operand) is Kind.UNKNOWN:
                raise MisleadingSqlError(
                    f"the type of {self._as_typed(operand)} is unclear there; name it in a subquery"
                )

    def _is_whole_arithmetic(self, term: Term) -> bool:
        if term.operator not in ("+", "-", "*") or not sql_text.names_in(self._as_typed(term)):
            return False  # Polars works constants out exactly.
        return all(self._kind(operand) in _COUNTABLE for operand in term.operands)

    def _in_decimals(self, term: Term) -> str:
        """Work the term out in decimals, the only numbers whose overflow Polars reports."""
        if self._is_whole_arithmetic(term):
            return self._around(term, [self._in_decimals(operand) for operand in term.operands])
        if self._kind(term) is Kind.BOOLEAN:
            return f"CAST(CAST({self.text_of(term)} AS INT) AS DECIMAL(38, 0))"
        return f"CAST({self.text_of(term)} AS DECIMAL(38, 0))"

    def _quotient(self, term: Term) -> str | None:
        if not all(self._kind(operand) in _NUMBERS for operand in term.operands):
            return None
        dividend, divisor = (f"CAST({self.text_of(operand)} AS DOUBLE)" for operand in term.operands)
        # Polars multiplies by the reciprocal of a lone divisor, so 700 / 1000 would exceed 0.7.
        return self._around(term, [dividend, f"({divisor} + 0 * SIGN({dividend}))"])

    def _power(self, term: Term) -> str | None:
        if [self._kind(operand) for operand in term.operands] != [Kind.WHOLE, Kind.WHOLE]:
            return None
        base, exponent = map(self.text_of, term.operands)
        fails_on_overflow = f"CAST(POWER(CAST({base} AS DOUBLE), {exponent}) AS BIGINT) IS NOT NULL"
        return f"CASE WHEN {fails_on_overflow} THEN POWER(CAST({base} AS BIGINT), {exponent}) END"

    def _date_with_hours(self, term: Term) -> str | None:
        operands = {self._kind(operand): operand for operand in term.operands}
        if operands.keys() != {Kind.DATE, Kind.DURATION}:
            return None
        if _WHOLE_DAYS.fullmatch(self._as_typed(operands[Kind.DURATION])):
            return None
        texts = {kind: self.text_of(operand) for kind, operand in operands.items()}
        texts[Kind.DATE] = f"CAST({texts[Kind.DATE]} AS TIMESTAMPTZ)"
        return self._around(term, list(texts.values()))

    def _comparison(self, term: Term) -> str | None:
        left, *compared = self._compared_in(term)
        if term.operator in ORDERINGS and left.operator in ORDERINGS:
            raise MisleadingSqlError(
                "comparisons cannot be chained; write x > 1 AND x < 9, or x BETWEEN 2 AND 8"
            )
        operands = {self._kind(operand): operand for operand in (*compared, left)}
        if _NUMBERS.isdisjoint(operands):
            return None
        for kind in (Kind.DATE, Kind.TIME):
            if kind in operands:
                time = self._as_typed(operands[kind])
                raise MisleadingSqlError(f"{time} is a time, not a number; {sql_text.HOW_TO_WRITE_A_TIME}")
        if Kind.DURATION in operands:
            duration = self._as_typed(operands[Kind.DURATION])
            raise MisleadingSqlError(
                f"{duration} is a duration, not a number; compare it with INTERVAL '2 days'"
            )
        if Kind.TEXT not in operands:
            return None
        if term.operator not in EQUALITIES:
            raise self._text_is_no_number(operands[Kind.TEXT])
        # As a float, a long id could equal another. In a list that has text too, text is meant.
        others = [operand for operand in (left, *compared) if operand != operands[Kind.TEXT]]
        if not all(_SHORT_NUMBER.fullmatch(self._as_typed(operand)) for operand in others):
            return None
        return self._equality_of_numbers(term, operands[Kind.TEXT])

    def _compared_in(self, term: Term) -> tuple[Term, ...]:
        if term.operator == "CASE":  # A CASE compares its value with what follows the first WHEN.
            return term.operands[0].operands[:2]
        if term.operator.endswith("IN") and "select" not in sql_text.bare_words(
            self._as_typed(term.operands[1])
        ):
            return term.operands[0], *term.operands[1].operands
        return term.operands

    def _equality_of_numbers(self, term: Term, text: Term) -> str:
        """Make text equal a number if it spells that number, as both 10 and 10.0 do."""
        as_texts = [self.text_of(operand) for operand in term.operands]
        number = f"TRY_CAST({self.text_of(text)} AS DOUBLE)"
        as_numbers = [number if operand == text else self.text_of(operand) for operand in term.operands]
        of_numbers, of_texts = self._around(term, as_numbers), self._around(term, as_texts)
        return f"CASE WHEN {number} IS NOT NULL THEN {of_numbers} ELSE {of_texts} END"

    def _text_is_no_number(self, text: Term) -> MisleadingSqlError:
        while text.operator in ("MIN", "MAX"):  # The cast belongs inside, or 9 is still above 10.
            text = text.operands[0]
        return MisleadingSqlError(
            f"it compares text with a number; write CAST({self._as_typed(text)} AS DOUBLE), or TRY_CAST for "
            "null where the text is no number"
        )

    def _as_typed(self, term: Term) -> str:
        return self._sql[term.start : term.end]

    def _around(self, term: Term, operand_texts: list[str]) -> str:
        """Give the term as it was typed, with these texts in place of its operands."""
        pieces, at = [], term.start
        for operand, text in zip(term.operands, operand_texts, strict=True):
            is_changed = text != self._as_typed(operand)
            pieces += [self._sql[at : operand.start], f" {text} " if is_changed else text]
            at = operand.end
        return "".join(pieces) + self._sql[at : term.end]

    def _kind(self, term: Term) -> Kind:
        place = term.start, term.end
        if place not in self._kinds:
            type_name = self._type_name(term)
            kinds = (kind for names, kind in _KIND_BY_TYPE_NAME.items() if re.fullmatch(names, type_name))
            self._kinds[place] = next(kinds, Kind.UNKNOWN)
        return self._kinds[place]

    def _type_name(self, term: Term) -> str:
        """Make Polars quote the term's type in an error, since only Polars knows what is in scope there."""
        typed = self._as_typed(term)
        if re.fullmatch(r"[\d.]+|'[^']*'", typed):  # A list after IN may have thousands.
            return "VARCHAR" if typed.startswith("'") else "DECIMAL" if "." in typed else "INT"
        probe, select_list = f"DATE_PART(TYPEOF({typed}), 1)", select_list_around(self._sql, term)
        variants = [f"{self._sql[: term.start]} {probe} {self._sql[term.end :]}"]
        if select_list:  # After a grouping, ORDER BY has no columns of its own to look at.
            variants.append(f"{self._sql[:select_list]} {probe}, {self._sql[select_list:]}")
        for variant in variants:
            try:
                self._run_on_no_rows(variant)
            except sql_text.SQL_FAULTS as error:
                if quoted := _TYPE_IN_A_REFUSAL.search(str(error)):
                    return (quoted[1] or quoted[2]).upper()
                if _HAS_NO_ONE_TYPE.search(str(error)):
                    return "NONE"
        return ""
