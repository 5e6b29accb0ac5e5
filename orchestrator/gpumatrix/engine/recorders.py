"""The driver's side of what workers record beside outcomes, such as the kernels they compile."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpumatrix.engine.progress import Progress
from gpumatrix.engine.request import Job, Request
from gpumatrix.matrix import Suite
from gpumatrix.model import Device, Incident, IncidentKind, RunKind
from gpumatrix.model.kernels import Unsupported
from gpumatrix.model.messages import Event, Launch, Start

if TYPE_CHECKING:
    from gpumatrix.store import Store


@dataclass(frozen=True, kw_only=True)
class JobContext:
    """What a recorder may know of its job."""

    request: Request
    job: Job
    suites: Mapping[str, Suite]
    store: Store | None
    run_id: int | None  # None for a job that is not stored
    simulated: bool
    tell: Callable[[Incident], None]
    show: Callable[[str], None] = Progress().printed  # what tests print, in a live run

    @property
    def records_inputs(self) -> bool:
        wanted = self.request.record_inputs and self.job.kind is RunKind.RUN
        return bool(wanted) and self.run_id is not None


class Recorder:
    """Serves one job. Its counterpart in a worker is ``gpumatrix.plugin.records.Records``."""

    def instructions(self, launch: Launch, device: Device) -> Iterable[object]:
        """For a worker that is about to start."""
        return ()

    def begin(self, start: Start) -> None:
        """That worker is being started."""

    def take(self, launch: Launch, device: Device, record: object) -> None:
        """Every recorder is shown every record, before the outcome of the test that made it."""

    def amend(self, event: Event) -> Event:
        """The event as the scheduler is to see it, with what earlier records add to it."""
        return event

    def close(self) -> None:
        """The job has ended, perhaps early."""


class UnsupportedNotes(Recorder):
    """Says once what the workers had to do without."""

    def __init__(self, context: JobContext) -> None:
        self._tell = context.tell
        self._by_version: dict[str, dict[Unsupported, None]] = {}

    def take(self, launch: Launch, device: Device, record: object) -> None:
        if isinstance(record, Unsupported):
            self._by_version.setdefault(record.version, {})[record] = None

    def close(self) -> None:
        for version, records in self._by_version.items():
            lacks = "".join(f"\n{one.purpose} ({one.missing})" for one in records)
            message = (
                f"Triton {version} differs from those that gpumatrix knows, "
                f"so tests ran normally, without:{lacks}"
            )
            self._tell(Incident(IncidentKind.NOTE, message))
