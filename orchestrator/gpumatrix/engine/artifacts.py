"""Stores the files that tests and suites have left, within the run's limit."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from gpumatrix.engine.recorders import JobContext, Recorder
from gpumatrix.model import BAD_OUTCOMES, Device, Incident, IncidentKind, Target
from gpumatrix.model import messages as m
from gpumatrix.model.files import Artifact, File, Left, SuiteArtifact
from gpumatrix.text import count, printable, size

if TYPE_CHECKING:
    from gpumatrix.store import Store


class ArtifactKeeper(Recorder):
    """Gives each artifact to its attempt or its suite. A job that is not stored keeps none.

    Tests that pass may fill only half of the run's limit, so that a late failure finds room.
    """

    def __init__(self, context: JobContext) -> None:
        self._store, self._run_id, self._tell = context.store, context.run_id, context.tell
        self._limit = context.request.artifact_bytes
        self._waiting: dict[int, list[File]] = defaultdict(list)
        self._places: dict[int, tuple[Target, str]] = {}
        self._sizes: dict[str, int] | None = None  # of the run's contents, by digest
        self._used = 0
        self._left_out: list[Artifact] = []

    def take(self, launch: m.Launch, device: Device, record: object) -> None:
        if not isinstance(record, Left):
            return
        if record.of_suite:
            self._keep_for_suite(launch.target, device.node, record.files)
        else:
            self._waiting[record.worker] += record.files
            self._places[record.worker] = (launch.target, device.node)

    def amend(self, event: m.Event) -> m.Event:
        if not (self._waiting and isinstance(event, m.Finished | m.Exited | m.Ready)):
            return event
        if not (files := self._waiting.pop(event.worker, None)):
            return event
        place = self._places.pop(event.worker)
        if isinstance(event, m.Finished):
            limit = self._limit if event.outcome in BAD_OUTCOMES else self._limit // 2
            return event._replace(artifacts=self._keep(files, limit))
        in_test = isinstance(event, m.Exited) and event.stage is m.Stage.TEST
        if isinstance(event, m.Exited) and in_test and event.end is not m.End.STOPPED:
            return event._replace(artifacts=self._keep(files, self._limit))
        self._keep_for_suite(*place, files)
        return event

    def close(self) -> None:
        if left := self._left_out:
            total = f"{count(len(left), 'artifact')} of {size(sum(one.size for one in left))}"
            message = f"left out: {total}, such as {left[0].name} ({left[0].left_out})"
            self._tell(Incident(IncidentKind.NOTE, message))

    def _keep_for_suite(self, target: Target, node: str, files: Iterable[File]) -> None:
        from gpumatrix.store import artifacts

        if self._store and self._run_id:
            kept = [SuiteArtifact(target, node, one) for one in self._keep(files, self._limit)]
            artifacts.add_of_suites(self._store, self._run_id, kept)

    def _keep(self, files: Iterable[File], limit: int) -> tuple[Artifact, ...]:
        if not (self._store and self._run_id):
            return ()
        kept = tuple(self._one(self._store, self._run_id, file, limit) for file in files)
        self._left_out += [one for one in kept if one.digest is None]
        return kept

    def _one(self, store: Store, run_id: int, file: File, limit: int) -> Artifact:
        from gpumatrix.store import artifacts

        name = printable(file.name)
        if file.data is None:
            return Artifact(name, file.size, None, file.left_out)
        if self._sizes is None:  # a resumed run has some
            self._sizes = artifacts.sizes(store, run_id)
            self._used = sum(self._sizes.values())
        if (digest := hashlib.sha256(file.data).hexdigest()) not in self._sizes:
            if self._used + file.size > limit:
                whose = "the run" if limit == self._limit else "tests that pass"
                reason = f"over the limit of {size(limit)} for {whose}; see --max-artifacts"
                return Artifact(name, file.size, None, reason)
            artifacts.add_content(store, run_id, file.data)
            self._sizes[digest] = file.size
            self._used += file.size
        return Artifact(name, file.size, digest)
