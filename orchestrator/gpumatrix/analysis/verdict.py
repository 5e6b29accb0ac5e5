"""The verdict of a whole run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from gpumatrix.model import Incident, Outcome, Target, Verdict

Counts = Mapping[Target, Mapping[Outcome, int]]


def idle_hardware(hardware: Iterable[str], counts: Counts) -> list[str]:
    """The hardware on which no test was executed."""
    busy = {
        target.hardware
        for target, outcomes in counts.items()
        if any(n and o not in (Outcome.SKIPPED, Outcome.NOT_RUN) for o, n in outcomes.items())
    }
    return [name for name in hardware if name not in busy]


def decide(counts: Counts, failing: int, incidents: Iterable[Incident]) -> Verdict:
    effects = {incident.effect for incident in incidents}
    if failing or Verdict.FAIL in effects:
        return Verdict.FAIL
    missed = any(outcomes.get(Outcome.NOT_RUN) for outcomes in counts.values())
    return Verdict.INCOMPLETE if missed or Verdict.INCOMPLETE in effects else Verdict.PASS
