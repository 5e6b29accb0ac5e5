"""Runs the tests nearest a change again, so that a race has more than one chance to show."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable

from gpumatrix.engine import Job, Session
from gpumatrix.engine.nearness import Likelihood
from gpumatrix.model import (
    BAD_OUTCOMES,
    Incident,
    IncidentKind,
    Outcome,
    Result,
    ResultKey,
    Verdict,
)
from gpumatrix.store.gate_queries import results_for, timed_tests
from gpumatrix.text import count
from gpumatrix.workflows.gate.base import by_target
from gpumatrix.workflows.gate.selection import affordable


def repeat_nearest(
    session: Session,
    run_id: int,
    job: Job,
    nearness: Callable[[str], Likelihood],
    times: int,
    seconds: float,
) -> list[Incident]:
    """A test that fails now is stored as flaky. Returns a note on that, and any crash at exit.

    Each time has new processes, so a test never meets what it has left behind itself.
    """
    store = session.store
    timed = set(timed_tests(store, run_id))
    passed = store.results(run_id, outcomes=[Outcome.PASSED], with_attempts=False)
    tests = [
        (nearness(r.test), r.duration, r.key) for r in passed if r.key not in timed and not r.reused
    ]
    farthest = max(Likelihood.IMPORTS_A_CHANGE, min((t[0] for t in tests), default=Likelihood(0)))
    near = [test for test in tests if test[0] <= farthest]
    chosen = affordable(near, seconds / times)
    failed: dict[ResultKey, Result] = {}
    crashes: dict[object, Incident] = {}
    deadline, done = time.monotonic() + seconds, 0
    while done < times and time.monotonic() < deadline and len(failed) < len(chosen):
        only = by_target(key for key in chosen if key not in failed)
        hardware = sorted({target.hardware for target in only})
        again = Job(only=only, hardware=hardware, retries=0, fail_fast=False)
        results, incidents = session.probe(dataclasses.replace(again, processes=job.processes))
        crashes |= {(i.target, i.message): i for i in incidents if i.effect is Verdict.FAIL}
        for result in results:
            went_wrong = result.outcome in BAD_OUTCOMES or result.outcome is Outcome.FLAKY
            if went_wrong and result.test in only[result.target]:
                failed[result.key] = result
        done += 1
    store.record(run_id, [_flaky(r, failed[r.key]) for r in results_for(store, run_id, failed)])
    message = f"{count(len(chosen), 'test')} near the change ran {count(done, 'more time')}"
    if len(chosen) < len(near) or (done < times and len(failed) < len(chosen)):
        wanted = f"{count(len(near), 'test')} and {count(times, 'time')}"
        message += f"; the budget of {seconds:g} s was too small for {wanted}"
    for known in store.incidents(run_id):
        crashes.pop((known.target, known.message), None)
    return [Incident(IncidentKind.SCOPE, message), *crashes.values()]


def _flaky(passed: Result, failed: Result) -> Result:
    attempts = failed.attempts + passed.attempts
    return dataclasses.replace(
        passed, outcome=Outcome.FLAKY, message=failed.message, attempts=attempts
    )
