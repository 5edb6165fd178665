"""Student's t distribution. SciPy has it, but takes longer to import than a report takes to run."""

import math
from functools import cache


def p_value(t: float, freedom: float) -> float:
    """Give the two-sided p-value."""
    if t == 0 or math.isinf(t * t):
        return float(t == 0)
    rest = t * t / (freedom + t * t)
    return incomplete_beta(freedom / (freedom + t * t), rest, freedom / 2, 0.5) if rest else 1.0


def incomplete_beta(x: float, rest: float, a: float, b: float) -> float:
    """Give the regularised function at `x`. `rest` is 1 - x, which a caller may know more exactly."""
    front = math.exp(
        math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log(rest)
    )
    if x < (a + 1) / (a + b + 2):
        return front * _beta_fraction(x, a, b) / a
    return 1 - front * _beta_fraction(rest, b, a) / b


def _beta_fraction(x: float, a: float, b: float) -> float:
    """Evaluate the continued fraction of the incomplete beta function, by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for step in range(1, 10_000):
        m = step // 2
        top = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term = top * x / ((a + step - 1) * (a + step))
        upper, lower = (1 + term / upper) or 1e-300, 1 / ((1 + term * lower) or 1e-300)
        value *= upper * lower
        if abs(upper * lower - 1) < 1e-15:
            break
    return 1 / value


@cache
def critical_value(freedom: float) -> float:
    """Find the t beyond which 5% of the distribution lies, counting both tails."""
    low, high = 1.9, 12.8
    while high - low > 1e-11:
        middle = (low + high) / 2
        low, high = (middle, high) if p_value(middle, freedom) > 0.05 else (low, middle)
    return low
