"""Gives each target of a job a pytest controller, and carries its messages to and from workers."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from gpumatrix.engine.controller_state import Process, TargetSession, coverage_incident
from gpumatrix.engine.pytest_reports import Reports
from gpumatrix.engine.request import Job, Request
from gpumatrix.model import Device, Incident, IncidentKind, Result, RunKind, Target, Verdict
from gpumatrix.model import controller as c
from gpumatrix.model import messages as m
from gpumatrix.scheduler.startup_failures import death_at_exit

_log = logging.getLogger(__name__)

_MOST_STARTS = 5
_MOST_AT_ONCE = 1000
_FROM_OUTSIDE = (m.End.LOST, m.End.KILLED, m.End.STOPPED)  # the last, as on a bad card
# For a controller beside a launcher's ranks, whose conftest may well read these.
_ONLY_RANK = {
    **dict.fromkeys(("RANK", "LOCAL_RANK", "MASTER_PORT"), "0"),
    **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), "1"),
    "MASTER_ADDR": "127.0.0.1",
}


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What a job's controllers are for."""

    #: Without this they only set up for the workers, as a job that reruns some tests needs.
    judged: bool
    whole: bool = True  # no suite or hardware of the session is left out
    compared: bool = False  # with another tree, by a gate

    @classmethod
    def of(cls, request: Request, job: Job, stored: bool) -> Scope:
        narrowed = job.suites is not None or job.hardware is not None
        # Other jobs of the same run have the other targets.
        narrowed |= bool(
            request.bundle and (request.suites or request.hardware or request.variants)
        )
        return cls(
            judged=job.judged or (stored and job.only is None),
            # Another tree is given the targets that it is compared on.
            whole=job.root is not None or not narrowed,
            compared=job.kind is not RunKind.RUN,
        )


