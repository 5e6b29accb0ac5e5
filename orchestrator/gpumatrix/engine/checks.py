"""The driver's side of the built-in variants: no test passes that its check cannot vouch for."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from gpumatrix.engine.recorders import JobContext, Recorder
from gpumatrix.model import BAD_OUTCOMES, Device, Incident, IncidentKind, Outcome, Target, Verdict
from gpumatrix.model import messages as m
from gpumatrix.model.checks import CHECKED_PROPERTY, Check, Checked, FoundOutsideTests
from gpumatrix.model.fingerprint import listed
from gpumatrix.model.results import Phase

_NO_KERNEL = "no test ran a kernel on an NVIDIA GPU"
_NOTHING = {
    Check.POISON: "no test made a tensor with torch.empty or another of torch's factories",
    Check.MEMCHECK: _NO_KERNEL,
    Check.RACECHECK: _NO_KERNEL,
    Check.CONFIGS: "no test launched a Triton kernel whose autotuner had a choice",
}


@dataclass
class _Lane:
    """One variant on one kind of hardware, with all its suites."""

    check: Check
    has_run: bool = False
    has_checked: bool = False
    covered: set[str] = field(default_factory=set)
    uncovered: set[str] = field(default_factory=set)


class CheckRecorder(Recorder):
    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._launches: dict[int, m.Launch] = {}
        self._reports: dict[int, list[Checked]] = defaultdict(list)  # one from each rank
        self._lanes: dict[Target, _Lane] = {}

    def begin(self, start: m.Start) -> None:
        if start.launch.check:
            self._launches[start.worker] = start.launch

    def take(self, launch: m.Launch, device: Device, record: object) -> None:
        if isinstance(record, Checked):
            self._reports[record.worker].append(record)
        elif isinstance(record, FoundOutsideTests):
            message = f"{launch.check} found a bug while tests were imported: {record.message}"
            kind = IncidentKind.SESSION_FAILED
            self._context.tell(
                Incident.on(launch.target, kind, message, Verdict.FAIL, log=record.log)
            )

    def amend(self, event: m.Event) -> m.Event:
        if not isinstance(event, m.Finished) or event.worker not in self._launches:
            return event
        launch, reports = self._launches[event.worker], self._reports.pop(event.worker, [])
        assert launch.check is not None
        event = event._replace(measurements=())  # a time under a check means nothing
        lane = self._lanes.setdefault(launch.target._replace(suite=""), _Lane(launch.check))
        if subject := next((report.subject for report in reports if report.subject), None):
            lane.has_checked = True
            event = event._replace(properties={**event.properties, CHECKED_PROPERTY: subject})
        for report in reports:
            lane.covered |= report.covered
            lane.uncovered |= report.uncovered
        silent = "a command's processes are out of its reach" if launch.command else "it was off"
        doubt = next((r for r in reports if r.problem), None) if reports else Checked(0, "", silent)
        if doubt is None or event.outcome in BAD_OUTCOMES:
            lane.has_run |= event.outcome is not Outcome.SKIPPED
            return event
        message = f"{launch.check} cannot check {launch.target}: {doubt.problem}"
        kind = IncidentKind.CANNOT_START
        self._context.tell(
            Incident.on(launch.target, kind, message, Verdict.INCOMPLETE, log=doubt.log)
        )
        message = f"not checked by {launch.check}: {doubt.problem}"
        return event._replace(outcome=Outcome.NOT_RUN, message=message, phase=Phase.CALL)

    def close(self) -> None:
        if self._context.job.only is not None:  # it asks about single tests
            return
        for place, lane in self._lanes.items():
            if missed := sorted(lane.uncovered - lane.covered):
                self._tell(
                    place,
                    f"configs did not reach every config of {listed(missed)} on {place.hardware}: "
                    "a test must launch the kernel each time it runs, and Triton's own autotuner "
                    "must make the choice",
                )
            elif lane.has_run and not (lane.has_checked or self._has_checked_before(place)):
                nothing = _NOTHING[lane.check]
                self._tell(place, f"{lane.check} checked nothing on {place.hardware}: {nothing}")

    def _has_checked_before(self, place: Target) -> bool:
        """In an earlier part of a resumed run."""
        store, run_id = self._context.store, self._context.job.resume
        if store is None or run_id is None:
            return False
        results = store.results(run_id, hardware=place.hardware, variant=place.variant)
        return any(CHECKED_PROPERTY in one.properties for r in results for one in r.attempts)

    def _tell(self, place: Target, message: str) -> None:
        kind, effect = IncidentKind.NOT_JUDGED, Verdict.INCOMPLETE
        self._context.tell(Incident(kind, message, effect, place.hardware, variant=place.variant))
