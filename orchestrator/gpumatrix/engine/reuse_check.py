"""A run that records has run every test, so it can tell whether reuse would have missed one."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from gpumatrix.engine.autotuning import policy_of
from gpumatrix.engine.input_recorder import files_of
from gpumatrix.engine.recorded import RecordedRuns, outside_of
from gpumatrix.engine.request import Request
from gpumatrix.engine.snapshot import Snapshot
from gpumatrix.matrix import Suite
from gpumatrix.model import Incident, IncidentKind, Outcome, Run
from gpumatrix.model.autotune import Autotune
from gpumatrix.text import count

if TYPE_CHECKING:
    from gpumatrix.store import Store

_log = logging.getLogger(__name__)

_MOST_NAMED = 20


def check_reuse(
    store: Store, run: Run, request: Request, suites: Mapping[str, Suite], snapshot: Snapshot
) -> Iterator[Incident]:
    """An incident for each target with a miss, and a note on what was checked."""
    from gpumatrix.store.fingerprints import fingerprints_of
    from gpumatrix.store.inputs import retuned_since

    runs = RecordedRuns(store, snapshot.root, files_of(snapshot))
    fingerprints = fingerprints_of(store, run.id)
    devices = store.devices(run.id)
    cards = {device.name or device.hardware for device in devices}
    checked = missed = 0
    for target, recording in runs.recordings(run.id).items():
        suite, present = suites[target.suite], fingerprints.get(target, ())
        policy = policy_of(request, suite)
        earlier_runs = runs.of(target, devices, before=run.id)
        usable = (one for one in earlier_runs if not one.obstacle(present, policy))
        if not (earlier := next(usable, None)):
            continue
        pinned = policy is Autotune.RECORDED
        selection = earlier.select(
            outside_of(recording),
            builds=bool(suite.setup),
            outputs=run.request.get("outputs", ()),
            retuned=retuned_since(store, earlier.run.id, cards) if pinned else (),
        )
        if selection.everything:
            _log.info("%s: nothing would have been reused: %s", target, selection.everything)
            continue
        standing = earlier.results.keys() - earlier.reasons(selection, before=run.id).keys()
        misses = []
        for now in store.results(run.id, **target._asdict(), with_attempts=False):
            # A test that passes on a retry is flaky, which no input tells.
            if now.test in standing and now.is_settled and now.outcome is not Outcome.FLAKY:
                checked += 1
                if (then := earlier.results[now.test].outcome) is not now.outcome:
                    misses.append(f"{now.test}: {then} then, {now.outcome} now")
        if misses:
            missed += len(misses)
            headline = (
                f"reuse would have missed {count(len(misses), 'changed outcome')} in {target}: "
                f"no input that run {earlier.run.id} recorded has changed for"
            )
            message = "\n".join([headline, *misses[:_MOST_NAMED]])
            yield Incident.on(target, IncidentKind.REUSE_MISS, message, log="\n".join(misses))
    if checked and not missed:
        message = (
            f"reuse was checked on {count(checked, 'result')} that it would have kept: no miss"
        )
        yield Incident(IncidentKind.NOTE, message)
