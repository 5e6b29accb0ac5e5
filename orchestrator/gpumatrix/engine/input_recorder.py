"""The driver's side of ``--record-inputs``."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Iterable

from gpumatrix.engine.recorders import JobContext, Recorder
from gpumatrix.engine.request import Request
from gpumatrix.engine.snapshot import Snapshot
from gpumatrix.matrix import Matrix, Profile, Suite
from gpumatrix.model import Device, Incident, IncidentKind, Target
from gpumatrix.model import messages as m
from gpumatrix.model.checks import CHECK_NAMES
from gpumatrix.model.controller import NeedsAllTests
from gpumatrix.model.inputs import Observed, Recording, RecordInputs

_log = logging.getLogger(__name__)

#: So many characters of git's id for a file's content are kept. Git finds it by them.
ID_LENGTH = 20


def with_reuse_settings(request: Request, matrix: Matrix) -> Request:
    """Where the request does not say whether to record or to reuse, its profile does."""
    profile = matrix.profiles.get(request.profile or "") or Profile("")
    records, reuses = request.record_inputs, request.reuse
    return dataclasses.replace(
        request,
        record_inputs=profile.record_inputs if records is None else records,
        reuse=profile.reuse if reuses is None else reuses,
    )


def why_unobserved(suite: Suite, variant: str) -> str | None:
    """Why none of a suite's results can be reused, if none can."""
    if suite.kind == "benchmark":
        return "benchmarks are always timed"
    if variant in CHECK_NAMES:
        return "built-in variants always run"
    if suite.launcher or suite.command:
        return "the processes of a launcher or a command are not observed"
    return None


def files_of(snapshot: Snapshot) -> dict[str, str]:
    """As a ``Recording`` holds them."""
    return {path: file.content[:ID_LENGTH] for path, file in snapshot.files.items() if file.content}


class InputRecorder(Recorder):
    """Gathers what the workers observe, and stores a recording for each target at the end."""

    def __init__(self, context: JobContext, snapshot: Callable[[], Snapshot]) -> None:
        self._context, self._snapshot = context, snapshot
        self._recordings: dict[Target, Recording] = {}
        self._of_worker: dict[int, Recording] = {}
        self._indivisible: set[Target] = set()

    def instructions(self, launch: m.Launch, device: Device) -> Iterable[object]:
        context, target = self._context, launch.target
        if not context.records_inputs or why_unobserved(
            context.suites[target.suite], target.variant
        ):
            return ()
        if target not in self._recordings:
            self._recordings[target] = Recording(f"{launch.run_uid} {target}")
        return [RecordInputs(self._recordings[target].name)]

    def take(self, launch: m.Launch, device: Device, record: object) -> None:
        if isinstance(record, Observed):
            recording = self._of_worker[record.worker] = self._recordings[launch.target]
            recording.observe(record)
        elif isinstance(record, NeedsAllTests) and launch.target in self._recordings:
            self._indivisible.add(launch.target)
            message = f"inputs were not recorded, so no gate will reuse them: {record.reason}"
            self._context.tell(Incident.on(launch.target, IncidentKind.NOTE, message))

    def amend(self, event: m.Event) -> m.Event:
        if isinstance(event, m.Collected) and (recording := self._of_worker.get(event.worker)):
            recording.collected = {test.id: test.group for test in event.tests}
            recording.rootdir = event.rootdir
        return event

    def close(self) -> None:
        store, run_id = self._context.store, self._context.run_id
        if not (self._recordings and store and run_id is not None):
            return
        from gpumatrix.store.inputs import add_recording

        snapshot = self._snapshot()
        files = files_of(snapshot)
        ignored = {path for path, file in snapshot.files.items() if file.ignored}
        for target, recording in self._recordings.items():
            if recording.collected and snapshot.whole and target not in self._indivisible:
                recording.files, recording.ignored = files, ignored
                add_recording(store, run_id, target, recording)
                counts = len(recording.tests), len(recording.inputs)
                _log.info("%s is recorded: %d tests with %d inputs", target, *counts)
