"""Applies the rules: to collected tests before they run, and to what the scheduler has settled."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from datetime import date

from gpumatrix.engine.request import Job
from gpumatrix.engine.sinks import Sink
from gpumatrix.matrix import Hardware, Matrix
from gpumatrix.messages import Collected, Planned
from gpumatrix.records import BAD_OUTCOMES, Attempt, Facts, Incident, Outcome, Result
from gpumatrix.schedule.docket import UNCONFIRMED
from gpumatrix.schedule.state import LaneKey, Selection, Settled
from gpumatrix.text import file_of
from gpumatrix.verdict.causes import cause_of
from gpumatrix.verdict.rules import Judge

_BATCH = 2000
# A flood of different incidents, such as a stray process for each test, is cut off here.
_INCIDENTS_OF_A_KIND = 100


class Ledger:
    """The scheduler's policy, and the keeper of its results until they are written."""

    def __init__(
        self,
        matrix: Matrix,
        job: Job,
        sink: Sink,
        durations: Callable[[LaneKey], Mapping[str, float]],
        done: Mapping[LaneKey, Collection[str]],
    ) -> None:
        self._matrix, self._job, self._sink = matrix, job, sink
        self._durations, self._done = durations, done
        self._judge = Judge(matrix.rules, date.today())
        self._facts: dict[str, Facts] = {}
        self._results: dict[tuple[LaneKey, str], Result] = {}
        self._incidents: list[Incident] = []
        self._told: set[tuple[object, ...]] = set()
        self._told_of: Counter[object] = Counter()
        self._revisable: dict[tuple[LaneKey, str], Outcome] = {}
        self._stored: Counter[LaneKey] = Counter()  # planned, with what a resumed run has done
        self._failures = 0
        self._maxfail = 0
        #: With this set, tests are kept here and none is run.
        self.collected: dict[tuple[str, str], list[Planned]] | None = None
        self.planned: dict[LaneKey, int] = {}
        self.counts: dict[str, Counter[Outcome]] = defaultdict(Counter)
        self.failing: list[Result] = []  # since the last flush
        self.executed = False
        self.rootdirs: dict[str, str] = {}
        self.stop_reason: str | None = None

    def select(self, lane: LaneKey, collected: Collected, facts: Facts | None) -> Selection:
        facts = self._facts[lane.hardware] = facts or self._facts_of(lane.hardware)
        self._maxfail = collected.maxfail
        self.rootdirs[lane.suite] = collected.rootdir
        if self.collected is not None:
            self.collected[lane] = collected.tests
            return Selection(())
        tests = collected.tests
        if self._job.only is not None:
            only = set(self._job.only[lane])
            tests = [t for t in tests if t.id in only or file_of(t.id) in only]
        done = self._done.get(lane, ())
        remaining = [test for test in tests if test.id not in done]
        self._plan(lane, len(tests), len(remaining))
        runnable = []
        for test in remaining:
            if self._judge.skip_rule(test.id, test.params, facts):
                self.settle(Settled(lane, test, Outcome.SKIPPED))
            else:
                runnable.append(test)
        first = self._job.first
        rank = functools.partial(first, *lane) if first else None
        return Selection(runnable, self._durations(lane), rank)

    def wants_retry(self, test: Planned, attempt: Attempt) -> bool:
        facts = attempt.facts or Facts("")
        return self._judge.wants_retry(
            test.id, test.params, facts, attempt.outcome, attempt.message
        )

    def settle(self, settled: Settled) -> None:
        lane, test = settled.lane, settled.test
        key = (lane, test.id)
        result = self._results[key] = self._judged(settled)
        counts = self.counts[lane.hardware]
        if earlier := self._revisable.pop(key, None):
            counts[earlier] -= 1
        elif "::" not in test.id:  # a whole file
            self._plan(lane, 1, 1)
        counts[result.outcome] += 1
        if len(settled.attempts) > 1 or settled.outcome in BAD_OUTCOMES:
            self._revisable[key] = result.outcome
        self.executed |= bool(settled.attempts)
        if result.fails_run:
            self._on_failure(result)
        if len(self._results) >= _BATCH:
            self.flush()

    def tell(self, incident: Incident) -> None:
        key = (incident.kind, incident.message, incident.hardware, incident.suite)
        kind = (incident.kind, incident.effect)
        if key not in self._told and self._told_of[kind] < _INCIDENTS_OF_A_KIND:
            self._told.add(key)
            self._told_of[kind] += 1
            self._incidents.append(incident)

    def flush(self) -> None:
        self._sink.record(list(self._results.values()), self._incidents)
        self._results, self._incidents = {}, []

    def _plan(self, lane: LaneKey, total: int, remaining: int) -> None:
        self._stored[lane] += total
        self.planned[lane] = self.planned.get(lane, 0) + remaining
        self._sink.planned(*lane, self._stored[lane])

    def _on_failure(self, result: Result) -> None:
        if UNCONFIRMED in result.message:
            return
        self.failing.append(result)
        self._failures += 1
        stops = self._job.fail_fast
        if stops(result) if callable(stops) else stops:
            self.stop_reason = "the run stopped at its first failure (--fail-fast)"
        elif self._failures == self._maxfail:
            self.stop_reason = f"the run stopped, as pytest's --maxfail={self._maxfail} asks"

    def _facts_of(self, hardware: str) -> Facts:
        return self._facts.get(hardware) or self._hardware(hardware).facts()

    def _hardware(self, name: str) -> Hardware:
        return self._matrix.hardware.get(name) or Hardware(name)

    def _judged(self, settled: Settled) -> Result:
        (suite, hardware), test, attempts = settled.lane, settled.test, settled.attempts
        deciding = next((a for a in reversed(attempts) if not a.discounted), None)
        facts = (deciding and deciding.facts) or self._facts_of(hardware)
        judged = self._judge.judge(test.id, test.params, facts, settled.outcome, settled.message)
        if deciding and deciding.measurements:
            attempts = tuple(self._with_rooflines(attempt, hardware) for attempt in attempts)
        return Result(
            test.id,
            suite,
            hardware,
            judged.outcome,
            judged.fails_run,
            judged.rule,
            f"{judged.message}\n{settled.note}".strip() if settled.note else judged.message,
            deciding.duration if deciding else 0.0,
            cause_of(judged.outcome, settled.message),
            test.params,
            settled.polluter,
            attempts,
        )

    def _with_rooflines(self, attempt: Attempt, hardware: str) -> Attempt:
        """Only a real GPU's own timer says anything about its roofline."""
        roofline = self._hardware(hardware).roofline
        measurements = tuple(
            dataclasses.replace(m, roofline=roofline(m)) if m.timer == "events" else m
            for m in attempt.measurements
        )
        return dataclasses.replace(attempt, measurements=measurements)
