"""Going on with a run that was cut short."""

from __future__ import annotations

import dataclasses
import logging
import os
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from gpumatrix.engine.fingerprinting import TIMEOUT
from gpumatrix.engine.git import Checkout, describe
from gpumatrix.engine.request import Request
from gpumatrix.engine.sinks import Tests
from gpumatrix.engine.targets import Targets
from gpumatrix.engine.tree_watch import TreeWatch, without_own_writes
from gpumatrix.errors import UsageError
from gpumatrix.model import Fingerprint, Incident, IncidentKind, Run, RunKind, Target, Verdict
from gpumatrix.model.fingerprint import disproof
from gpumatrix.node.agent.trees import IGNORE_FILE

if TYPE_CHECKING:
    from gpumatrix.store import Store

_log = logging.getLogger(__name__)

# A driver on another host is taken for dead after so long without a heartbeat. If it was only
# slow, the store refuses its next write.
_SILENCE_SECONDS = 30
# What a resumed run takes from its first part. It must be the same run, so ``_FIXED`` may not
# differ; the others may be given anew.
_FIXED = (
    "paths",
    "pytest_args",
    "matrix",
    "profile",
    "suites",
    "variants",
    "hardware",
    "shard",
    "autotune",
)
_KEPT = (
    "check_budget",
    "record_inputs",
    "address",
    "simulate",
    "workers_per_device",
    "timeout",
    "collect_timeout",
    "retries",
)
_OUTDATED = (
    IncidentKind.MISSING_HARDWARE,
    IncidentKind.NOTHING_EXECUTED,
    IncidentKind.SETUP_FAILED,
    IncidentKind.CANNOT_START,
    IncidentKind.STOPPED,
    IncidentKind.NOT_JUDGED,
)


def remember(request: Request, checkout: Checkout) -> dict[str, Any]:
    """What a run stores so that it can be resumed."""
    values = {name: _plain(getattr(request, name)) for name in (*_FIXED, *_KEPT)}
    return {**values, "changes": checkout.changes, "driver": _driver()}


def find_run(request: Request) -> tuple[int, Request]:
    """The id of the latest run, and the request that goes on with it."""
    from gpumatrix.store import Store

    with Store.open(request.store_location, create=False) as store:
        runs = store.runs(kind=RunKind.RUN, profile=request.profile, limit=1)
        if not runs:
            raise UsageError(f"--resume: {store.location} holds no run to resume")
    run, blank, checkout = runs[0], Request(root=request.root), describe(request.root)
    if "jobs" in run.request:
        hint = "run or resume the jobs that are missing, and merge again"
        raise UsageError(f"--resume: run {run.id} was merged from separate jobs", hint)
    _check_abandoned(run)
    if (run.commit, run.request["changes"]) != (checkout.commit, checkout.changes):
        hint = "one run judges one tree: restore that tree, or start a new run"
        raise UsageError(f"--resume: the project has changed since run {run.id} began", hint)
    if request.branch and request.branch != run.branch:
        raise UsageError(f"--resume: run {run.id} had branch {run.branch}, not {request.branch}")
    kept: dict[str, Any] = {}
    for name in (*_FIXED, *_KEPT):
        given, stored = (
            _plain(getattr(request, name)),
            run.request.get(name, _plain(getattr(blank, name))),
        )
        if given == _plain(getattr(blank, name)):
            kept[name] = Path(stored) if name == "matrix" and stored else stored
        elif name in _FIXED and given != stored:
            raise UsageError(f"--resume: run {run.id} had {name} {stored}, not {given}")
    if request.address or request.simulate:
        kept |= {"address": request.address, "simulate": request.simulate}
    return run.id, dataclasses.replace(request, **kept)


def settled(store: Store, run_id: int) -> dict[Target, set[str]]:
    """The tests that have a result which needs no further attempt."""
    done: dict[Target, set[str]] = defaultdict(set)
    for result in store.results(run_id, with_attempts=False):
        if result.is_settled:
            done[result.target].add(result.test)
    return dict(done)


def adapt_targets(
    store: Store,
    run_id: int,
    targets: Targets,
    done: dict[Target, set[str]],
    present: Collection[str],
) -> None:
    """Hardware that has gone is missing if the run's plan has work left for it, and only then."""
    plan = store.plan(run_id)
    left = [t for t, tests in plan.items() if tests is None or len(done.get(t, ())) < tests]
    needed = {target.hardware for target in left}
    finished = {target.hardware for target in plan} - needed - set(present)
    targets.chosen = [target for target in targets.chosen if target.hardware not in finished]
    missing = IncidentKind.MISSING_HARDWARE
    targets.incidents = [
        i for i in targets.incidents if not (i.kind is missing and i.hardware in finished)
    ]
    for name in sorted(needed - {*present, *targets.hardware}):
        message = f"no {name} is in the pool, and the run has tests left for it"
        targets.incidents.append(Incident(missing, message, Verdict.INCOMPLETE, name))


