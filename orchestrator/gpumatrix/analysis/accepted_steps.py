"""The steps in a benchmark's series that entries of the matrix have accepted."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

_SIGMAS = 2.5


@dataclass(frozen=True, slots=True)
class AcceptedStep:
    """An entry of ``accepted_slowdowns``, at the first run that measured a benchmark under it."""

    run_id: int
    up_to: float
    reason: str
    ratio: float | None = None  # of the step; None if there is none, or one beyond the bound


def step_within(before: Sequence[float], after: Sequence[float], up_to: float) -> float | None:
    """The ratio by which the time rose just between two stretches, if by at most ``up_to``.

    It is taken from their levels, unless the two neighbouring points show far less. The rest then
    came a night earlier or later, and is not this step's.
    """
    from gpumatrix.analysis.changepoints import LASTING, SMALLEST_STEP, segment

    if not (before and after):
        return None
    found, first = segment(before), after[:LASTING]
    size = math.log(statistics.median(first) / found.segments[-1].level)
    jump = math.log(first[0] / before[-1])
    if size - jump > _SIGMAS * math.sqrt(2) * found.noise:
        size = jump
    least = max(SMALLEST_STEP, _SIGMAS * found.noise / math.sqrt(len(first)))
    return math.exp(size) if least <= size <= math.log1p(up_to) + 1e-9 else None
