"""Student's t distribution.

SciPy has this, but would add 140 MB to every installation and its import to every gate that times
something, for one function. The tests compare the two.
"""

from __future__ import annotations

import functools
import math


@functools.cache
def student_limit(freedom: int, risk: float) -> float:
    """The value that t exceeds with a chance of ``risk``, which lies between 1e-100 and 1."""
    if risk > 0.5:
        return -student_limit(freedom, 1 - risk)
    low, high = 1e-20, 1e100
    for _ in range(60):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _tail(freedom, middle) > risk else (low, middle)
    return high


def _tail(freedom: int, t: float) -> float:
    """The chance of more than a positive ``t``. Far out it is summed, so that nothing cancels."""
    near, far = t * t / (freedom + t * t), freedom / (freedom + t * t)
    if t < 2:
        return (1 - _incomplete_beta(0.5, freedom / 2, near)) / 2
    return _incomplete_beta(freedom / 2, 0.5, far) / 2


def _incomplete_beta(a: float, b: float, x: float) -> float:
    """The regularised function, by its hypergeometric series, whose terms are all positive."""
    scale = math.lgamma(a + b) - math.lgamma(a + 1) - math.lgamma(b)
    total, term, n = 0.0, 1.0, 0
    while total + term > total:
        total += term
        term *= x * (a + b + n) / (a + 1 + n)
        n += 1
    return total * math.exp(scale + a * math.log(x) + b * math.log1p(-x))
