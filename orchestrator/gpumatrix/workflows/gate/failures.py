"""The gate's comparison of failures: which are the change's, and which has it fixed."""

from __future__ import annotations

import dataclasses
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from gpumatrix.analysis.compare import (
    classify,
    finding,
    in_shared_teardown,
    is_old_teardown,
    summary,
)
from gpumatrix.analysis.compare_reruns import conclude, may_be_chance, needs_reruns
from gpumatrix.analysis.reruns import Attempts, Question, Reruns, Setting
from gpumatrix.analysis.suspect import Answer
from gpumatrix.analysis.timing import head_goes_first
from gpumatrix.engine import Job, Session
from gpumatrix.model import Attempt, Finding, FindingKind, Outcome, Result, ResultKey, Target
from gpumatrix.model.messages import Planned
from gpumatrix.store.gate_history import outcomes_in
from gpumatrix.text import count
from gpumatrix.workflows.gate.base import Base
from gpumatrix.workflows.gate.sampling import devices_for

_log = logging.getLogger(__name__)

_FIX_SECONDS = 60.0
_ROUNDS_BETWEEN_NEWS = 10


class Allowance:
    """What a gate has left of its ``alpha``, and of its seconds for reruns."""

    def __init__(self, alpha: float, seconds: float) -> None:
        self.alpha, self.seconds, self.budget = alpha, seconds, seconds

    def take_alpha(self) -> float:
        """Half of what is left, so that all comparisons together stay within the whole."""
        self.alpha /= 2
        return self.alpha


