"""What it means when a worker ends before it has run a test, or after its last."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from gpumatrix.messages import End, Exited, Planned, Stage
from gpumatrix.records import Attempt, Incident, IncidentKind, Outcome, Verdict
from gpumatrix.schedule.state import Kind, Lane, LaneKey, Output, Refused, Settled, Worker

# One crash may be chance, and a kill is seldom the process's own doing. A deadline is too dear
# to wait for twice.
_WEIGHT = {End.TIMEOUT: 1.0, End.KILLED: 0.2}
_DEFAULT_WEIGHT = 0.5


class Starts:
    def __init__(self, emit: Callable[[Output], None]) -> None:
        self._emit = emit
        self._doubt: dict[tuple[LaneKey, str], float] = defaultdict(float)  # by file or device
        self._last: dict[LaneKey, tuple[Worker, Exited]] = {}

    def succeeded(self, worker: Worker) -> None:
        self._doubt.pop((worker.lane.key, worker.devices[0].id), None)

    def failed(self, kind: Kind, worker: Worker, exited: Exited) -> None:
        lane, device = worker.lane, worker.devices[0]
        if exited.end is End.USAGE and not lane.planned:
            lane.planned = True
            self._emit(Refused(lane.key, exited.message))
        elif exited.stage is Stage.COLLECT and exited.subject in lane.skip_files:
            pass  # it began before that file was known
        elif exited.stage is Stage.COLLECT and exited.subject and not lane.planned:
            if self._is_certain(lane, exited.subject, exited):
                lane.skip_files |= {exited.subject}
                self._blame_file(worker, exited, exited.subject)
        elif exited.stage is Stage.SETUP:
            self._bar(worker, exited, {other.id for other in kind.nodes.get(device.node, ())})
        elif self._is_certain(lane, device.id, exited):
            self._bar(worker, exited, {device.id})

    def abandon(self, lane: Lane) -> str:
        """The lane can start on none of the devices that are left. Returns why."""
        worker, exited = self._last[lane.key]
        if exited.stage is Stage.START and exited.subject and not lane.planned:
            self._blame_file(worker, exited, exited.subject)  # a conftest
        else:
            self._report(worker, exited, "nothing more of the suite can run", Verdict.INCOMPLETE)
        return exited.message

    def _is_certain(self, lane: Lane, subject: str, exited: Exited) -> bool:
        self._doubt[lane.key, subject] += _WEIGHT.get(exited.end, _DEFAULT_WEIGHT)
        return self._doubt[lane.key, subject] > 0.99

    def _bar(self, worker: Worker, exited: Exited, devices: set[str]) -> None:
        lane = worker.lane
        if not devices <= lane.barred:
            lane.barred |= devices
            self._last[lane.key] = (worker, exited)
            if lane.planned:
                self._report(worker, exited, f"{worker.devices[0].id} is left out", Verdict.PASS)

    def _report(self, worker: Worker, exited: Exited, consequence: str, effect: Verdict) -> None:
        in_setup = exited.stage is Stage.SETUP
        suite, hardware = worker.lane.key
        where = f" in {exited.subject}" if exited.subject else ""
        cause = exited.message if in_setup else f"pytest did not start{where}: {exited.message}"
        kind = IncidentKind.SETUP_FAILED if in_setup else IncidentKind.CANNOT_START
        device = worker.devices[0].id
        self._emit(
            Incident(
                kind, f"{cause}; {consequence}", effect, hardware, suite, device, log=exited.log
            )
        )

    def _blame_file(self, worker: Worker, exited: Exited, file: str) -> None:
        outcome = Outcome.TIMEOUT if exited.end is End.TIMEOUT else Outcome.ERROR
        attempt = attempt_of(worker, exited, outcome, "collect")
        self._emit(Settled(worker.lane.key, Planned(file), outcome, (attempt,), attempt.message))


def attempt_of(worker: Worker, exited: Exited, outcome: Outcome, phase: str = "call") -> Attempt:
    return Attempt(
        outcome,
        exited.duration,
        exited.started,
        worker.devices[0].id,
        worker.facts or exited.facts,
        exited.message,
        exited.log,
        phase,
    )


def incidents_of(worker: Worker, exited: Exited) -> list[Incident]:
    """What a worker's end shows beside the outcome of a test."""
    suite, hardware = worker.lane.key

    def incident(kind: IncidentKind, message: str, **more: object) -> Incident:
        place = {"hardware": hardware, "suite": suite, "device": worker.devices[0].id}
        return Incident(kind, message, **place, **more)  # type: ignore[arg-type]

    found = [
        incident(
            IncidentKind.STRAY_PROCESS,
            f"a process outlived {stray.test or 'collection'} and was ended: {stray.command}",
            test=stray.test,
        )
        for stray in exited.strays
    ]
    if exited.invisible:
        message = f"tests skipped because their {hardware} is invisible: {exited.invisible}"
        found.append(incident(IncidentKind.INVISIBLE_DEVICE, message, effect=Verdict.INCOMPLETE))
    abnormal = exited.end not in (End.CLEAN, End.STOPPED, End.LOST)
    if abnormal and exited.stage is Stage.EXIT:
        message = f"at exit, after its tests had finished, pytest {exited.message}"
        found.append(incident(IncidentKind.PROCESS_DIED, message, log=exited.log))
    elif exited.end is End.KILLED:
        message = "a pytest process was killed from outside, perhaps for the node's memory"
        found.append(incident(IncidentKind.PROCESS_DIED, message))
    return found
