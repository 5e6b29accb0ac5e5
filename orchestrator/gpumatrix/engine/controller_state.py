"""What the driver knows of one target's pytest session, and what that amounts to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpumatrix.model import Device, Incident, IncidentKind, Outcome, Result, Target, Verdict
from gpumatrix.model import controller as c
from gpumatrix.model import messages as m
from gpumatrix.text import count

_WITHOUT_BLAME = (Outcome.PASSED, Outcome.FLAKY, Outcome.XPASSED, Outcome.SKIPPED, Outcome.NOT_RUN)


@dataclass(eq=False)
class Process:
    """A worker, or a controller."""

    session: TargetSession
    start: m.Start
    device: Device
    is_retry: bool = False
    has_asked: bool = False  # for its input
    has_run: bool = False  # a test
    output: bytes = b""
    failures: list[c.SessionFailure] = field(default_factory=list)
    stop: c.StopWanted | None = None


@dataclass(eq=False)
class TargetSession:
    """One target's controller, and what waits for it."""

    target: Target
    controller: Process | None = None  # while it lives
    starts: int = 0
    is_late: bool = False  # its workers have not waited for it
    opened: c.Opened | None = None
    unsent: list[object] = field(default_factory=list)  # until it has opened
    closing: bool = False
    closed: c.Closed | None = None
    death: m.Exited | None = None  # of a controller that is not replaced
    collection: c.Collection | None = None
    waiting: dict[int, Process] = field(default_factory=dict)  # for their input
    supplied: set[str] = field(default_factory=set)  # nodes that have the controller's files
    planned: int | None = None
    unseen: set[str] = field(default_factory=set)  # collected, and neither run nor skipped here
    #: The reports of a test's attempts by their start, with their worker, until it is settled.
    attempts: dict[str, dict[float, tuple[int, bytes]]] = field(default_factory=dict)
    outbox: list[c.Reported] = field(default_factory=list)
    held: dict[str, tuple[c.Reported, Result]] = field(default_factory=dict)
    coverage: list[bytes] = field(default_factory=list)
    lost_output: bool = False
    cut_short: bool = False  # a worker with finished tests died in another, or was ended
    cut_from_outside: bool = False  # which is no fault of the project's
    failures: list[c.SessionFailure] = field(default_factory=list)

    @property
    def listens(self) -> bool:
        opened, collection = self.opened, self.collection
        return bool((opened and opened.listens) or (collection and collection.listens))

    @property
    def matters(self) -> bool:
        """Whether its controller may fail the run, or has a report to write."""
        needed = self.collection is not None and self.collection.needs_controller
        return needed or self.listens or self.measures is not None

    @property
    def measures(self) -> str | None:
        """Its settings of coverage."""
        return self.opened.coverage if self.opened else None

    @property
    def last_step(self) -> c.LastStep | None:
        return self.collection.last_step if self.collection else None

    def settle(self, result: Result) -> None:
        """Queue the reports of the one attempt that stands for a result."""
        test = result.test
        if result.outcome is Outcome.NOT_RUN:
            return
        if result.reused is not None:
            self.unseen.add(test)
            return
        if result.outcome is Outcome.PASSED and not (self.attempts or self.held or self.listens):
            return
        counted = [attempt for attempt in result.attempts if not attempt.discounted]
        failures = result.failures
        standing = failures[-1:] if failures and result.outcome not in _WITHOUT_BLAME else counted
        known = self.attempts.get(test, {}) if failures else self.attempts.pop(test, {})
        worker, reports = known.get(standing[-1].started, (0, b"")) if standing else (0, b"")
        if result.outcome is Outcome.SKIPPED and result.rule:
            self.unseen.discard(test)
        self.held.pop(test, None)
        if not (failures or reports or self.listens):
            return
        reported = c.Reported(
            test, worker, result.outcome, result.fails_run, result.message, reports
        )
        if failures:  # it gets another result if its card proves to be bad
            self.held[test] = (reported, result)
        else:
            self.outbox.append(reported)

    def incidents(self, stopped: bool, compared: bool) -> Iterator[Incident]:
        """``compared`` says that a gate will compare these with those of another tree."""
        if self.planned is None:  # the workers have told why
            return
        closed = self.closed or c.Closed("")
        if self.is_late and closed.failures and not self.opened:
            why = closed.failures[0]
            message = (
                "pytest's reports, coverage and snapshot checks need a controller, which "
                f"did not start without the suite's launcher: {why.message}"
            )
            yield self._incident(IncidentKind.NOT_JUDGED, message, Verdict.INCOMPLETE, why.log)
            closed = c.Closed("")
        if stopped and self.unseen and self.last_step and self.last_step.is_check:
            closed = c.Closed("")  # it has judged a part, and a resumed run will show it all
        for failure in (*self.failures, *closed.failures):
            result = self.held[failure.test][1] if failure.test in self.held else None
            told = result and result.outcome not in _WITHOUT_BLAME
            if not (result and told) or (compared and result.fails_run):
                kind = IncidentKind.SESSION_FAILED
                yield self._incident(kind, failure.message, Verdict.FAIL, failure.log)
        if self.death:
            message = f"pytest's controller {self.death.message}; its checks were not made"
            yield self._incident(
                IncidentKind.PROCESS_DIED, message, Verdict.INCOMPLETE, self.death.log
            )
        for message in closed.unjudged:
            yield self._incident(IncidentKind.NOT_JUDGED, message, Verdict.INCOMPLETE)
        for message in closed.notes:
            yield self._incident(IncidentKind.NOTE, message)
        if self.closed and self.matters and self.unseen and not stopped:
            message = (
                f"{count(len(self.unseen), 'test')} did not run in this job, "
                "so pytest's reports, coverage, hooks and snapshot checks saw only the rest"
            )
            yield self._incident(IncidentKind.NOT_JUDGED, message)
        if self.last_step and self.cut_short and not stopped:
            message = (
                f"a pytest process ended early, so {self.last_step.name} "
                "did not see the tests that it had finished"
            )
            missed = self.last_step.is_check and self.cut_from_outside
            effect = Verdict.INCOMPLETE if missed else Verdict.PASS
            yield self._incident(IncidentKind.NOT_JUDGED, message, effect)
        if closed.summary:
            yield self._incident(IncidentKind.PYTEST_OUTPUT, "pytest's summary", log=closed.summary)

    def _incident(
        self, kind: IncidentKind, message: str, effect: Verdict = Verdict.PASS, log: str = ""
    ) -> Incident:
        return Incident.on(self.target, kind, message, effect, log=log)


def coverage_incident(shortfall: str, sessions: Sequence[TargetSession], whole: bool) -> Incident:
    """``sessions`` were combined. ``whole`` says that the job has left out no target."""
    if any(session.lost_output for session in sessions):
        lacking = "what a process had measured was lost when it died"
    elif not whole or any(session.unseen for session in sessions):
        lacking = "only a part of the tests ran in this job"
    else:
        return Incident(IncidentKind.SESSION_FAILED, shortfall, Verdict.FAIL)
    message = (
        f"{shortfall}, but that cannot be judged: {lacking}. "
        "Run all tests in one job, or pass --cov-fail-under=0 to pytest"
    )
    return Incident(IncidentKind.NOT_JUDGED, message, Verdict.INCOMPLETE)