class FailureCheck:
    """Judges the head's failures, by rerunning them on both sides where chance may have a part.

    ``processes`` is what the head's jobs have filled in, and ``recent`` is the history's runs.
    """

    def __init__(
        self,
        session: Session,
        base: Base,
        allowance: Allowance,
        processes: Mapping[ResultKey, Sequence[Planned]],
        recent: Collection[int],
        say: Callable[[str], None],
    ) -> None:
        self._session, self._base, self._allowance = session, base, allowance
        self._processes, self._recent, self._say = processes, recent, say
        self._durations: dict[Target, Mapping[str, float]] = {}

    def judge(self, heads: Sequence[Result]) -> dict[ResultKey, Finding | None]:
        """``heads`` have failed, or have failed and then passed."""
        bases = self._base.answers([head for head in heads if not _expected(head)])
        judged = {head.key: classify(head, bases.get(head.key)) for head in heads}
        for head in heads:
            if head.key in self._base.gpus and bases.get(head.key, head) is None:
                message = f"{summary(head)}\nthe base has this test, but could not be run"
                judged[head.key] = finding(FindingKind.INCONCLUSIVE, head, message)
        judged |= self.old_teardowns(heads, judged)
        past = outcomes_in(self._session.store, self._recent, list(bases))
        pairs = {h.key: (h, b) for h in heads if (b := bases.get(h.key)) and needs_reruns(h, b)}
        unsteady = {_cause(h) for h, b in pairs.values() if Outcome.FLAKY in (h.outcome, b.outcome)}
        for key, (head, base) in list(pairs.items()):
            doubted = _cause(head) in unsteady or past[key] & {Outcome.PASSED, Outcome.FLAKY}
            old = (found := judged[key]) and found.kind is FindingKind.BROKEN_ON_BASE
            if old and key in self._base.recalled and len(base.failures) > 1 and not doubted:
                _log.info("%s on %s is old, by a stored run of the base", key.test, key.target)
                del pairs[key]
        if not pairs:
            return judged
        questions = [self._question(*pairs[key], Outcome.FLAKY in past[key]) for key in pairs]
        reruns = Reruns(questions, self._allowance.take_alpha())
        self._say(f"rerunning {count(len(pairs), 'test')}, base and head in turn")
        sides = Job(), self._base.tree.job
        self._run(reruns, sides, [head for head, _ in pairs.values()], self._allowance.seconds)
        for key, case in reruns.cases.items():
            tallies = f"{case.suspect.head} runs, against {case.suspect.base}"
            _log.info("%s on %s is %s: it failed in %s", key.test, key.target, case.answer, tallies)
            judged[key] = conclude(case, *pairs[key])
        return judged

    def old_teardowns(
        self, heads: Sequence[Result], judged: Mapping[ResultKey, Finding | None]
    ) -> dict[ResultKey, Finding | None]:
        """A shared teardown fails for whichever test comes last, and perhaps only after others."""
        blamed = [
            head
            for head in filter(in_shared_teardown, heads)
            if (found := judged.get(head.key)) and found.kind is FindingKind.NEW_FAILURE
        ]
        self._base.run_whole({head.target for head in blamed})
        alone = self._base.answers(blamed)
        return {
            head.key: finding(FindingKind.BROKEN_ON_BASE, head, summary(head))
            for head in blamed
            if is_old_teardown(head, alone[head.key], self._base.teardowns)
        }

    def lucky(self, fixes: Sequence[tuple[Result, Result]], alpha: float) -> set[ResultKey]:
        """Of the tests that passed on the head and failed on the base, those that do not again."""
        doubtful = [
            (head, base)
            for head, base in fixes
            if may_be_chance(base, head) and base.failures[-1].outcome is not Outcome.TIMEOUT
        ]
        questions = [
            Question(h.key, b.attempts, h.attempts, _cause(b), False, self._is_repeatable(h.key))
            for h, b in doubtful
        ]
        reruns = Reruns(questions, alpha, steady_only=True)
        seconds = min(_FIX_SECONDS, self._allowance.seconds)
        self._run(reruns, (self._base.tree.job, Job()), [base for _, base in doubtful], seconds)
        return {key for key, case in reruns.cases.items() if case.answer is not Answer.NEW}

    def _question(self, head: Result, base: Result, known_flake: bool) -> Question:
        key = head.key

        def original() -> Setting:
            ran = [test.id for test in self._processes.get(key, ())]
            return tuple(ran[: ran.index(key.test)] if key.test in ran else ran)

        def seconds_of(setting: Setting) -> float:
            return sum(self._durations_of(key.target).get(test, 0.0) for test in setting)

        setting: Setting | None = None
        own = next((t for t in self._processes.get(key, ()) if t.id == key.test), None)
        if own and own.ordered:
            group = {test.id for test in self._processes[key] if test.group == own.group}
            setting = tuple(test for test in original() if test in group)
        elif head.polluter:
            setting = (head.polluter,)
        elif head.fails_run and head.deciding and not head.deciding.failure:
            setting = ()  # it passes only while no other file is imported
        repeatable = self._is_repeatable(key) and not (own and own.ordered)
        about = _cause(head), known_flake, repeatable, setting, original, seconds_of
        return Question(key, head.attempts, base.attempts, *about)

    def _is_repeatable(self, key: ResultKey) -> bool:
        return self._session.suites[key.target.suite].command is None

    def _durations_of(self, target: Target) -> Mapping[str, float]:
        if target not in self._durations:
            suite, variant, hardware = target
            store, simulated = self._session.store, self._session.simulated
            self._durations[target] = store.durations(suite, hardware, simulated, variant)
        return self._durations[target]

    def _run(
        self, reruns: Reruns, sides: tuple[Job, Job], failed: Sequence[Result], seconds: float
    ) -> None:
        """``sides`` begins with the one on which the tests have failed."""
        began = time.monotonic()
        while batches := reruns.batches(seconds - (time.monotonic() - began)):
            devices = self._devices(failed)
            for batch in batches:
                wanted, got = (batch.head, batch.base), list[Attempts]([{}, {}])
                for side in (0, 1) if head_goes_first(reruns.rounds) else (1, 0):
                    job = dataclasses.replace(sides[side], devices=devices)
                    got[side] = self._attempts(job, batch.setting, wanted[side])
                reruns.add(batch, *got)
            answers = Counter(case.suspect.answer for case in reruns.cases.values())
            if answers[Answer.NEW] and self._session.request.fail_fast:
                break
            if reruns.rounds % _ROUNDS_BETWEEN_NEWS == 0:
                self._say(f"{answers[Answer.OPEN]:,} still open after {reruns.rounds} rounds")
        self._allowance.seconds -= time.monotonic() - began

    def _devices(self, failed: Sequence[Result]) -> list[str]:
        """Both sides get the same cards, so that a weak one cannot pass for a difference."""
        by_hardware: dict[str, list[Result]] = defaultdict(list)
        for result in failed:
            by_hardware[result.hardware].append(result)
        chosen = []
        for results in by_hardware.values():
            failures = {a.device: a for result in results for a in result.failures[:1]}
            cards = Counter(a.device for result in results for a in result.failures[:1])
            likeliest = tuple(failures[card] for card, _ in cards.most_common(1))
            gpus = max(self._base.gpus.get(result.key, 1) for result in results)
            example = dataclasses.replace(results[0], attempts=likeliest)
            chosen += devices_for(self._session, example, gpus)
        return [device.id for device in chosen]

    def _attempts(
        self, side: Job, setting: Setting | None, wanted: Mapping[ResultKey, int]
    ) -> Attempts:
        """One new process for each target, in which every test runs as often as is wanted."""
        if not (wanted and side.devices):
            return {}
        only = {target: list(setting or ()) for target, _ in wanted}
        for (target, test), repeats in sorted(wanted.items()):
            only[target] += [test] * repeats
        job = dataclasses.replace(
            side,
            only=only,
            in_sequence=True,
            own_files=setting is None,
            hardware=sorted({target.hardware for target in only}),
            retries=0,
            fail_fast=False,
        )
        results = self._session.probe(job).results
        sound = {device.id for device in self._session.devices}
        attempts: dict[ResultKey, list[Attempt]] = defaultdict(list)
        for result in results:
            attempts[result.key] += (each for each in result.attempts if each.device in sound)
        return attempts


def _expected(head: Result) -> bool:
    return head.outcome is Outcome.FLAKY and head.rule is not None


def _cause(result: Result) -> str:
    failure = result.failures[0].failure if result.failures else None
    return failure.cause if failure else ""
