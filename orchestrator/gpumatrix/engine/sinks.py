"""Where an execution's results go: into the store, or into memory."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from gpumatrix.engine.tree_watch import TreeWatch
from gpumatrix.model import (
    Device,
    Fingerprint,
    Incident,
    IncidentKind,
    Result,
    ResultKey,
    Run,
    Target,
)
from gpumatrix.model.gpu_seconds import GpuSeconds
from gpumatrix.model.messages import Planned
from gpumatrix.model.runs import Activity

if TYPE_CHECKING:
    from gpumatrix.store import Store

_HEARTBEAT_SECONDS = 1.0


class Sink(Protocol):
    """Takes a job's results as they come. A later result replaces one with the same key."""

    def record(self, results: Sequence[Result], incidents: Sequence[Incident]) -> None:
        """Called several times a second, also with nothing new."""

    def planned(self, target: Target, count: int) -> None: ...

    def used(self, devices: Iterable[Device]) -> None: ...

    def fingerprinted(self, target: Target, fingerprint: Fingerprint) -> None: ...


class SoFar(NamedTuple):
    """How a job stands that has not ended."""

    activities: Sequence[Activity]
    time_spent: Mapping[str, float]
    gpu_seconds: GpuSeconds


class StoreSink:
    """Each heartbeat also stores what ``so_far`` gives, which thus outlasts a killed driver."""

    def __init__(self, store: Store, run: Run, watch: TreeWatch) -> None:
        self._store, self._watch = store, watch
        self._edits: Incident | None = None
        self.run = run
        self.so_far: Callable[[], SoFar] | None = None
        self._devices = {device.id for device in store.devices(run.id)}

    def record(self, results: Sequence[Result], incidents: Sequence[Incident]) -> None:
        self.note_edits()
        if results:
            self._store.record(self.run.id, results)
        if incidents:
            self._store.add_incidents(self.run.id, incidents)
        if time.time() > self.run.heartbeat + _HEARTBEAT_SECONDS:
            self.update(heartbeat=time.time())

    def planned(self, target: Target, count: int) -> None:
        self._store.set_planned(self.run.id, target.suite, target.hardware, count, target.variant)

    def used(self, devices: Iterable[Device]) -> None:
        if new := [device for device in devices if device.id not in self._devices]:
            self._devices |= {device.id for device in new}
            self._store.add_devices(self.run.id, new)

    def fingerprinted(self, target: Target, fingerprint: Fingerprint) -> None:
        from gpumatrix.store.fingerprints import add_fingerprint

        if not self._edits:
            add_fingerprint(self._store, self.run.id, target, fingerprint)

    def note_edits(self, look: bool = False) -> None:
        """A run whose files were edited is no history and no proof, and cannot pass."""
        from gpumatrix.store.fingerprints import drop_fingerprints

        if look:
            self._watch.look()
        if (edits := self._watch.incident()) and edits != self._edits:
            self._edits = edits
            drop_fingerprints(self._store, self.run.id)
            self._store.clear_incidents(self.run.id, [IncidentKind.TREE_CHANGED])
            self._store.add_incidents(self.run.id, [edits])
            self.update(dirty=True)

    def update(self, **changes: object) -> None:
        run = dataclasses.replace(self.run, **changes)  # type: ignore[arg-type]
        self.run = dataclasses.replace(run, request=self._watch.remember(run.request))
        self._store.update_run(_with(self.run, self.so_far()) if self.so_far else self.run)

    def job_ended(self, activities: Sequence[Activity]) -> None:
        """``activities`` were cut short. The job's times are for the caller to add."""
        self.so_far = None
        self.run = _doing(self.run, activities)


def _doing(run: Run, activities: Sequence[Activity]) -> Run:
    return dataclasses.replace(run, request={**run.request, "activities": [*map(list, activities)]})


def _with(run: Run, job: SoFar) -> Run:
    return dataclasses.replace(
        _doing(run, job.activities),
        time_spent={use: s + run.time_spent.get(use, 0) for use, s in job.time_spent.items()},
        gpu_seconds=(run.gpu_seconds or GpuSeconds()) + job.gpu_seconds,
    )


class Probe(NamedTuple):
    results: list[Result]
    incidents: list[Incident]


class Tests(dict[Target, list[Planned]]):
    """Collected tests by target. A target that could not be collected is absent."""

    results: Sequence[Result] = ()  # files that failed or skipped as a whole
    incidents: Sequence[Incident] = ()
    fingerprints: Mapping[Target, Sequence[Fingerprint]] = {}  # in a session with a store


class MemorySink:
    """With ``repeats``, a test may have several results, and they keep their order."""

    def __init__(self, repeats: bool = False) -> None:
        self._repeats = repeats
        self._results: dict[ResultKey | int, Result] = {}
        self._incidents: list[Incident] = []
        self.fingerprints: dict[Target, list[Fingerprint]] = {}

    @property
    def probe(self) -> Probe:
        return Probe(list(self._results.values()), self._incidents)

    def record(self, results: Sequence[Result], incidents: Sequence[Incident]) -> None:
        for result in results:
            self._results[len(self._results) if self._repeats else result.key] = result
        self._incidents += incidents

    def planned(self, target: Target, count: int) -> None:
        """Only the store shows progress."""

    def used(self, devices: Iterable[Device]) -> None:
        """The session knows its devices."""

    def fingerprinted(self, target: Target, fingerprint: Fingerprint) -> None:
        self.fingerprints.setdefault(target, []).append(fingerprint)
