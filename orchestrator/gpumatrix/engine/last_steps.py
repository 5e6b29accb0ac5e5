"""What a resumed run does about the teardowns and hooks that its first part never reached."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from gpumatrix.model import Incident, IncidentKind, Run, RunKind, Target, Verdict
from gpumatrix.model.controller import LastStep

if TYPE_CHECKING:
    from gpumatrix.store import Store

_KEY = "last_steps"
_GAPS = (IncidentKind.NOT_JUDGED, IncidentKind.STOPPED)


def of(run: Run) -> dict[Target, LastStep]:
    return {Target(*target): LastStep(*step) for target, step in run.request.get(_KEY, ())}


def with_step(run: Run, target: Target, step: LastStep) -> dict[str, Any]:
    """The run's ``request``. It is stored before any result, and so outlasts a kill."""
    steps = {**of(run), target: step}
    return {**run.request, _KEY: [[list(key), list(value)] for key, value in steps.items()]}


def to_run_again(store: Store, run: Run, present: Collection[str]) -> set[Target]:
    """Those that end in a check, which has to see all their tests in one job.

    Hardware that has gone keeps its results if that check was made in full. So does a target that
    has failed a run already, since a second try must not make that failure vanish.
    """
    incidents = store.incidents(run.id)
    failing = store.results(run.id, fails_run=True, with_attempts=False)
    failed = {r.target for r in failing if r.is_settled and run.kind is RunKind.RUN}
    gaps = {i.target for i in incidents if i.kind in _GAPS and i.effect is Verdict.INCOMPLETE}
    cut = run.finished is None or run.interrupted or None in gaps
    return {
        target
        for target, step in of(run).items()
        if step.is_check and (cut or target in gaps or target.hardware in present)
    } - failed


def notes(run: Run, begun: Collection[Target], again: Collection[Target]) -> Iterator[Incident]:
    """``begun`` are the targets that have results."""
    for target, step in of(run).items():
        if target in begun and target in again:
            message = f"all tests start again, since {step.name} has to see them in one job"
            yield Incident.on(target, IncidentKind.NOTE, message)
        elif target in begun and (run.finished is None or run.interrupted):
            message = f"{step.name} may not have seen the tests from before the run was resumed"
            yield Incident.on(target, IncidentKind.NOT_JUDGED, message)
