"""The verdict of a whole run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from gpumatrix.model import Incident, Outcome, Target, Verdict

#: How many results each target is to have; None for one that was never collected.
Plan = Mapping[Target, int | None]
Counts = Mapping[Target, Mapping[Outcome, int]]


def idle_hardware(hardware: Iterable[str], counts: Counts) -> list[str]:
    """The hardware on which no test was executed."""
    busy = {
        target.hardware
        for target, outcomes in counts.items()
        if any(n and o not in (Outcome.SKIPPED, Outcome.NOT_RUN) for o, n in outcomes.items())
    }
    return [name for name in hardware if name not in busy]


def unfinished(plan: Plan, counts: Counts) -> list[Target]:
    """The targets that were never collected, or have a planned test that did not run."""

    def is_finished(target: Target) -> bool:
        outcomes, planned = counts.get(target, {}), plan.get(target, 0)
        whole = planned is not None and sum(outcomes.values()) >= planned
        return whole and not outcomes.get(Outcome.NOT_RUN)

    return [target for target in {**plan, **counts} if not is_finished(target)]


def decide(
    plan: Plan, counts: Counts, failing: int, incidents: Iterable[Incident], stopped: bool = False
) -> Verdict:
    """The one way to a verdict, for a run, a resumed run and a gate.

    ``failing`` counts the results that fail a run, or the findings that block a gate. ``stopped``
    says that the work was cut short.
    """
    effects = {incident.effect for incident in incidents}
    if failing or Verdict.FAIL in effects:
        return Verdict.FAIL
    incomplete = stopped or Verdict.INCOMPLETE in effects or unfinished(plan, counts)
    return Verdict.INCOMPLETE if incomplete else Verdict.PASS
