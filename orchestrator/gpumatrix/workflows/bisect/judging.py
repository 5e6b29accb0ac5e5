"""How one commit is made ready and judged, in a bisection by hand and in a nightly's."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping

from gpumatrix.analysis.compare import same_failure, summary
from gpumatrix.analysis.timing import LOOKS, Pair, estimate
from gpumatrix.analysis.timing_rounds import Benchmark, Rounds, pair_of
from gpumatrix.engine import Session
from gpumatrix.model import BAD_OUTCOMES, Comparison, Result
from gpumatrix.model.bisections import Mark
from gpumatrix.text import first_line
from gpumatrix.workflows.bisect.bisector import Trial
from gpumatrix.workflows.gate.repository import Repository
from gpumatrix.workflows.gate.sampling import Sampler
from gpumatrix.workflows.gate.tree import Tree, exported
from gpumatrix.workflows.history.outcomes import PASSES

_STEP_RISK = 0.002  # at each look; one wrong step loses the commit for good
_FEWEST_PAIRS = 4
_ABSENCES = 2


@contextlib.contextmanager
def without_rules(session: Session, repository: Repository, commit: str) -> Iterator[Tree]:
    """A rule that was written since must not hide the failure that it is about."""
    with exported(session, repository, commit) as tree:
        matrix = dataclasses.replace(tree.matrix, rules=())
        # A commit from before a variant is tried in the checkout's.
        variants = {**session.variants, **tree.variants}
        tree.job = dataclasses.replace(tree.job, matrix=matrix, variants=variants)
        yield tree


def by_failure(result: Result, symptom: Result) -> Trial:
    """Bad is to go wrong as ``symptom`` did, whatever the numbers in the message."""
    is_alike = same_failure(result, symptom, numbers=False)
    if result.outcome in PASSES:
        return Trial(Mark.GOOD, result.outcome, flaky=is_alike)
    if is_alike:
        return Trial(Mark.BAD, summary(result))
    how = "goes wrong in another way" if result.outcome in BAD_OUTCOMES else result.outcome
    return Trial(Mark.SKIP, f"{how}: {summary(result)}")


def compare_ends(
    sampler: Sampler, thresholds: Mapping[Benchmark, float], alpha: float, budget: float
) -> list[Comparison]:
    """As a gate would compare them. A benchmark that a side does not time is left out."""
    rounds, wanted = Rounds(thresholds, alpha / len(thresholds)), list(thresholds)
    for samples in sampler.rounds(wanted, budget):
        rounds.add(*samples)
        wanted[:] = rounds.open
    return rounds.comparisons(sampler.hardware)


def by_speed(
    sampler: Sampler, ratios: Mapping[Benchmark, float], budget: float
) -> dict[Benchmark, Trial]:
    """Bad is more than halfway from the good end's time to the bad one's, ``ratios`` times that."""
    pairs, wanted = {key: list[Pair]() for key in ratios}, list(ratios)
    for number, (base, head) in enumerate(sampler.rounds(wanted, budget), 1):
        for key in list(wanted):
            own = pairs[key]
            own += filter(None, [pair_of(base.get(key), head.get(key))])
            if number - len(own) >= _ABSENCES:
                own.clear()
                wanted.remove(key)
            elif len(own) in LOOKS and (
                len(own) == LOOKS[-1] or _side(own, ratios[key]).mark is not Mark.SKIP
            ):
                wanted.remove(key)
    untimed = Trial(Mark.SKIP, why_untimed(sampler))
    return {key: _side(own, ratios[key]) if own else untimed for key, own in pairs.items()}


def why_untimed(sampler: Sampler) -> str:
    reasons = [*(incident.message for incident in sampler.incidents), *sampler.failures.values()]
    return first_line(reasons[0]) if reasons else "no such benchmark"


def _side(pairs: list[Pair], ratio: float) -> Trial:
    found = estimate(pairs)
    distance = found.centre - math.log(ratio) / 2
    reason = f"{math.expm1(found.centre):+.1%} against the good commit, {found.pairs} pairs"
    if len(pairs) < _FEWEST_PAIRS or abs(distance) <= found.margin(_STEP_RISK):
        return Trial(Mark.SKIP, f"too close to call: {reason}")
    return Trial(Mark.BAD if distance > 0 else Mark.GOOD, reason)
