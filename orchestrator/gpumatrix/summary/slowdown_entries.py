"""The entries of ``accepted_slowdowns`` that would let a gate's slower benchmarks pass."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from gpumatrix.defaults import ADOPTED_REASON
from gpumatrix.matrix import When
from gpumatrix.matrix.slowdowns import AcceptedSlowdown, Bound, pattern_for
from gpumatrix.model import DEFAULT_VARIANT, Comparison, Run, Target
from gpumatrix.model.findings import Speed

_MOST_NAMED = 100
_LEAST_ROOM = 0.01


def entries_as_yaml(run: Run, timed: Sequence[Comparison]) -> str:
    """They cover the slower ones among ``timed``, each up to its own bound, and nothing else."""
    from gpumatrix.matrix.writing import slowdowns_as_yaml

    slower = [each for each in timed if each.verdict == Speed.SLOWER]
    measurements = Counter(each.key for each in timed)
    groups: dict[tuple[Target, tuple[str, ...], int], list[str]] = defaultdict(list)
    for each in slower[:_MOST_NAMED]:
        names = (each.name,) if each.name or measurements[each.key] > 1 else ()
        groups[each.key.target, names, _percent(each)].append(pattern_for(each.test))
    text = slowdowns_as_yaml(
        AcceptedSlowdown(
            tuple(tests), Bound(percent / 100, ADOPTED_REASON), names, _when(run, target)
        )
        for (target, names, percent), tests in groups.items()
    )
    if rest := slower[_MOST_NAMED:]:
        text += f"  # {len(rest):,} more are slower; a * in a pattern covers many\n"
    return text.rstrip("\n")


def _percent(each: Comparison) -> int:
    """The next gate measures anew, so there is room: the interval's, up to half the slowdown."""
    slowdown = each.ratio - 1
    room = min(slowdown / 2, each.high - each.ratio)
    return math.ceil(round(100 * (slowdown + max(room, _LEAST_ROOM)), 6))


def _when(run: Run, target: Target) -> When:
    conditions = {"hardware": (target.hardware,)}
    if {target.variant, *run.variants} != {DEFAULT_VARIANT}:
        conditions["variant"] = (target.variant,)
    if len(run.suites) > 1:
        conditions["suite"] = (target.suite,)
    return When(conditions)
