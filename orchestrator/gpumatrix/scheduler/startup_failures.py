"""What it means when a worker ends before it has run a test, or after its last."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from gpumatrix.model import Attempt, Incident, IncidentKind, Outcome, Target, Verdict
from gpumatrix.model.messages import End, Exited, Planned, Stage
from gpumatrix.model.results import Phase
from gpumatrix.scheduler.state import HardwareGroup, Output, Refused, Settled, TargetQueue, Worker

# One crash may be chance, and a kill is seldom the process's own doing. A deadline is too dear
# to wait for twice.
_WEIGHT = {End.TIMEOUT: 1.0, End.KILLED: 0.2}
_DEFAULT_WEIGHT = 0.5


class StartupFailures:
    """Blames a file, or keeps a target off a device, once enough starts have failed there."""

    def __init__(self, emit: Callable[[Output], None]) -> None:
        self._emit = emit
        self._doubt: dict[tuple[Target, str], float] = defaultdict(float)  # by file or device
        self._last: dict[Target, tuple[Worker, Exited]] = {}

    def succeeded(self, worker: Worker) -> None:
        self._doubt.pop((worker.queue.target, worker.devices[0].id), None)

    def failed(self, group: HardwareGroup, worker: Worker, exited: Exited) -> None:
        queue, device = worker.queue, worker.devices[0]
        if exited.end is End.USAGE and not queue.planned:
            queue.planned = True
            self._emit(Refused(queue.target, exited.message))
        elif exited.stage is Stage.COLLECT and exited.subject in queue.skip_files:
            pass  # it began before that file was known
        elif exited.stage is Stage.COLLECT and exited.subject and not queue.planned:
            if self._is_certain(queue, exited.subject, exited):
                queue.skip_files |= {exited.subject}
                self._blame_file(worker, exited, exited.subject)
        elif exited.stage is Stage.SETUP:
            self._bar(worker, exited, {other.id for other in group.nodes.get(device.node, ())})
        elif self._is_certain(queue, device.id, exited):
            self._bar(worker, exited, {device.id})

    def abandon(self, queue: TargetQueue) -> str:
        """The queue can start on none of the devices that are left. Returns why."""
        worker, exited = self._last[queue.target]
        if exited.stage is Stage.START and exited.subject and not queue.planned:
            self._blame_file(worker, exited, exited.subject)  # a conftest
        else:
            self._report(worker, exited, "nothing more of the suite can run", Verdict.INCOMPLETE)
        return exited.message

    def _is_certain(self, queue: TargetQueue, subject: str, exited: Exited) -> bool:
        self._doubt[queue.target, subject] += _WEIGHT.get(exited.end, _DEFAULT_WEIGHT)
        return self._doubt[queue.target, subject] > 0.99

    def _bar(self, worker: Worker, exited: Exited, devices: set[str]) -> None:
        queue = worker.queue
        if not devices <= queue.barred:
            queue.barred |= devices
            self._last[queue.target] = (worker, exited)
            if queue.planned:
                self._report(worker, exited, f"{worker.devices[0].id} is left out", Verdict.PASS)

    def _report(self, worker: Worker, exited: Exited, consequence: str, effect: Verdict) -> None:
        in_setup = exited.stage is Stage.SETUP
        where = f" in {exited.subject}" if exited.subject else ""
        cause = exited.message if in_setup else f"pytest did not start{where}: {exited.message}"
        why = IncidentKind.SETUP_FAILED if in_setup else IncidentKind.CANNOT_START
        device = worker.devices[0].id
        self._emit(
            Incident.on(
                worker.queue.target,
                why,
                f"{cause}; {consequence}",
                effect,
                device=device,
                log=exited.log,
            )
        )

    def _blame_file(self, worker: Worker, exited: Exited, file: str) -> None:
        outcome = Outcome.TIMEOUT if exited.end is End.TIMEOUT else Outcome.ERROR
        attempt = attempt_of(worker, exited, outcome, Phase.COLLECT)
        self._emit(
            Settled(worker.queue.target, Planned(file), outcome, (attempt,), attempt.message)
        )


def attempt_of(
    worker: Worker, exited: Exited, outcome: Outcome, phase: Phase = Phase.CALL
) -> Attempt:
    return Attempt(
        outcome,
        exited.duration,
        exited.started,
        worker.devices[0].id,
        worker.facts or exited.facts,
        exited.message,
        exited.log,
        phase,
        signature=exited.signature,
        artifacts=exited.artifacts,
    )


def death_at_exit(exited: Exited) -> str:
    """With the statement at which it died, where its stack shows one."""
    place = exited.signature.place if exited.signature else ()
    where = [f"at `{frame.statement}` in {frame.function}" for frame in place if frame.statement]
    message = f"at exit, after its tests had finished, pytest {exited.message}"
    return "\n".join([message, *where[-1:]])


def incidents_of(worker: Worker, exited: Exited) -> list[Incident]:
    """What a worker's end shows beside the outcome of a test."""
    target = worker.queue.target

    def incident(why: IncidentKind, message: str, **more: Any) -> Incident:
        return Incident.on(target, why, message, device=worker.devices[0].id, **more)

    found = [
        incident(
            IncidentKind.STRAY_PROCESS,
            f"a process outlived {stray.test or 'collection'} and was ended: {stray.command}",
            test=stray.test,
        )
        for stray in exited.strays
        if exited.end is not End.STOPPED  # they were cut off with it, such as its compilers
    ]
    if exited.invisible:
        message = f"tests skipped because their {target.hardware} is invisible: {exited.invisible}"
        found.append(incident(IncidentKind.INVISIBLE_DEVICE, message, effect=Verdict.INCOMPLETE))
    abnormal = exited.end not in (End.CLEAN, End.STOPPED, End.LOST)
    if abnormal and exited.stage is Stage.EXIT:
        message = death_at_exit(exited)
        effect = Verdict.PASS if worker.rerun else Verdict.FAIL  # plain pytest has no retries
        found.append(incident(IncidentKind.PROCESS_DIED, message, effect=effect, log=exited.log))
    elif exited.end is End.KILLED:
        message = "a pytest process was killed from outside, perhaps for the node's memory"
        found.append(incident(IncidentKind.PROCESS_DIED, message))
    return found
