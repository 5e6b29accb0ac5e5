"""Going on with a run that was cut short."""

from __future__ import annotations

import dataclasses
import os
import socket
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from gpumatrix.engine.git import Checkout, describe
from gpumatrix.engine.request import Request
from gpumatrix.errors import UsageError
from gpumatrix.model import IncidentKind, Run, RunKind, Target

if TYPE_CHECKING:
    from gpumatrix.store import Store

# What a resumed run takes from its first part. It must be the same run, so the first six may not
# differ; the others may be given anew.
_FIXED = ("paths", "pytest_args", "matrix", "profile", "suites", "hardware")
_KEPT = ("address", "simulate", "workers_per_device", "timeout", "collect_timeout", "retries")
_OUTDATED = (
    IncidentKind.MISSING_HARDWARE,
    IncidentKind.NOTHING_EXECUTED,
    IncidentKind.SETUP_FAILED,
    IncidentKind.CANNOT_START,
    IncidentKind.STOPPED,
)


def remember(request: Request, checkout: Checkout) -> dict[str, Any]:
    """What a run stores so that it can be resumed."""
    values = {name: _plain(getattr(request, name)) for name in (*_FIXED, *_KEPT)}
    tree = {"changes": checkout.changes, "untracked_code": checkout.untracked_code}
    return {**values, **tree, "driver": _driver()}


def find_run(request: Request) -> tuple[int, Request]:
    """The id of the latest run, and the request that goes on with it."""
    from gpumatrix.store import Store

    with Store.open(request.store_location, create=False) as store:
        runs = store.runs(kind=RunKind.RUN, profile=request.profile, limit=1)
        if not runs:
            raise UsageError(f"--resume: {store.location} holds no run to resume")
    run, blank, checkout = runs[0], Request(root=request.root), describe(request.root)
    if run.finished is None and _is_alive(*run.request["driver"]):
        raise UsageError(f"--resume: run {run.id} is still running")
    if (run.commit, run.request["changes"]) != (checkout.commit, checkout.changes):
        hint = "one run judges one tree: restore that tree, or start a new run"
        raise UsageError(f"--resume: the project has changed since run {run.id} began", hint)
    if request.branch and request.branch != run.branch:
        raise UsageError(f"--resume: run {run.id} had branch {run.branch}, not {request.branch}")
    kept: dict[str, Any] = {}
    for name in (*_FIXED, *_KEPT):
        given, stored = _plain(getattr(request, name)), run.request[name]
        if given == _plain(getattr(blank, name)):
            kept[name] = Path(stored) if name == "matrix" and stored else stored
        elif name in _FIXED and given != stored:
            raise UsageError(f"--resume: run {run.id} had {name} {stored}, not {given}")
    if request.address or request.simulate:
        kept |= {"address": request.address, "simulate": request.simulate}
    return run.id, dataclasses.replace(request, **kept)


def take_over(store: Store, run_id: int, hardware: Sequence[str], simulated: bool) -> Run:
    """Mark a stored run as running again, under this driver."""
    run = store.run(run_id)
    if run.simulated != simulated:
        raise UsageError(f"--resume: run {run.id} cannot mix simulated and real hardware")
    run = dataclasses.replace(
        run,
        heartbeat=time.time(),
        finished=None,
        verdict=None,
        interrupted=False,
        hardware=tuple(dict.fromkeys([*run.hardware, *hardware])),
        request={**run.request, "driver": _driver()},
    )
    store.update_run(run)
    return run


def reopen(store: Store, run: Run) -> dict[Target, set[str]]:
    """Forget why the run was incomplete, and return the tests that need not run again."""
    store.clear_incidents(run.id, _OUTDATED)
    done: dict[Target, set[str]] = defaultdict(set)
    for result in store.results(run.id, with_attempts=False):
        if result.is_settled:
            done[result.target].add(result.test)
    return done


def _plain(value: object) -> object:
    if isinstance(value, Path):
        return str(value)
    return list(value) if isinstance(value, tuple) else value


def _driver() -> list[object]:
    return [socket.gethostname(), os.getpid(), psutil.Process().create_time()]


def _is_alive(host: str, pid: int, created: float) -> bool:
    try:
        process = psutil.Process(pid)
        same = abs(process.create_time() - created) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
    return same and host == socket.gethostname() and pid != os.getpid()
