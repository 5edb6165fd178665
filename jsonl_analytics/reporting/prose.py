"""Spells numbers for a sentence, with no more digits than their intervals bear."""

import math
from typing import NamedTuple

from jsonl_analytics.core.declarations import Term


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    def overlaps(self, other: "Estimate") -> bool:
        """Tell whether the intervals overlap. Without intervals, nothing can be told apart."""
        if self.low is None or self.high is None or other.low is None or other.high is None:
            return True
        return self.low <= other.high and other.low <= self.high


def with_interval(estimate: Estimate, term: Term) -> str:
    """Spell an estimate, as in `10.5% (9.2 to 11.8)`."""
    return _spelt(estimate, 100, "%") if term.kind == "rate" else _spelt(estimate, 1, _unit_of(term))


def change(difference: Estimate, term: Term, is_clear: bool) -> str:
    """Spell a difference, as in `falls by 0.093 nats (0.070 to 0.115)`. An unclear one keeps its signs."""
    value, low, high = difference
    factor, unit = (100, " points") if term.kind == "rate" else (1, _unit_of(term))
    if not value and not low and not high:
        return "is the same"
    if not is_clear:
        return f"changes by {_spelt(difference, factor, unit, '+')}"
    if value < 0 and low is not None and high is not None:
        return f"falls by {_spelt(Estimate(-value, -high, -low), factor, unit)}"
    return f"rises by {_spelt(difference, factor, unit)}"


def percent(part: float, whole: float) -> str:
    """Spell a share that is never rounded to none or all."""
    text = f"{part / whole:.1%}" if 0 < part < whole / 10 else f"{part / whole:.0%}"
    if text == "100%" and part < whole:
        return "over 99%"
    return "under 0.1%" if text == "0.0%" else text


def money(cost: float, currency: str | None = None) -> str:
    """Spell a cost to the cent, or to three digits if it is below one."""
    decimals = min(_decimals(cost, 3), 12) if 0 < abs(cost) < 1 else 2
    text = f"{cost:,.{decimals}f}"
    if currency is None:
        return text
    return f"{text} {currency}" if currency.isalpha() else currency + text


def leader(by_name: dict[str, Estimate], term: Term, direction: int = 1) -> str:
    """Say which of two or more is ahead, and whether the intervals bear that out."""
    (first, best), *others = sorted(by_name.items(), key=lambda item: -direction * item[1].value)
    if all(other.value == best.value for _, other in others):
        return f"All {len(by_name)} have the same {term.in_a_sentence}, {with_interval(best, term)}."
    most = "highest" if direction > 0 else "lowest"
    start = f"{first} has the {most} {term.in_a_sentence}, {with_interval(best, term)}"
    close = [name for name, other in others if best.overlaps(other)]
    second, runner_up = others[0]
    if not close:
        return f"{start}, clear of {second} at {with_interval(runner_up, term)}."
    count = "any" if len(close) == len(others) else len(close)
    rivals = second if close == [second] else f"{count} of the other {len(others)}"
    return f"{start}, but the intervals do not tell it from {rivals}."


def _spelt(estimate: Estimate, factor: int, unit: str, sign: str = "") -> str:
    style = sign + _number_format(estimate, factor)
    value, low, high = estimate
    text = format(value * factor, style) + unit
    if low is None or high is None:
        return text
    return f"{text} ({format(low * factor, style)} to {format(high * factor, style)})"


def _number_format(estimate: Estimate, factor: int) -> str:
    value, low, high = estimate
    decimals = _decimals(value * factor, 3)
    if low is not None and high is not None and low != high:
        # Two digits of the interval's half width, unless that takes more than five of the value.
        decimals = _decimals((high - low) / 2 * factor, 2)
        if value:
            decimals = min(decimals, _decimals(value * factor, 5))
    return f",.{decimals}f" if decimals <= 9 and abs(value) < 1e12 else ".3g"


def _decimals(size: float, digits: int) -> int:
    """Count the decimals that show this many digits of a number of this size."""
    return max(digits - 1 - math.floor(math.log10(abs(size))), 0) if size else 0


def _unit_of(term: Term) -> str:
    return f" {term.unit}" if term.unit else ""
