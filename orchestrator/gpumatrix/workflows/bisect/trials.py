"""Tries one commit for many searches at once, and not beyond a deadline."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Iterable, Mapping, Sequence

from gpumatrix.analysis.compare import summary
from gpumatrix.analysis.timing_rounds import Benchmark, describe
from gpumatrix.engine import Job, Session
from gpumatrix.engine.git import GitError
from gpumatrix.errors import UsageError
from gpumatrix.model import Incident, IncidentKind, Outcome, Result, ResultKey, Verdict
from gpumatrix.model.bisections import Mark, Symptom
from gpumatrix.model.findings import Speed
from gpumatrix.model.results import Phase
from gpumatrix.store.history_queries import parents_of
from gpumatrix.text import first_line
from gpumatrix.workflows.bisect import judging
from gpumatrix.workflows.bisect.bisector import Trial
from gpumatrix.workflows.bisect.cases import Case
from gpumatrix.workflows.gate.base import by_target
from gpumatrix.workflows.gate.repository import Repository
from gpumatrix.workflows.gate.sampling import Sampler, devices_for

#: A commit is bad only if the test fails so often in a row.
ATTEMPTS = 3
_TIME_IS_UP = "the time was up"
_TREES_KEPT = 3  # with their builds, since the last commits are tried twice
#: Any other incident comes from the pool, and says nothing about the commit.
_OF_THE_COMMIT = (IncidentKind.SETUP_FAILED, IncidentKind.CANNOT_START, IncidentKind.PROCESS_DIED)

#: A trial, or else why there was none this time.
Answer = Trial | str


class Trials(contextlib.AbstractContextManager["Trials"]):
    def __init__(self, session: Session, repository: Repository, deadline: float) -> None:
        """``deadline`` is by ``time.monotonic``."""
        self._session, self._repository, self._deadline = session, repository, deadline
        self._trees: dict[str, tuple[Job, contextlib.ExitStack]] = {}
        self._gpus: dict[ResultKey, int] = {}

    def __exit__(self, *exception: object) -> None:
        for _, cleanup in self._trees.values():
            cleanup.close()

    def run(self, commit: str, cases: Sequence[Case]) -> list[Answer]:
        """An answer for each. Slowdowns must share their hardware and good end, and come alone."""
        try:
            if cases[0].search.kind is Symptom.FAILURE:
                return self._test(commit, cases)
            return self._time(commit, cases)
        except GitError as error:
            return [Trial(Mark.SKIP, first_line(error.message))] * len(cases)
        except UsageError as error:  # that commit's matrix asks for something that is not here
            return [f"at commit {commit[:10]}, {first_line(error.message)}"] * len(cases)

    def _job(self, commit: str, keys: Iterable[ResultKey]) -> Job:
        if commit in self._trees:
            self._trees[commit] = self._trees.pop(commit)
        else:
            if len(self._trees) == _TREES_KEPT:
                self._trees.pop(next(iter(self._trees)))[1].close()
            cleanup = contextlib.ExitStack()
            export = judging.without_rules(self._session, self._repository, commit)
            self._trees[commit] = cleanup.enter_context(export).job, cleanup
        only = by_target(keys)
        return dataclasses.replace(
            self._trees[commit][0],
            only=only,
            own_files=True,
            hardware=sorted({target.hardware for target in only}),
            retries=ATTEMPTS - 1,
            hunt_seconds=0,
            deadline=self._deadline,
        )

    def _test(self, commit: str, cases: Sequence[Case]) -> list[Answer]:
        job = self._job(commit, map(_to_run, cases))
        results, incidents = self._session.probe(job)
        found = {result.key: result for result in results}
        if time.monotonic() >= self._deadline:  # a build that was stopped has not failed
            incidents = [Incident(IncidentKind.STOPPED, _TIME_IS_UP, Verdict.INCOMPLETE)]
        return [_of_failure(commit, case, found, incidents) for case in cases]

    def _time(self, commit: str, cases: Sequence[Case]) -> list[Answer]:
        searches, gate = [case.search for case in cases], self._session.matrix.gate
        first, keys = searches[0], [one.key for one in searches]
        assert first.good is not None
        good, head = self._job(first.good, keys), self._job(commit, keys)
        if not self._gpus.keys() >= set(keys):
            collected = self._session.collect(good)
            self._gpus |= {ResultKey(t, p.id): p.gpus for t in collected for p in collected[t]}
        ran = cases[0].result or Result(first.test, first.suite, first.hardware, Outcome.NOT_RUN)
        devices = devices_for(self._session, ran, max(self._gpus.get(key, 1) for key in keys))
        if not devices:
            return [f"no node has enough {first.hardware}"] * len(cases)
        sampler = Sampler(self._session, devices, good, head)
        budget = min(gate.budget, self._deadline - time.monotonic())
        names = [Benchmark(one.suite, one.test, one.name, one.variant) for one in searches]
        if first.ratio is None:
            # The commits must account for most of what the nightlies saw.
            sizes = {n: (c.nightly_ratio - 1) * 0.75 for n, c in zip(names, cases, strict=True)}
            trials = _at_the_ends(sampler, sizes, gate.alpha, budget)
        else:
            ratios = {n: one.ratio or 1 for n, one in zip(names, searches, strict=True)}
            trials = judging.by_speed(sampler, ratios, budget)
        cut = _TIME_IS_UP if time.monotonic() >= self._deadline else _trouble(sampler.incidents)
        answers = [trials[name] for name in names]
        return [cut if isinstance(cut, str) and one.mark is Mark.SKIP else one for one in answers]


def _to_run(case: Case) -> ResultKey:
    """A file that could not be imported is collected, and none of its tests has to run."""
    key, attempt = case.search.key, case.result and case.result.deciding
    is_file = attempt and attempt.phase is Phase.COLLECT and key.test.endswith(".py")
    return key._replace(test=f"{key.test}::") if is_file else key


def _of_failure(
    commit: str, case: Case, results: Mapping[ResultKey, Result], incidents: Sequence[Incident]
) -> Answer:
    key = case.search.key
    assert case.result is not None
    if (own := results.get(key)) and own.is_settled:
        return judging.by_failure(own, case.result)
    ours = [i for i in incidents if i.target in (None, key.target)]
    if trouble := _trouble(i for i in ours if i.hardware in (None, key.target.hardware)):
        return trouble
    if own:
        return f"it did not run: {summary(own)}"
    for parent in parents_of(key.test):
        if above := results.get(key._replace(test=parent)):
            return Trial(Mark.SKIP, f"{parent}: {summary(above)}")
    # A file has no result while it can be imported, and a new test has none before it is written.
    is_well = case.is_new_test and commit != case.search.bad
    return Trial(Mark.GOOD if is_well else Mark.SKIP, "it has no result there")


def _trouble(incidents: Iterable[Incident]) -> Answer | None:
    serious = [one for one in incidents if one.effect is not Verdict.PASS]
    for one in serious:
        if one.kind in _OF_THE_COMMIT:
            return Trial(Mark.SKIP, first_line(one.message))
    return first_line(serious[0].message) if serious else None


def _at_the_ends(
    sampler: Sampler, sizes: Mapping[Benchmark, float], alpha: float, budget: float
) -> dict[Benchmark, Trial]:
    comparisons = judging.compare_ends(sampler, sizes, alpha, budget)
    trials = dict.fromkeys(sizes, Trial(Mark.SKIP, judging.why_untimed(sampler)))
    for one in comparisons:
        key, reason = Benchmark(one.suite, one.test, one.name, one.variant), describe(one)
        if one.verdict is Speed.SLOWER:
            trials[key] = Trial(Mark.BAD, reason, ratio=one.ratio)
        elif one.verdict is Speed.INCONCLUSIVE:
            trials[key] = Trial(Mark.SKIP, f"too close to call: {reason}")
        else:
            trials[key] = Trial(Mark.GOOD, reason)
    return trials
