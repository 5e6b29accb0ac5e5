"""A bisection from start to end: learn what is wrong at the bad commit, then try others."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from gpumatrix.analysis.compare import summary
from gpumatrix.analysis.timing_rounds import Benchmark, describe
from gpumatrix.engine import Session
from gpumatrix.engine.git import GitError
from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.model import (
    BAD_OUTCOMES,
    DEFAULT_VARIANT,
    Result,
    ResultKey,
    Target,
    Verdict,
)
from gpumatrix.model.bisections import Mark, Symptom
from gpumatrix.model.findings import Speed
from gpumatrix.text import first_line
from gpumatrix.workflows.bisect import judging
from gpumatrix.workflows.bisect.bisector import Trial
from gpumatrix.workflows.bisect.search import Search
from gpumatrix.workflows.gate.repository import Repository
from gpumatrix.workflows.gate.sampling import Sampler, devices_for, sample_of
from gpumatrix.workflows.gate.tree import Tree


@dataclass(frozen=True)
class Step:
    commit: str
    subject: str
    mark: Mark
    reason: str


@dataclass
class Answer:
    test: str
    hardware: str = ""
    simulated: bool = False
    kind: Symptom = Symptom.FAILURE
    steps: list[Step] = field(default_factory=list)
    #: One commit, or several if some could not be tried.
    suspects: list[str] = field(default_factory=list)
    variant: str = DEFAULT_VARIANT


class Sought(NamedTuple):
    """What is wrong at the bad commit, in the terms of a ``CommitSearch``."""

    key: ResultKey
    kind: Symptom
    cause: str
    name: str
    simulated: bool


class _CannotTellError(Exception):
    """The test cannot be run at a commit."""


class Bisection:
    def __init__(
        self,
        session: Session,
        repository: Repository,
        test: str,
        budget: float | None,
        on_step: Callable[[Step], None],
    ) -> None:
        self._session, self._repository, self._on_step = session, repository, on_step
        self._budget = session.matrix.gate.budget if budget is None else budget
        (self._variant,) = session.variants
        self._answer = Answer(test, variant=self._variant)

    def run(self, good: str, bad: str) -> Answer:
        search = Search(self._repository.between(good, bad))
        with self._tree(good) as self._good:
            judge = self._begin(bad)
            while (commit := search.next()) is not None:
                try:
                    with self._tree(commit) as tree:
                        mark, reason, *_ = judge(tree)
                except (_CannotTellError, GitError) as error:
                    mark, reason = Mark.SKIP, first_line(str(error))
                self._step(commit, mark, reason)
                search.record(commit, mark)
        self._answer.suspects = search.suspects
        return self._answer

    @property
    def sought(self) -> Sought:
        """Known once it has run."""
        assert self._symptom is not None
        kind = self._answer.kind
        name = self._benchmark.name if kind is Symptom.SLOWDOWN else ""
        return Sought(self._symptom.key, kind, self._symptom.cause, name, self._answer.simulated)

    def _tree(self, commit: str) -> contextlib.AbstractContextManager[Tree]:
        return judging.without_rules(self._session, self._repository, commit)

    def _begin(self, bad: str) -> Callable[[Tree], Trial]:
        """Check both ends, and return what judges the commits between them."""
        with self._tree(bad) as tree:
            self._symptom = symptom = self._at_an_end(tree, "--bad")
            if symptom is None:
                hint = "give one test's id as pytest prints it, with its parameters"
                raise UsageError(f"--bad {tree.short} has no test {self._answer.test}", hint)
            self._answer.hardware = symptom.hardware
            self._answer.simulated = devices_for(self._session, symptom, 1)[0].simulated
            if symptom.outcome in BAD_OUTCOMES:
                self._step(bad, Mark.BAD, summary(symptom))
                self._check_good_end()
                return self._by_failure
            if not sample_of(symptom):
                raise UsageError(
                    f"--bad {tree.short}: the test neither fails nor measures anything on "
                    f"{symptom.hardware}; its outcome is {symptom.outcome}"
                )
            self._measure_ends(tree, symptom)
            return self._by_speed

    def _at_an_end(self, tree: Tree, option: str) -> Result | None:
        try:
            return self._result(tree)
        except _CannotTellError as error:
            raise GpumatrixError(f"{option} {tree.short}: {error}") from None

    def _check_good_end(self) -> None:
        result = self._at_an_end(self._good, "--good")
        if result is not None and result.outcome in BAD_OUTCOMES:
            raise UsageError(
                f"--good {self._good.short}: the test goes wrong there too: {summary(result)}",
                "name a commit at which it passes",
            )
        self._step(self._good.commit, Mark.GOOD, result.outcome if result else "no such test yet")

    def _result(self, tree: Tree) -> Result | None:
        """The test's own result, or that of the file that keeps it from being collected."""
        hardware = self._hardware()
        suites = list(tree.suites)[:1]
        if not suites:
            return None
        job = dataclasses.replace(
            tree.job,
            hardware=[hardware],
            only={Target(suites[0], self._variant, hardware): self._ids()},
        )
        results, incidents = self._session.probe(job)
        for incident in incidents:
            if incident.effect is not Verdict.PASS:
                raise _CannotTellError(f"{incident.message}\n{incident.log}".strip())
        results.sort(key=lambda result: (result.outcome not in BAD_OUTCOMES, result.test))
        own = (result for result in results if result.test in self._ids())
        return next(own, None) or next(iter(results), None)

    def _ids(self) -> set[str]:
        """pytest's ids start at its rootdir, which may lie above or below where we are."""
        file, separator, name = self._answer.test.partition("::")
        parts = (self._session.request.root / file).resolve().parts
        return {"/".join(parts[start:]) + separator + name for start in range(1, len(parts))}

    def _hardware(self) -> str:
        asked = self._session.request.hardware
        kinds = [self._session.matrix.hardware_name(name) or name for name in asked]
        kinds = kinds or sorted({device.hardware for device in self._session.devices})
        if len(kinds) != 1:
            hint = f"choose one of {', '.join(kinds)}" if kinds else "the pool has no device"
            raise UsageError("--hardware: a bisection runs on one kind of hardware", hint)
        return kinds[0]

    def _by_failure(self, tree: Tree) -> Trial:
        result = self._result(tree)
        assert self._symptom is not None
        if result is None:
            return Trial(Mark.GOOD, "no such test yet")
        return judging.by_failure(result, self._symptom)

    def _measure_ends(self, bad: Tree, result: Result) -> None:
        matrix, wanted = self._session.matrix, list(sample_of(result))
        planned = self._session.collect(dataclasses.replace(bad.job, hardware=[result.hardware]))
        gpus = max(t.gpus for tests in planned.values() for t in tests if t.id == result.test)
        self._devices = devices_for(self._session, result, gpus)
        facts = result.facts.on(result.target)
        thresholds = dict.fromkeys(wanted, matrix.threshold_for(result.test, facts))
        sampler = Sampler(self._session, self._devices, self._good.job, bad.job)
        comparisons = judging.compare_ends(sampler, thresholds, matrix.gate.alpha, self._budget)
        if not comparisons:
            why = judging.why_untimed(sampler)
            raise UsageError(f"--good {self._good.short} cannot be timed: {why}")
        worst = max(comparisons, key=lambda each: (each.verdict == Speed.SLOWER, each.ratio))
        if worst.verdict != Speed.SLOWER:
            raise UsageError(
                f"--bad {bad.short}: the test passes, and is not measurably slower than at "
                f"--good {self._good.short}: {describe(worst)}"
            )
        self._answer.kind = Symptom.SLOWDOWN
        self._benchmark = Benchmark(worst.suite, worst.test, worst.name, worst.variant)
        self._ratio = worst.ratio
        self._step(bad.commit, Mark.BAD, describe(worst))

    def _by_speed(self, tree: Tree) -> Trial:
        key = self._benchmark
        if key.suite not in tree.suites:
            return Trial(Mark.SKIP, "no such test")
        sampler = Sampler(self._session, self._devices, self._good.job, tree.job)
        return judging.by_speed(sampler, {key: self._ratio}, self._budget)[key]

    def _step(self, commit: str, mark: Mark, reason: str) -> None:
        step = Step(commit, self._repository.subject(commit), mark, str(reason))
        self._answer.steps.append(step)
        self._on_step(step)
