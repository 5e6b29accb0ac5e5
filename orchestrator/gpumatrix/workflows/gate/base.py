"""The base's side of a gate: which tests it has, and how they fare there."""

from __future__ import annotations

import dataclasses
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from gpumatrix import defaults
from gpumatrix.analysis.compare import classify, in_shared_teardown
from gpumatrix.engine import Job, Session
from gpumatrix.engine.sinks import Tests
from gpumatrix.model import (
    BAD_OUTCOMES,
    FindingKind,
    Incident,
    Outcome,
    Result,
    ResultKey,
    Run,
    RunKind,
    Target,
    Verdict,
)
from gpumatrix.model.fingerprint import disproof
from gpumatrix.store.fingerprints import fingerprints_of
from gpumatrix.store.gate_queries import results_for
from gpumatrix.workflows.gate.tree import Tree

_log = logging.getLogger(__name__)

_RUNS_CONSULTED = 20
_LEAST_PATIENCE = 30.0


def by_target(keys: Iterable[ResultKey]) -> dict[Target, set[str]]:
    tests: dict[Target, set[str]] = defaultdict(set)
    for target, test in keys:
        tests[target].add(test)
    return dict(tests)


class Base:
    """Answers questions about the merge base. It is built and run only when one needs that."""

    def __init__(self, session: Session, tree: Tree, head: Run) -> None:
        self._session, self.tree, self._head = session, tree, head
        self._answers: dict[ResultKey, Result] = {}
        #: The tests whose answer comes from a stored run.
        self.recalled: set[ResultKey] = set()
        self._proofs: dict[int, set[Target]] = {}
        self._whole: dict[frozenset[Target], list[Incident]] = {}
        #: The results of its whole runs that a class's, a module's or the session's teardown has.
        self.teardowns: list[Result] = []
        self.whole_seconds = 0.0  # that the last of those runs took

    @cached_property
    def collected(self) -> Tests:
        """Builds the base and collects it, wherever the head has run."""
        used = {device.hardware for device in self._session.store.devices(self._head.id)}
        suites = [
            name
            for name, suite in self._session.suites.items()
            if name in self._head.suites and name in self.tree.suites
            if not suite.hardware or used.intersection(suite.hardware)
        ]
        if not (suites and used):
            return Tests()
        job = dataclasses.replace(self.tree.job, suites=suites, hardware=sorted(used))
        return self._session.collect(job)

    @cached_property
    def uncollected(self) -> dict[ResultKey, Result]:
        """The files, folders and conftests that the base cannot import, or skips as a whole."""
        return {result.key: result for result in self.collected.results}

    @cached_property
    def problems(self) -> dict[Target, Incident]:
        """Why pytest could not even start, where it could not."""
        return {
            incident.target: incident
            for incident in self.collected.incidents
            if incident.target and incident.effect is not Verdict.PASS
        }

    @cached_property
    def gpus(self) -> dict[ResultKey, int]:
        """The base's tests, and the number of devices that each needs."""
        return {
            ResultKey(target, t.id): t.gpus
            for target, tests in self.collected.items()
            for t in tests
        }

    def obstacle(self, key: ResultKey) -> Result | None:
        """The file or folder that keeps a test from being collected on the base."""
        target, test = key
        if key in self.uncollected or key in self.gpus:
            return self.uncollected.get(key)
        whole_target = target not in self.collected
        for (its_target, path), result in self.uncollected.items():
            inside = whole_target or test.startswith((f"{path}::", f"{path}/"))
            if inside and its_target == target:
                return result
        return None

    def answers(self, heads: Sequence[Result]) -> dict[ResultKey, Result | None]:
        """The base's result for each, from the store or else by running it; None if it has none."""
        missing = self._recall(heads)
        while missing:  # more than once under pytest's --maxfail
            run = self._session.execute(self._job(missing))
            if run.interrupted:
                raise KeyboardInterrupt
            self._learn(self._session.store.results(run.id))
            left = [head for head in missing if head.key not in self._answers]
            missing = left if len(left) < len(missing) else []
        return self._known(heads)

    def run_whole(self, targets: Collection[Target]) -> list[Incident]:
        """What a run of all their tests, as one job, shows beside those. Each is run once."""
        wanted = frozenset(targets).intersection(self.collected)
        for ran, incidents in self._whole.items():
            if wanted <= ran:
                return incidents
        if not wanted:
            return []
        suites, hardware = sorted({t.suite for t in wanted}), sorted({t.hardware for t in wanted})
        job = dataclasses.replace(self.tree.job, suites=suites, hardware=hardware, retries=0)
        began = time.monotonic()
        run = self._session.execute(job)
        self.whole_seconds = time.monotonic() - began
        if run.interrupted:
            raise KeyboardInterrupt
        self.learn_teardowns(self._session.store.results(run.id, fails_run=True))
        return self._whole.setdefault(wanted, self._session.store.incidents(run.id))

    def learn_teardowns(self, results: Iterable[Result]) -> None:
        self.teardowns += (r for r in results if r.fails_run and in_shared_teardown(r))

    def glance(self, heads: Sequence[Result]) -> dict[ResultKey, Result | None]:
        """Like ``answers``, for tests that pass on the head: one that hangs is not waited for."""
        if missing := self._recall(heads):
            patience = max(_LEAST_PATIENCE, 10 * max(head.duration for head in missing))
            self._learn(self._session.probe(_impatient(self._job(missing), patience)).results)
        return self._known(heads)

    def skips(self, keys: Collection[ResultKey], job: Job) -> set[ResultKey]:
        """Those that the base skips, or whose ids it makes up anew in each process.

        ``job`` is one for the base that has their targets.
        """
        known = self.known_to_skip(keys)
        if only := by_target(key for key in keys if key not in known):
            hardware = sorted({target.hardware for target in only})
            job = dataclasses.replace(job, only=only, hardware=hardware, retries=0)
            results, incidents = self._session.probe(_impatient(job, _LEAST_PATIENCE))
            known |= {result.key for result in results if result.outcome is Outcome.SKIPPED}
            if all(incident.effect is not Verdict.INCOMPLETE for incident in incidents):
                known |= set(keys) - {result.key for result in results}
        return known

    def known_to_skip(self, keys: Collection[ResultKey]) -> set[ResultKey]:
        """Those that a stored run proves it of."""
        skipped = {
            result.key
            for run in (self._stored_runs if keys else ())
            if (proven := self._proven(run))
            for result in self._session.store.results(
                run.id, outcomes=[Outcome.SKIPPED], with_attempts=False
            )
            if result.target in proven and not result.is_left_out
        }
        return skipped.intersection(keys)

    def known_to_fail(self) -> set[ResultKey]:
        """What has failed on this commit. That needs no proof: it only orders the work."""
        outcomes = [*BAD_OUTCOMES, Outcome.XFAILED]
        store = self._session.store
        return {
            result.key
            for run in self._stored_runs
            for result in store.results(run.id, outcomes=outcomes, with_attempts=False)
        }

    def _job(self, heads: Sequence[Result]) -> Job:
        return dataclasses.replace(
            self.tree.job,
            only=by_target(head.key for head in heads),
            hardware=sorted({head.hardware for head in heads}),
            # A second attempt tells a flaky test, and which numbers in a message are random.
            retries=max(1, self._session.request.retries),
            hunt_seconds=0.0,
        )

    def _learn(self, results: Iterable[Result]) -> None:
        self._answers |= {result.key: result for result in results if result.is_settled}

    def _known(self, heads: Sequence[Result]) -> dict[ResultKey, Result | None]:
        return {
            key: self._answers.get(key) or self.obstacle(key)
            for key in (head.key for head in heads)
        }

    def _recall(self, heads: Sequence[Result]) -> list[Result]:
        """Take what the store proves, and return the tests that are left to run.

        What would block the change is always run: the base may have broken since, by an outage.
        """
        wanted: Mapping[ResultKey, Result] = {
            key: head
            for head in heads
            if (key := head.key) in self.gpus and key not in self._answers
        }
        for run in self._stored_runs:
            keys = [k for k in wanted if k not in self._answers and k.target in self._proven(run)]
            found = [r for r in results_for(self._session.store, run.id, keys) if not r.is_left_out]
            found = [r for r in found if r.is_settled and not _blocks(wanted[r.key], r)]
            self._learn(found)
            self.recalled.update(result.key for result in found)
        return [head for key, head in wanted.items() if key not in self._answers]

    def _proven(self, run: Run) -> set[Target]:
        """The targets for which a stored run's results are still true of the base."""
        if run.id not in self._proofs:
            proven = self._proofs[run.id] = set()
            for target, stored in fingerprints_of(self._session.store, run.id).items():
                if why := disproof(stored, self.collected.fingerprints.get(target, ())):
                    _log.info("run %d does not stand for the base's %s: %s", run.id, target, why)
                else:
                    proven.add(target)
        return self._proofs[run.id]

    @cached_property
    def _stored_runs(self) -> list[Run]:
        """Runs that may have tested the base. A killed one may have missed an edit to its tree."""
        return self._session.store.runs(
            kind=(RunKind.RUN, RunKind.PROBE),
            commit=self.tree.commit,
            dirty=False,
            finished=True,
            simulated=self._head.simulated,
            limit=_RUNS_CONSULTED,
        )


def _impatient(job: Job, seconds: float) -> Job:
    settings = {
        name: dataclasses.replace(suite, timeout=min(suite.timeout or defaults.TIMEOUT, seconds))
        for name, suite in job.settings.items()
        if not suite.command  # its timeout is for all its tests together
    }
    return dataclasses.replace(job, settings={**job.settings, **settings})


def _blocks(head: Result, base: Result) -> bool:
    found = classify(head, base)
    return found is not None and found.kind is FindingKind.NEW_FAILURE
