"""A run's outcomes beside those of the runs before it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from gpumatrix.model import BAD_OUTCOMES, Outcome, Result
from gpumatrix.store import history_queries as queries
from gpumatrix.text import file_of, first_line

_Key = tuple[int, str]  # a test's id in the store, and the hardware
_GOOD = (Outcome.PASSED, Outcome.FLAKY, Outcome.XPASSED)
_NOT_EXECUTED = (Outcome.SKIPPED, Outcome.NOT_RUN)


@dataclass(frozen=True, slots=True)
class Turn:
    """A test that fails and did not, or the other way round."""

    suite: str
    test: str
    hardware: str
    outcome: Outcome
    previous: Outcome | None  # None: the test is new
    previous_run: int
    message: str = ""


@dataclass(frozen=True, slots=True)
class FlakeRate:
    hardware: str
    flaky: int
    executed: int
    rate: float


@dataclass(frozen=True, slots=True)
class FlakyTest:
    suite: str
    test: str
    hardware: str
    runs: int  # in which it was flaky


@dataclass(frozen=True, slots=True)
class Unrun:
    suite: str
    test: str
    reason: str


class Window:
    """A run and the runs before it, newest first."""

    def __init__(self, connection: Connection, run_id: int, earlier: Sequence[queries.Past]):
        self._connection = connection
        self._run_id = run_id
        self._earlier = [past.id for past in earlier if not past.pruned]
        self._counts = queries.outcome_counts(connection, [run_id, *(past.id for past in earlier)])

    def turns(self) -> tuple[list[Turn], list[Turn]]:
        """The newly failing and the newly fixed.

        Each test is compared with the last run that got to it, so a night without some
        hardware does not turn its old failures into new ones.
        """
        failing = self._having(self._run_id, BAD_OUTCOMES)
        new = [
            _turn(failing[key], failing[key].outcome, previous, run_id, failing[key].message)
            for key, (run_id, previous) in self._last_seen(failing).items()
            if previous not in BAD_OUTCOMES
        ]
        return _in_order(new), _in_order(self._fixed(failing))

    def _fixed(self, failing: dict[_Key, Result]) -> list[Turn]:
        once = {
            key: result
            for run_id in self._earlier
            for key, result in self._having(run_id, BAD_OUTCOMES).items()
            if key not in failing
        }
        lately = {k: seen for k, seen in self._last_seen(once).items() if seen[1] in BAD_OUTCOMES}
        now = queries.outcomes_of(self._connection, self._run_id, (key[0] for key in lately))
        # A file has a result of its own only while it cannot be collected.
        files = {once[key].test for key in lately if "::" not in once[key].test}
        collected = {
            (result.suite, file_of(result.test), result.hardware)
            for result in queries.in_files(self._connection, self._run_id, files)
        }
        fixed = []
        for key, (run_id, previous) in lately.items():
            was = once[key]
            back = (was.suite, was.test, was.hardware) in collected
            outcome = now.get(key, Outcome.PASSED if back else Outcome.NOT_RUN)
            if outcome in _GOOD:
                fixed.append(_turn(was, outcome, previous, run_id))
        return fixed

    def _last_seen(self, wanted: dict[_Key, Result]) -> dict[_Key, tuple[int, Outcome | None]]:
        seen: dict[_Key, tuple[int, Outcome | None]] = {}
        pending = dict(wanted)
        for run_id in self._earlier:
            cells = self._counts[run_id]
            here = [key for key, one in pending.items() if (one.suite, one.hardware) in cells]
            outcomes = queries.outcomes_of(self._connection, run_id, (key[0] for key in here))
            for key in here:
                if outcomes.get(key) is not Outcome.NOT_RUN:
                    seen[key] = run_id, outcomes.get(key)
                    del pending[key]
        return seen

    def flake_rates(self) -> list[FlakeRate]:
        totals: dict[str, Counter[Outcome]] = defaultdict(Counter)
        for cells in self._counts.values():
            for (_, hardware), counts in cells.items():
                totals[hardware] += counts
        return [
            FlakeRate(hardware, counts[Outcome.FLAKY], executed, counts[Outcome.FLAKY] / executed)
            for hardware, counts in sorted(totals.items())
            if (executed := counts.total() - sum(counts[one] for one in _NOT_EXECUTED))
        ]

    def flaky_tests(self) -> list[FlakyTest]:
        """The most often flaky first."""
        times = Counter(
            (result.suite, result.test, result.hardware)
            for run_id in (self._run_id, *self._earlier)
            for result in self._having(run_id, [Outcome.FLAKY]).values()
        )
        ranked = sorted(times.items(), key=lambda entry: (-entry[1], entry[0]))
        return [FlakyTest(*test, runs) for test, runs in ranked]

    def skipped_everywhere(self) -> list[Unrun]:
        """Hardware that this run lacks speaks through the last run that had it."""
        skipped = {key[0]: r for key, r in self._having(self._run_id, [Outcome.SKIPPED]).items()}
        heard: set[tuple[str, str]] = set()
        for run_id in (self._run_id, *self._earlier):
            if cells := self._counts[run_id].keys() - heard:
                heard |= cells
                found = queries.outcomes_of(self._connection, run_id, skipped)
                for (test_id, hardware), outcome in found.items():
                    ours = test_id in skipped and (skipped[test_id].suite, hardware) in cells
                    if ours and outcome is not Outcome.SKIPPED:
                        del skipped[test_id]
        unrun = (Unrun(one.suite, one.test, first_line(one.message)) for one in skipped.values())
        return sorted(unrun, key=lambda one: (one.suite, one.test))

    def _having(self, run_id: int, outcomes: Iterable[Outcome]) -> dict[_Key, Result]:
        cells = self._counts[run_id].values()
        present = [one for one in outcomes if any(counts[one] for counts in cells)]
        return queries.with_outcome(self._connection, run_id, present) if present else {}


def _turn(
    result: Result, outcome: Outcome, previous: Outcome | None, run_id: int, message: str = ""
) -> Turn:
    place = result.suite, result.test, result.hardware
    return Turn(*place, outcome, previous, run_id, first_line(message))


def _in_order(turns: Iterable[Turn]) -> list[Turn]:
    return sorted(turns, key=lambda turn: (turn.suite, turn.test, turn.hardware))
