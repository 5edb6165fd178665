"""Finds the operators and calls in SQL text, each with its operands and its place.

This is no full parser: clauses are passed over, and Polars judges the syntax. A library's parser would
print the query anew in a dialect of its own, where here the user's text stays as it was typed.
"""

import re
from collections import deque
from typing import NamedTuple

from jsonl_analytics.query import sql_text

ORDERINGS = ("<", "<=", ">", ">=", "BETWEEN", "NOT BETWEEN")
EQUALITIES = ("=", "==", "<>", "!=", "<=>", "IN", "NOT IN", "IS DISTINCT FROM", "IS NOT DISTINCT FROM")
COMPARISONS = (*ORDERINGS, *EQUALITIES)
JSON_STEPS = ("->", "->>", "#>", "#>>")
_BY_PRECEDENCE = (COMPARISONS, ("+", "-"), ("*", "/", "//", "%", "||"))
_CLOSED_BY = {"(": ")", "[": "]", "CASE": "END"}
# An operand starts after these words, so `WHERE (a)` is no call and `THEN -1` no subtraction.
_KEYWORD = re.compile(
    "ALL|AND|AS|BETWEEN|BY|DISTINCT|ELSE|EXCEPT|FOR|FROM|HAVING|I?LIKE|IN|INTERSECT|IS .*|JOIN|LIMIT"
    "|NOT( .*)?|OFFSET|ON|OR|QUALIFY|SELECT|THEN|UNION|USING|VALUES|WHEN|WHERE"
)
_TIME_UNIT = re.compile("(YEAR|QUARTER|MONTH|WEEK|DAY|HOUR|MINUTE|(MILLI|MICRO|NANO)?SECOND)S?")


class Term(NamedTuple):
    """A term is the expression `sql[start:end]`."""

    start: int
    end: int
    operator: str = ""
    """This is a sign, a word such as `BETWEEN`, or a function's name, in upper case. It may be empty."""
    operands: tuple["Term", ...] = ()
    """These terms lie inside it, from left to right."""


class _Token(NamedTuple):
    start: int
    end: int
    word: str


def terms_in(sql: str) -> tuple[Term, ...]:
    """Give the outermost terms."""
    return _Parser(sql).terms_until("")


def select_list_around(sql: str, term: Term) -> int:
    """Find where the list of the innermost `SELECT` around the term starts. Give 0 if there is none."""
    starts = [0]
    for token in sql_text.tokens(sql[: term.start]):
        word = token[0].upper()
        if word == "(":
            starts.append(starts[-1])
        elif word == ")" and len(starts) > 1:
            starts.pop()
        elif word == "SELECT" or (word == "DISTINCT" and not sql[starts[-1] : token.start()].strip()):
            starts[-1] = token.end()
    return starts[-1]


class _Parser:
    def __init__(self, sql: str) -> None:
        self._tokens = deque(
            _Token(*token.span(), " ".join(token[0].upper().split())) for token in sql_text.tokens(sql)
        )
        self._end = 0

    @property
    def _next(self) -> str:
        return self._tokens[0].word if self._tokens else ""

    def _take(self) -> _Token:
        token = self._tokens.popleft() if self._tokens else _Token(self._end, self._end, "")
        self._end = token.end
        return token

    def terms_until(self, closing: str) -> tuple[Term, ...]:
        """Read a term for each stretch between commas, up to the closing word."""
        items = []
        while self._next not in (closing, ""):
            if self._next in (",", "DISTINCT", "ALL"):
                self._take()
            else:
                items.append(self._item(closing))
        self._take()
        return tuple(items)

    def _item(self, closing: str) -> Term:
        start, terms = self._tokens[0].start, []
        while self._next not in (closing, ",", ""):
            if self._is_at_operand():
                terms.append(self._operation(0))
            else:
                self._take()
        is_one_term = len(terms) == 1 and (terms[0].start, terms[0].end) == (start, self._end)
        return terms[0] if is_one_term else Term(start, self._end, "", tuple(terms))

    def _is_at_operand(self) -> bool:
        starts_one = re.match(r"""[\w'"`$(\[]|\.\d|[-+]$""", self._next)
        return bool(starts_one) and not _KEYWORD.fullmatch(self._next)

    def _operation(self, level: int) -> Term:
        if level == len(_BY_PRECEDENCE):
            return self._with_suffixes(self._operand())
        term = self._operation(level + 1)
        while self._next in _BY_PRECEDENCE[level]:
            operator = self._take().word
            if not self._is_at_operand():
                break
            operands = [term, self._operation(level + 1)]
            if operator.endswith("BETWEEN") and self._next == "AND":
                self._take()
                operands.append(self._operation(level + 1))
            term = Term(term.start, self._end, operator, tuple(operands))
        return term

    def _operand(self) -> Term:
        token, operator = self._take(), ""
        inner: tuple[Term, ...] = ()
        if token.word in _CLOSED_BY:
            is_a_case_of_one_value = token.word == "CASE" and self._next != "WHEN"
            operator = "CASE" if is_a_case_of_one_value else ""
            inner = self.terms_until(_CLOSED_BY[token.word])
        elif token.word in ("+", "-"):
            inner = (self._with_suffixes(self._operand()),)
        elif token.word == "INTERVAL" and re.match(r"['\d(]", self._next):
            self._operand()
            if _TIME_UNIT.fullmatch(self._next):
                self._take()
        elif token.word.isidentifier() and self._next == "(":
            operator, inner = token.word, self._operand().operands
        elif token.word.isidentifier() and self._next.startswith("'"):  # As in DATE '2026-03-01'.
            self._take()
        return Term(token.start, self._end, operator, inner)

    def _with_suffixes(self, term: Term) -> Term:
        while True:
            if self._next in ("FILTER", "OVER", "WITHIN GROUP") and term.operator:
                self._take()
                clause = self._operand()
                term = Term(term.start, clause.end, term.operator, (*term.operands, *clause.operands))
            elif self._next in ("::", ".", *JSON_STEPS):
                operator = self._take().word
                term = Term(term.start, self._operand().end, operator, (term,))
            elif self._next == "[":
                index = self._operand()
                term = Term(term.start, index.end, "", (term, index))
            else:
                return term