class Controllers:
    """Sits between the pool's events and the scheduler, which knows nothing of controllers."""

    def __init__(
        self,
        scope: Scope,
        ids: Iterator[int],
        send: Callable[[Device, m.Command], None],
        tell: Callable[[Incident], None],
        on_last_step: Callable[[Target, c.LastStep], None] = lambda target, step: None,
    ) -> None:
        self._on_last_step = on_last_step
        self._scope, self._ids, self._send, self._tell = scope, ids, send, tell
        self._sessions: dict[Target, TargetSession] = {}
        self._processes: dict[int, Process] = {}
        self._coverage_judges: dict[str, TargetSession] = {}
        #: Set once pytest has asked to stop.
        self.stop_reason: str | None = None

    @property
    def running(self) -> dict[int, Device]:
        """The live controllers."""
        live = filter(None, (session.controller for session in self._sessions.values()))
        return {controller.start.worker: controller.device for controller in live}

    def add_target(self, target: Target) -> None:
        self._sessions[target] = TargetSession(target)

    def begin(self, start: m.Start, device: Device, is_retry: bool) -> m.Start:
        """A worker is about to start. The first of a target has the controller start beside it."""
        launch = start.launch
        session = self._sessions[launch.target]
        role = m.Role.ALONE if launch.command or launch.launcher else m.Role.WORKER
        start = start._replace(role=role, judged=self._scope.judged)
        worker = self._processes[start.worker] = Process(session, start, device, is_retry)
        if role is m.Role.WORKER:
            self._ensure_controller(worker)
        return start

    def take(self, event: m.Event) -> m.Event | None:
        """The event as the scheduler is to see it, if at all."""
        process = self._processes.get(getattr(event, "worker", -1))
        if process is None:
            return None if isinstance(event, m.Told) else event
        session = process.session
        if isinstance(event, m.Finished):
            process.has_run = True
            session.unseen.discard(event.test)
            self._keep_reports(session, event)
        elif process is session.controller:
            if isinstance(event, m.Told):
                self._from_controller(process, event.message)
            elif isinstance(event, m.Exited):
                self._controller_ended(process, event)
            return None
        elif isinstance(event, m.Told):
            self._from_worker(process, event.message)
            return None
        elif isinstance(event, m.Collected) and session.planned is None:
            self._plan(process, event)
        elif isinstance(event, m.Exited):
            return self._worker_ended(process, event)
        return event

    def settled(self, result: Result) -> None:
        if self._scope.judged and (session := self._sessions.get(result.target)):
            session.settle(result)

    def lose(self, node: str) -> None:
        for process in [p for p in self._processes.values() if p.device.node == node]:
            process.session.waiting.pop(process.start.worker, None)
        for process in [p for p in self._processes.values() if p.device.node == node]:
            message = f"was lost with its node {node}"
            self.take(m.Exited(process.start.worker, m.End.LOST, m.Stage.WAIT, None, message))

    def flush(self) -> None:
        for session in self._sessions.values():
            self._flush(session)

    def close(self) -> bool:
        """Call it again and again once the workers are gone. True when the controllers are too."""
        sessions = list(self._sessions.values())
        live = [session for session in sessions if session.controller]
        if any(session.is_late and not session.opened for session in live):
            return False
        for session in live:
            # Those that may write files take turns, since they may be the same files.
            busy = session.matters and any(one.closing and one.matters for one in live)
            if not (session.closing or busy):
                self._close(session, sessions)
        return not live

    def conclude(
        self, stopped: bool, incomplete: bool, earlier: Collection[Target] = ()
    ) -> Reports:
        """Tell what the sessions amount to. ``earlier`` are the targets of a resumed run."""
        for worker, device in self.running.items():  # the job has given up waiting
            self._send(device, m.Kill(worker))
        if not self._scope.judged:
            return []
        sessions = list(self._sessions.values())
        for session in sessions:
            if session.controller and session.matters:
                session.death = m.Exited(0, message="did not finish in time")
            for incident in session.incidents(stopped, self._scope.compared):
                self._tell(incident)
        whole = self._scope.whole and not incomplete and self._sessions.keys() >= set(earlier)
        for settings, judge in self._coverage_judges.items():
            if judge.closed and judge.closed.low_coverage and judge.planned and not stopped:
                alike = [one for one in sessions if one.measures == settings]
                shortfall = judge.closed.low_coverage
                if len(self._coverage_judges) > 1:
                    suites = sorted({one.target.suite for one in alike})
                    shortfall = f"in {' and '.join(suites)}, {shortfall}"
                self._tell(coverage_incident(shortfall, alike, whole))
        return [(s.target, report) for s in sessions if s.closed for report in s.closed.reports]

    def _ensure_controller(self, worker: Process) -> None:
        session = worker.session
        if session.controller or session.closed or session.death:
            return
        session.starts += 1
        launch = worker.start.launch._replace(
            launcher=(), artifacts=(), artifact_limit=0, live=False
        )
        if session.is_late:
            launch = launch._replace(env={**launch.env, **_ONLY_RANK})
        start = worker.start._replace(worker=next(self._ids), launch=launch, role=m.Role.CONTROLLER)
        _log.info("process %d starts as the controller of %s", start.worker, session.target)
        session.controller = self._processes[start.worker] = Process(session, start, worker.device)
        session.supplied = {worker.device.node}
        self._send(worker.device, start)

    def _tell_controller(self, session: TargetSession, message: object) -> None:
        if session.controller and session.opened:
            self._send(session.controller.device, m.Tell(session.controller.start.worker, message))
        elif session.controller and session.is_late:
            session.unsent.append(message)

    def _flush(self, session: TargetSession) -> None:
        waiting, session.outbox = session.outbox, []
        for first in range(0, len(waiting), _MOST_AT_ONCE):
            self._tell_controller(session, c.Reports(waiting[first : first + _MOST_AT_ONCE]))

    def _keep_reports(self, session: TargetSession, finished: m.Finished) -> None:
        if finished.reports:
            attempts = session.attempts.setdefault(finished.test, {})
            attempts[finished.started] = (finished.worker, finished.reports)

    def _plan(self, worker: Process, collected: m.Collected) -> None:
        session = worker.session
        session.planned = len(collected.tests)
        if session.collection is None:
            return
        if worker.start.role is m.Role.ALONE and session.collection.needs_controller:
            session.is_late = True
            self._ensure_controller(worker)
        tests = [test.id for test in collected.tests]
        session.unseen = set(tests) if session.matters else set()
        for file in collected.files:
            self._keep_reports(session, file)
        self._tell_controller(session, c.Planned(collected.worker, tests, session.collection))

    def _from_worker(self, worker: Process, message: object) -> None:
        session = worker.session
        match message:
            case c.InputWanted() if not worker.has_asked:
                worker.has_asked = True
                session.waiting[worker.start.worker] = worker
                self._ask_for_input(worker)
            case c.Collection():
                session.collection = message
                if message.last_step:
                    self._on_last_step(session.target, message.last_step)
            case c.WorkerOutput(output, coverage):
                worker.output = worker.output or output
                session.coverage += [coverage] * bool(coverage)
            case c.SessionFailure():
                worker.failures.append(message)
            case c.StopWanted():
                worker.stop = message  # the run stops once it has torn down its fixtures

    def _ask_for_input(self, worker: Process) -> None:
        session, start = worker.session, worker.start
        self._ensure_controller(worker)
        if session.controller is None:
            self._give_input(session, c.WorkerInput(start.worker, b""))
        else:
            needs = worker.device.node not in session.supplied and bool(start.launch.source.digest)
            self._tell_controller(
                session, c.Configure(start.worker, start.number, start.numbers, needs)
            )

    def _give_input(self, session: TargetSession, given: c.WorkerInput) -> None:
        if worker := session.waiting.pop(given.worker, None):
            self._send(worker.device, m.Tell(given.worker, given))

    def _from_controller(self, controller: Process, message: object) -> None:
        session = controller.session
        match message:
            case c.Opened():
                _log.info(
                    "the controller of %s has started its session: %s", session.target, message
                )
                session.opened = message
                for unsent in session.unsent:
                    self._tell_controller(session, unsent)
                session.unsent.clear()
                for worker in list(session.waiting.values()):
                    self._ask_for_input(worker)
            case c.WorkerInput():
                self._give_input(session, message)
            case c.StopWanted():
                self._stop(session, message)
            case c.Closed():
                session.closed = message

    def _stop(self, session: TargetSession, wanted: c.StopWanted) -> None:
        self.stop_reason = self.stop_reason or wanted.reason
        kind = IncidentKind.SESSION_FAILED if wanted.fails else IncidentKind.NOTE
        effect = Verdict.FAIL if wanted.fails else Verdict.PASS
        self._tell(Incident.on(session.target, kind, wanted.reason, effect))

    def _worker_ended(self, worker: Process, exited: m.Exited) -> m.Exited:
        session = worker.session
        del self._processes[exited.worker]
        session.waiting.pop(exited.worker, None)
        if worker.has_run:
            session.lost_output |= not worker.output
            session.supplied.add(worker.device.node)
            if not (worker.output or worker.is_retry):
                session.cut_short = True
                session.cut_from_outside |= exited.end in _FROM_OUTSIDE
        if exited.stage is m.Stage.TEST and exited.subject:
            session.unseen.discard(exited.subject)
            session.lost_output |= not worker.output
        error = None if worker.output else exited.message or "it ended before its session did"
        self._flush(session)
        # Workers that turn out not to be needed are stopped. Hooks written for xdist expect
        # output from each one that has not crashed.
        if worker.output or exited.end is not m.End.STOPPED:
            self._tell_controller(session, c.WorkerDown(exited.worker, worker.output, error))
        # A retry is no session that plain pytest would have, nor is one without a test.
        if not worker.is_retry and (worker.has_run or exited.stage is m.Stage.TEST):
            session.failures += [f._replace(log=f.log or exited.log) for f in worker.failures]
        if worker.stop:
            self._stop(session, worker.stop)
        return exited._replace(end=m.End.CLEAN) if worker.stop else exited

    def _controller_ended(self, controller: Process, exited: m.Exited) -> None:
        session = controller.session
        del self._processes[exited.worker]
        session.controller = None
        _log.info("the controller of %s ended (%s): %s", session.target, exited.end, exited.message)
        if session.closed:
            if exited.end not in (m.End.CLEAN, m.End.LOST, m.End.STOPPED):
                died = (IncidentKind.PROCESS_DIED, death_at_exit(exited), Verdict.FAIL)
                self._tell(Incident.on(session.target, *died, log=exited.log))
            else:  # the rest of why is in what it wrote to the standard error
                failures = (f._replace(log=f.log or exited.log) for f in session.closed.failures)
                session.closed = session.closed._replace(failures=tuple(failures))
        elif exited.end is m.End.STOPPED:
            return
        elif self._is_replaceable(session, exited):
            session.opened, session.closing = None, False
        else:
            session.death = exited
        for worker in [] if self.stop_reason else list(session.waiting.values()):
            self._ask_for_input(worker)

    def _is_replaceable(self, session: TargetSession, exited: m.Exited) -> bool:
        """Its node failed it, and it has seen nothing that a check or a report would lack."""
        by_node = exited.end is m.End.LOST or exited.stage is m.Stage.SETUP
        has_seen = session.planned is not None and session.matters
        return by_node and not has_seen and session.starts < _MOST_STARTS

    def _close(self, session: TargetSession, sessions: Sequence[TargetSession]) -> None:
        assert session.controller is not None
        session.closing = True
        if session.opened is None:
            if session.closed is None:
                self._send(session.controller.device, m.Kill(session.controller.start.worker))
            return
        session.outbox += [
            sent for sent, _ in session.held.values() if sent.reports or session.listens
        ]
        self._flush(session)
        coverage, settings = None, session.measures
        if settings and self._coverage_judges.setdefault(settings, session) is session:
            coverage = [
                data for one in sessions if one.measures == settings for data in one.coverage
            ]
        self._tell_controller(session, c.Close(coverage))
