"""A run's outcomes beside those of the runs before it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection

from gpumatrix.analysis.suggest import EXPECTATION
from gpumatrix.model import BAD_OUTCOMES, DEFAULT_VARIANT, Outcome, Result, ResultKey, Target
from gpumatrix.model.checks import CHECK_NAMES
from gpumatrix.model.keys import COMMAND
from gpumatrix.store import history_queries as queries
from gpumatrix.text import file_of, first_line

_Key = tuple[int, str]  # a test's id in the store, and the hardware
PASSES = (Outcome.PASSED, Outcome.FLAKY, Outcome.XPASSED)
_NOT_EXECUTED = (Outcome.SKIPPED, Outcome.NOT_RUN)


@dataclass(frozen=True, slots=True)
class Turn:
    """A test that fails and did not, that goes wrong in another way, or that is fixed."""

    suite: str
    test: str
    hardware: str
    outcome: Outcome
    previous: Outcome | None  # None: the test is new
    previous_run: int
    message: str = ""
    variant: str = DEFAULT_VARIANT

    @property
    def target(self) -> Target:
        return Target(self.suite, self.variant, self.hardware)

    @property
    def key(self) -> ResultKey:
        return ResultKey(self.target, self.test)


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
    variant: str = DEFAULT_VARIANT

    @property
    def target(self) -> Target:
        return Target(self.suite, self.variant, self.hardware)


@dataclass(frozen=True, slots=True)
class Unrun:
    suite: str
    test: str
    reason: str
    variant: str = DEFAULT_VARIANT


class Window:
    """A run and the runs before it in its track's history, newest first."""

    def __init__(self, connection: Connection, run_id: int, earlier: Sequence[queries.Past]):
        self._connection = connection
        self._run_id = run_id
        self._earlier = [past.id for past in earlier if not past.pruned]
        self._all = [run_id, *(past.id for past in earlier)]
        self._nearest = queries.outcome_counts(connection, [run_id, *self._earlier[:1]])

    @cached_property
    def _counts(self) -> dict[int, dict[Target, Counter[Outcome]]]:
        return queries.outcome_counts(self._connection, self._all)

    def _cells(self, run_id: int) -> dict[Target, Counter[Outcome]]:
        """Most questions are settled by the run before, and the others then stay unread."""
        return self._nearest[run_id] if run_id in self._nearest else self._counts[run_id]

    def turns(self) -> tuple[list[Turn], list[Turn]]:
        """The newly failing and the newly fixed.

        Each test is compared with the last run that got to it, so a night without some
        hardware, or with an import error, does not turn old failures into new ones.
        """
        failing = self._having(self._run_id, BAD_OUTCOMES)
        return self._new(failing), _in_order(self._fixed(failing))

    def newly_failing(self, test_ids: Collection[int] | None = None) -> list[Turn]:
        """The first half of ``turns``, which is the cheaper one. ``test_ids`` confines it."""
        return self._new(self._having(self._run_id, BAD_OUTCOMES, test_ids))

    def _new(self, failing: dict[_Key, Result]) -> list[Turn]:
        return _in_order(
            _turn(failing[key], failing[key].outcome, previous, run_id, failing[key].message)
            for key, (run_id, previous) in self._last_seen(failing).items()
            if not same_kind(previous, failing[key].outcome)
        )

    def _fixed(self, failing: dict[_Key, Result]) -> list[Turn]:
        known = dict(failing)
        for run_id in self._earlier:  # most failures last for many runs, and are read once
            if present := self._present(run_id, BAD_OUTCOMES):
                known |= queries.with_outcome_besides(self._connection, run_id, present, known)
        once = {key: result for key, result in known.items() if key not in failing}
        lately = {k: seen for k, seen in self._last_seen(once).items() if seen[1] in BAD_OUTCOMES}
        now = queries.outcomes_of(self._connection, self._run_id, (key[0] for key in lately))
        # A file has a result of its own only while it cannot be collected.
        files = {once[key].test for key in lately if "::" not in once[key].test}
        collected = {
            ResultKey(result.target, file_of(result.test))
            for result in queries.in_files(self._connection, self._run_id, files)
        }
        fixed = []
        for key, (run_id, previous) in lately.items():
            was = once[key]
            # A command has one only while it goes wrong as a whole.
            has_run = was.test == COMMAND and was.target in self._cells(self._run_id)
            back = has_run or was.key in collected
            outcome = now.get(key, Outcome.PASSED if back else Outcome.NOT_RUN)
            if outcome in PASSES:
                fixed.append(_turn(was, outcome, previous, run_id))
        return fixed

    def _last_seen(self, wanted: dict[_Key, Result]) -> dict[_Key, tuple[int, Outcome | None]]:
        seen: dict[_Key, tuple[int, Outcome | None]] = {}
        pending = dict(wanted)
        for run_id in self._earlier:
            if not pending:
                break
            cells = self._cells(run_id)
            here = [key for key, one in pending.items() if one.target in cells]
            ids, hardware = {key[0] for key in here}, {key[1] for key in here}
            outcomes = queries.outcomes_of(self._connection, run_id, ids, hardware)
            absent = (pending[key].key for key in here if key not in outcomes)
            uncollected = queries.uncollected(self._connection, run_id, absent)
            for key in here:
                # A check's budget leaves most tests out on most nights.
                put_off = (
                    outcomes.get(key) is Outcome.SKIPPED and pending[key].variant in CHECK_NAMES
                )
                if put_off or (uncollected and pending[key].key in uncollected):
                    seen.setdefault(key, (run_id, None))  # unless an earlier run got to it
                elif outcomes.get(key) is not Outcome.NOT_RUN:
                    seen[key] = run_id, outcomes.get(key)
                    del pending[key]
        return seen

    def flake_rates(self) -> list[FlakeRate]:
        totals: dict[str, Counter[Outcome]] = defaultdict(Counter)
        for cells in self._counts.values():
            for target, counts in cells.items():
                totals[target.hardware] += counts
        return [
            FlakeRate(hardware, counts[Outcome.FLAKY], executed, counts[Outcome.FLAKY] / executed)
            for hardware, counts in sorted(totals.items())
            if (executed := counts.total() - sum(counts[one] for one in _NOT_EXECUTED))
        ]

    def flaky_tests(self) -> list[FlakyTest]:
        """The most often flaky first."""
        times = queries.times_flaky(self._connection, [self._run_id, *self._earlier])
        found = (
            FlakyTest(**key.target._asdict(), test=key.test, runs=runs)
            for key, runs in times.items()
        )
        return sorted(found, key=lambda one: (-one.runs, one.suite, one.test, one.target))

    def skipped_everywhere(self) -> list[Unrun]:
        """Hardware that this run lacks speaks through the last run that had it."""
        results = self._having(self._run_id, [Outcome.SKIPPED])
        skipped = {key[0]: r for key, r in results.items() if not r.is_left_out}
        heard: set[Target] = set()
        for run_id in (self._run_id, *self._earlier):
            if cells := self._cells(run_id).keys() - heard:
                heard |= cells
                found = queries.outcomes_of(self._connection, run_id, skipped)
                for (test_id, hardware), outcome in found.items():
                    one = skipped.get(test_id)
                    ours = one and one.target._replace(hardware=hardware) in cells
                    if ours and outcome is not Outcome.SKIPPED:
                        del skipped[test_id]
        unrun = (
            Unrun(one.suite, one.test, first_line(one.message), one.variant)
            for one in skipped.values()
        )
        return sorted(unrun, key=lambda one: (one.suite, one.test, one.variant))

    def _present(self, run_id: int, outcomes: Iterable[Outcome]) -> list[Outcome]:
        cells = self._cells(run_id).values()
        return [one for one in outcomes if any(counts[one] for counts in cells)]

    def _having(
        self, run_id: int, outcomes: Iterable[Outcome], test_ids: Collection[int] | None = None
    ) -> dict[_Key, Result]:
        present = self._present(run_id, outcomes)
        return queries.with_outcome(self._connection, run_id, present, test_ids) if present else {}


def same_kind(previous: Outcome | None, outcome: Outcome) -> bool:
    """Whether one rule would expect both: a failure that has become a crash is news."""
    return previous in BAD_OUTCOMES and EXPECTATION[previous] == EXPECTATION[outcome]


def _turn(
    result: Result, outcome: Outcome, previous: Outcome | None, run_id: int, message: str = ""
) -> Turn:
    place = result.suite, result.test, result.hardware
    return Turn(*place, outcome, previous, run_id, first_line(message), result.variant)


def _in_order(turns: Iterable[Turn]) -> list[Turn]:
    return sorted(turns, key=lambda turn: (turn.suite, turn.test, turn.target))