def proven(
    store: Store,
    run: Run,
    watch: TreeWatch,
    targets: Targets,
    done: dict[Target, set[str]],
    collect: Callable[[list[Target]], Tests],
) -> dict[Target, set[str]]:
    """Those of ``done`` that need not run again. Raises ``UsageError`` if any is no longer true.

    Targets whose hardware has gone are checked for their tree alone.
    """
    from gpumatrix.store.fingerprints import fingerprints_of

    def require(then: Fingerprint, now: Sequence[Fingerprint], what: str) -> None:
        tree = without_own_writes(watch.snapshot, run, then, watch.outputs)
        present = [dataclasses.replace(one, tree=tree.tree, ignored=tree.ignored) for one in now]
        if why := disproof([then], present, allowed=[TIMEOUT]):
            hint = (
                "restore that, or start a new run. What no result depends on can be named in "
                f"{IGNORE_FILE} and in GPUMATRIX_IGNORE_VARIABLES"
            )
            raise UsageError(f"--resume: {what} has changed since run {run.id} began: {why}", hint)

    _check_abandoned(run)
    for incident in store.incidents(run.id):
        if incident.kind is IncidentKind.TREE_CHANGED:
            raise UsageError(f"--resume: in run {run.id}, {incident.message}")
    stored = fingerprints_of(store, run.id)
    if done and not stored:
        message = f"--resume: run {run.id} has no fingerprint to prove that its results still hold"
        raise UsageError(message, "start a new run")
    for fingerprints in stored.values():
        for then in fingerprints:
            require(then, [then], "the project")
    begun = [target for target in targets.chosen if target in done and target in stored]
    present = collect(begun).fingerprints if begun else {}
    for target in present.keys() & begun:
        for then in stored[target]:
            require(then, present[target], str(target))
    for target in done.keys() - present.keys():
        _log.info("%s cannot be compared; if it can run, all of it runs again", target)
    return {target: done[target] for target in present.keys() & begun}


def take_over(store: Store, seen: Run, targets: Targets, simulated: bool) -> Run:
    """Mark a stored run as running again under this driver, and forget why it was incomplete."""
    if targets.chosen and seen.simulated != simulated:
        raise UsageError(f"--resume: run {seen.id} cannot mix simulated and real hardware")
    now = time.time()
    # A gate that goes on with its head has been busy with the base meanwhile.
    pauses = [*seen.pauses, (seen.ended, now)] if seen.kind is RunKind.RUN else []
    run = dataclasses.replace(
        seen,
        heartbeat=now,
        finished=None,
        verdict=None,
        interrupted=False,
        hardware=tuple(dict.fromkeys([*seen.hardware, *targets.hardware])),
        request={**seen.request, "driver": _driver(), "pauses": pauses, "activities": []},
    )
    if not store.take_over(seen, run):
        raise UsageError(f"--resume: run {run.id} is still running, under another driver")
    store.clear_incidents(run.id, _OUTDATED)
    return run


def _check_abandoned(run: Run) -> None:
    if run.finished is not None:
        return
    host, pid, created, *namespace = run.request["driver"]
    if host == socket.gethostname() and namespace in ([], [_pid_namespace()]):
        if _is_alive(pid, created):
            raise UsageError(f"--resume: run {run.id} is still running")
    elif (silence := time.time() - run.heartbeat) < _SILENCE_SECONDS:
        hint = f"if it was killed, it can be resumed in {_SILENCE_SECONDS - silence:.0f} s"
        raise UsageError(f"--resume: run {run.id} is still running on {host}", hint)


def _plain(value: object) -> object:
    if isinstance(value, Path):
        return str(value)
    return list(value) if isinstance(value, tuple) else value


def _driver() -> list[object]:
    return [socket.gethostname(), os.getpid(), psutil.Process().create_time(), _pid_namespace()]


def _pid_namespace() -> int:
    """Containers may share a host name, and yet not see each other's processes."""
    return os.stat("/proc/self/ns/pid").st_ino


def _is_alive(pid: int, created: float) -> bool:
    try:
        process = psutil.Process(pid)
        same = abs(process.create_time() - created) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
    return same and pid != os.getpid()
