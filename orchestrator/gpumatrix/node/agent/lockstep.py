"""Keeps the ranks of one launch on the same test, so that the driver sees a single worker.

A rank asks for its next test when it reaches the current one's teardown. It is answered once all
ranks have asked. There is no I/O here, and no clock.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from gpumatrix.model import BAD_OUTCOMES, Outcome
from gpumatrix.model import messages as m
from gpumatrix.model.files import Left, Printed
from gpumatrix.model.results import Phase
from gpumatrix.node.agent.rank_results import are_alike, blamed, merged, named
from gpumatrix.node.process.wire import Failing

_BLAMELESS = (m.End.CLEAN, m.End.STOPPED)


@dataclass
class _Round:
    """One test, on all ranks."""

    test: str
    finished: dict[int, m.Finished] = field(default_factory=dict)
    failing: dict[int, m.Finished] = field(default_factory=dict)  # as told before the teardown
    records: list[object] = field(default_factory=list)
    refusal: m.Finished | None = None  # it is not run


class Lockstep:
    """``emit`` takes the events for the driver, and ``tell`` the commands for a rank."""

    def __init__(
        self,
        start: m.Start,
        size: int,
        emit: Callable[[m.Event], None],
        tell: Callable[[int, m.Assign | m.Describe], None],
    ) -> None:
        self._start, self._ranks, self._emit, self._tell = start, range(size), emit, tell
        self._ready: dict[int, m.Ready] = {}
        self._collected: dict[int, m.Collected] = {}
        self._ids: dict[int, set[str]] = {}
        self._exits: dict[int, m.Exited] = {}
        self._asking: set[int] = set()
        self._batch: deque[tuple[str, int]] = deque()
        self._rounds: deque[_Round] = deque()
        self._asked = False  # the driver, for a batch
        self._leaving = False
        self._out_of_step = False
        #: Whether any test has got its outcome.
        self.has_run = False

    @property
    def is_ready(self) -> bool:
        return len(self._collected) == len(self._ranks)

    @property
    def in_trouble(self) -> bool:
        """Some rank has failed or died, and others may wait for it in vain."""
        if not self._rounds:
            return any(exited.end not in _BLAMELESS for exited in self._exits.values())
        now = self._rounds[0]
        return bool(self._exits.keys() - now.finished.keys()) or not self._is_even(now)

    @property
    def is_over(self) -> bool:
        """Nothing more is to be learned from the ranks that still live."""
        if self._out_of_step or len(self._exits) == len(self._ranks):
            return True
        if not self._rounds:
            return bool(self._exits) and not self._leaving
        now = self._rounds[0]
        return self.in_trouble and len({*self._exits, *self._asking, *now.finished}) == len(
            self._ranks
        )

    def obey(self, command: m.Assign | m.Describe) -> None:
        if isinstance(command, m.Describe):
            self._emit(self._description())
            return
        self._asked, self._batch = False, deque(command.tests)
        if not self._batch:
            self._hand_out()
        self._advance()

    def recall(self) -> int:
        """Give back the tests that no rank has been given, and say how many."""
        number = len(self._batch)
        self._batch.clear()
        return number

    def hear(self, rank: int, event: m.Event) -> None:
        now = next((r for r in self._rounds if not r.refusal and rank not in r.finished), None)
        match event:
            case m.Ready():
                self._ready[rank] = event
                self._tell(rank, m.Describe(event.worker))
            case m.Collected():
                self._collected[rank], self._ids[rank] = event, {test.id for test in event.tests}
                if self.is_ready:
                    self._asking, self._asked = set(self._ranks), True
                    self._emit(self._ready[0])
            case m.BatchWanted():
                self._asking.add(rank)
            case m.Finished() if now:
                now.finished[rank] = event
            case m.Recorded():
                for record in event.records:
                    self._take(rank, record, now)
            case m.Exited():
                self._exits[rank] = event
            case _:
                self._emit(event)
        self._advance()

    def conclude(self) -> m.Exited:
        """When all ranks are gone: the outcome of the test that they were at, and their end."""
        deaths = {rank: one for rank, one in self._exits.items() if one.end not in _BLAMELESS}
        ended = [rank for rank, one in self._exits.items() if one.end is m.End.STOPPED]
        failures: dict[int, m.Finished] = {}
        if self._rounds and not self._out_of_step:
            now = self._rounds[0]
            self._send_records(now)
            reports = {**now.failing, **now.finished}
            failures = {r: one for r, one in reports.items() if one.outcome in BAD_OUTCOMES}
            ended = [r for r in ended if r not in reports and r not in self._asking]
            if failures:  # others have run out of time waiting for these
                late = [r for r, one in deaths.items() if one.end is m.End.TIMEOUT]
                ended += [r for r in late if r not in reports]
                deaths = {r: one for r, one in deaths.items() if r not in ended}
            if within := {r: one for r, one in deaths.items() if r not in now.finished}:
                return self._with_strays(blamed(within, failures, ended))
            if failures:
                self._emit(merged(reports, ended)._replace(test=now.test))
        if self._rounds:  # a later test that has killed a rank runs again, and is blamed then
            deaths = {rank: one for rank, one in deaths.items() if one.stage is not m.Stage.TEST}
        if deaths:
            return self._with_strays(blamed(deaths, {}, ended))
        clean = (one for _, one in sorted(self._exits.items()) if one.end is m.End.CLEAN)
        return self._with_strays(next(clean, m.Exited(self._start.worker)))

    def _with_strays(self, exited: m.Exited) -> m.Exited:
        exits = self._exits.values()
        return exited._replace(
            strays=tuple(stray for one in exits for stray in one.strays),
            invisible=next((one.invisible for one in exits if one.invisible), None),
        )

    def _take(self, rank: int, record: object, now: _Round | None) -> None:
        if isinstance(record, Failing):
            if now:
                now.failing[rank] = record.so_far
            return
        if isinstance(record, Printed):
            record, now = Printed(re.sub("(?m)^(?=.)", f"[rank {rank}] ", record.text)), None
        elif isinstance(record, Left):
            files = tuple(file._replace(name=f"rank{rank}/{file.name}") for file in record.files)
            record = Left(record.worker, files, of_suite=now is None)
        if now:
            now.records.append(record)
        else:
            self._emit(m.Recorded(self._start.worker, (record,)))

    def _send_records(self, done: _Round) -> None:
        if done.records:
            self._emit(m.Recorded(self._start.worker, tuple(done.records)))

    def _is_even(self, now: _Round) -> bool:
        return are_alike(now.finished.get(rank) or now.failing.get(rank) for rank in self._ranks)

    def _advance(self) -> None:
        self._close_rounds()
        while len(self._asking) == len(self._ranks) and not (
            self._asked or self._exits or self._out_of_step
        ):
            if not all(map(self._is_even, self._rounds)):
                self._hand_out()  # their collectives may no longer match, so this launch ends
            elif not self._batch:
                self._asked = True
                self._emit(m.BatchWanted(self._start.worker))
            else:
                self._hand_out(self._batch.popleft())
                self._close_rounds()

    def _hand_out(self, *tests: tuple[str, int]) -> None:
        for test, _ in tests:
            self._rounds.append(_Round(test, refusal=self._refusal(test)))
            if self._rounds[-1].refusal:
                return
        self._asking.clear()
        self._leaving = not tests
        for rank in self._ranks:
            self._tell(rank, m.Assign(self._start.worker, tests))

    def _close_rounds(self) -> None:
        while self._rounds and not self._out_of_step:
            now = self._rounds[0]
            if not now.refusal and len(now.finished) < len(self._ranks):
                return
            self._rounds.popleft()
            self.has_run = True
            self._send_records(now)
            self._emit(now.refusal or merged(now.finished))
            self._out_of_step = not (self._is_even(now) or self._leaving)

    def _refusal(self, test: str) -> m.Finished | None:
        having = {rank for rank in self._ranks if test in self._ids[rank]}
        if not having or len(having) == len(self._ranks):
            return None
        message = (
            f"the ranks collect different tests: {named(having)} collected this one, "
            f"and {named({*self._ranks} - having)} did not"
        )
        return m.Finished(
            self._start.worker, test, Outcome.ERROR, message=message, phase=Phase.SETUP
        )

    def _description(self) -> m.Collected:
        """All that any rank has collected. Each test takes the launch's devices for itself."""
        tests: dict[str, m.Planned] = {}
        files: dict[str, dict[int, m.Finished]] = {}
        for rank, collected in sorted(self._collected.items()):
            for test in collected.tests:
                enough = test.gpus <= self._start.launch.gpus
                gpus = len(self._start.devices) if enough else test.gpus
                tests.setdefault(test.id, test._replace(gpus=gpus, exclusive=True))
            for file in collected.files:
                files.setdefault(file.test, {})[rank] = file
        whole = [merged(reports) for reports in files.values()]
        return self._collected[0]._replace(tests=[*tests.values()], files=whole)
