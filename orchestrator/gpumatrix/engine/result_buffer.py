"""Holds a job's results and incidents until they are written, and counts them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from gpumatrix.engine.sinks import Sink
from gpumatrix.model import Incident, Outcome, Result, ResultKey, Target, Verdict

_BATCH = 2000
# A flood of different incidents, such as a stray process for each test, is cut off here.
_INCIDENTS_OF_A_KIND = 100


class ResultBuffer:
    """Writes to ``sink`` in batches. Nothing is stored before ``flush`` or a full batch."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._results: list[Result] = []
        self._incidents: list[Incident] = []
        self._told: set[tuple[object, ...]] = set()
        self._told_of: Counter[object] = Counter()
        self._revisable: dict[str, dict[Target, Outcome]] = defaultdict(dict)  # by test
        self._stored: Counter[Target] = Counter()  # planned, with what a resumed run has done
        self._collected: set[Target] = set()
        self._files: set[ResultKey] = set()  # keys in the plan that name no test in a file
        #: The tests that this job is to run.
        self.planned: Counter[Target] = Counter()
        #: Outcomes by hardware.
        self.counts: dict[str, Counter[Outcome]] = defaultdict(Counter)
        #: Confirmed failures. Whoever shows them empties the list.
        self.failing: list[Result] = []
        self.executed = False
        #: Whether an incident says that a part of the job could not be done.
        self.incomplete = False
        #: Each is shown every result.
        self.watchers: list[Callable[[Result], None]] = []
        #: Adds to each result what only the job's recorders know.
        self.label: Callable[[Result], Result] = lambda result: result

    def plan(self, target: Target, tests: Collection[str], remaining: int) -> None:
        """A target has been collected. Of its ``tests``, this job is to run ``remaining``."""
        self._collected.add(target)
        self._files.update(ResultKey(target, test) for test in tests if "::" not in test)
        self._extend_plan(target, len(tests), remaining)

    def _extend_plan(self, target: Target, total: int, remaining: int) -> None:
        self._stored[target] += total
        self.planned[target] += remaining
        if target in self._collected:
            self._sink.planned(target, self._stored[target])

    def add(self, result: Result) -> None:
        """A test that went wrong may get a second result, if its card proves to be bad."""
        self._results.append(self.label(result))
        for watcher in self.watchers:
            watcher(result)
        counts = self.counts[result.hardware]
        revisable = self._revisable.get(result.test)
        if revisable and (earlier := revisable.pop(result.target, None)):
            counts[earlier] -= 1
        elif "::" not in result.test and result.key not in self._files:  # a whole file
            self._files.add(result.key)
            self._extend_plan(result.target, 1, 1)
        counts[result.outcome] += 1
        if len(result.attempts) > 1 or (result.outcome is not Outcome.PASSED and result.failures):
            self._revisable[result.test][result.target] = result.outcome
        self.executed |= bool(result.attempts)
        if result.fails_run and result.confirmed:
            self.failing.append(result)
        if len(self._results) >= _BATCH:
            self.flush()

    def tell(self, incident: Incident) -> None:
        """An incident that repeats an earlier one is dropped."""
        key = (incident.kind, incident.message, incident.hardware, incident.suite, incident.variant)
        kind = (incident.kind, incident.effect)
        self.incomplete |= incident.effect is Verdict.INCOMPLETE
        if key not in self._told and self._told_of[kind] < _INCIDENTS_OF_A_KIND:
            self._told.add(key)
            self._told_of[kind] += 1
            self._incidents.append(incident)

    def flush(self) -> None:
        self._sink.record(self._results, self._incidents)
        self._results, self._incidents = [], []
