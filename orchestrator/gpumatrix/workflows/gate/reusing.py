"""Decides, before any device is leased, which of a gate's tests need not run."""

from __future__ import annotations

import logging
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpumatrix.analysis.reuse.selection import Selection, files_to_collect
from gpumatrix.engine import Job, Session
from gpumatrix.engine.fingerprinting import completed, rules_in_force
from gpumatrix.engine.input_recorder import ID_LENGTH, files_of, why_unobserved
from gpumatrix.engine.recorded import Recorded, RecordedRuns
from gpumatrix.engine.reuse import Reuse, reused
from gpumatrix.engine.snapshot import File, content_of
from gpumatrix.model import Device, Incident, IncidentKind, Outcome, Run, Target, Verdict
from gpumatrix.model import messages as m
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.inputs import Surroundings
from gpumatrix.store import inputs
from gpumatrix.store.gate_queries import timed_tests
from gpumatrix.text import file_of
from gpumatrix.workflows.gate.tree import Tree

_log = logging.getLogger(__name__)

_TICK = 0.2
_Place = tuple[m.Launch, Device]


class _Proof(NamedTuple):
    recorded: Recorded
    outside: Mapping[str, Collection[str]]


class Reusing:
    """Made before the head runs. ``changed`` are the paths that differ from the base."""

    def __init__(self, session: Session, tree: Tree, job: Job, changed: Collection[str]) -> None:
        self._session, self._store, self._tree, self._changed = (
            session,
            session.store,
            tree,
            changed,
        )
        snapshot = session.snapshot
        self._runs = RecordedRuns(self._store, snapshot.root, files_of(snapshot))
        self._proofs: dict[Target, _Proof] = {}
        places: dict[Target, list[_Place]] = defaultdict(list)
        for launch, device in session.launches(job):
            places[launch.target].append((launch, device))
        #: For ``Job.reuse``.
        self.by_target = self._decide_all(places)

    def keep(self, run: Run) -> None:
        """Store the reasons with the head's run, and say where nothing could be reused."""
        idle: dict[str, list[Target]] = defaultdict(list)
        for target, reuse in self.by_target.items():
            why = {inputs.OTHER_TESTS: reuse.otherwise, **reuse.why}
            inputs.add_reasons(self._store, run.id, target, why)
            if not (reuse.standing or reuse.why):
                idle[reuse.otherwise].append(target)
        for reason, targets in idle.items():
            everywhere = len(targets) == len(self.by_target)
            where = "" if everywhere else f" for {', '.join(map(str, targets))}"
            message = f"No result was reused{where}: {reason}"
            self._store.add_incidents(run.id, [Incident(IncidentKind.SCOPE, message)])

    def needs_base(self, run: Run) -> bool:
        """False if the recordings prove that the base has the same tests, and none differs."""
        store = self._store
        failed = any(each.effect is not Verdict.PASS for each in store.incidents(run.id))
        certain = all(reuse.collected is not None for reuse in self.by_target.values())
        if failed or timed_tests(store, run.id) or not (certain and self.by_target):
            return True
        matrices = self._tree.matrix, self._session.matrix
        files = {os.path.basename(matrix.path) for matrix in matrices if matrix.path}
        if self._tree.matrix_problem or not files.isdisjoint(map(os.path.basename, self._changed)):
            return True
        return not all(self._agrees_with_base(run, target) for target in self.by_target)

    def _agrees_with_base(self, run: Run, target: Target) -> bool:
        recorded, outside = self._proofs[target]
        files = dict(self._runs.files)
        for path in self._changed:
            like = self._session.snapshot.files.get(path, File("", (0, 0, 0)))
            if (self._tree.root / path).is_dir():
                return False  # a submodule
            files[path] = content_of(self._tree.root / path, like._replace(tracked=True))[
                :ID_LENGTH
            ]
        tree = self._tree.root, {path: content for path, content in files.items() if content}
        theirs = recorded.select(
            outside, builds=self._builds(target), outputs=self._session.outputs, tree=tree
        )
        if not theirs.same_collection:
            return False
        seen = set()
        for now in self._store.results(run.id, **target._asdict(), with_attempts=False):
            seen.add(now.test)
            then = recorded.results.get(now.test)
            if then is None or now.fails_run or now.outcome is Outcome.FLAKY:
                return False
            # A test that passes now needs no comparison, unless it may have been fixed.
            alike = now.outcome is then.outcome
            if not (alike and (now.outcome is Outcome.PASSED or now.test not in theirs.tests)):
                return False
        elsewhere = {key.test for key in self._session.sharding.elsewhere if key.target == target}
        return recorded.recording.collected.keys() <= seen | elsewhere

    def _builds(self, target: Target) -> bool:
        return bool(self._session.suites[target.suite].setup)

    def _decide_all(self, places: Mapping[Target, list[_Place]]) -> dict[Target, Reuse]:
        decided, candidates = {}, {}
        for target in places:
            why = why_unobserved(self._session.suites[target.suite], target.variant)
            if not (why or self._session.snapshot.whole):
                why = "the project has too many files to compare"
            if found := [] if why else list(self._runs.of(target, self._session.devices)):
                candidates[target] = found
            else:
                why = why or "no run has recorded its inputs; `run --record-inputs` does"
                decided[target] = Reuse(otherwise=why)
        questions = {
            (target, device.id): (launch, device, {p for one in found for p in one.outside})
            for target, found in candidates.items()
            for launch, device in places[target]
        }
        answers = dict(zip(questions, self._ask(list(questions.values())), strict=True))
        for target, found in candidates.items():
            nodes = [(place, answers[target, place[1].id]) for place in places[target]]
            decided[target] = self._decide(target, found, nodes)
        for target, reuse in decided.items():
            counts = len(reuse.standing), len(reuse.why), reuse.otherwise
            _log.info("%s: %d results stand and %d do not; for any other, %s", target, *counts)
        return decided

    def _decide(
        self, target: Target, found: Sequence[Recorded], nodes: list[tuple[_Place, Surroundings]]
    ) -> Reuse:
        rules, policy = rules_in_force(self._session.matrix), nodes[0][0][0].autotune
        present = [
            completed(answer.fingerprint, launch, device, launch.facts, rules)
            for (launch, device), answer in nodes
            if answer.fingerprint
        ]
        recorded = next((one for one in found if not one.obstacle(present, policy)), None)
        if recorded is None:
            return Reuse(otherwise=str(found[0].obstacle(present, policy)))
        outside = {p: {a.outside.get(p, "") for _, a in nodes} for p in recorded.outside}
        retuned: Collection[str] = ()
        if policy is Autotune.RECORDED:
            cards = {device.name or device.hardware for (_, device), _ in nodes}
            retuned = inputs.retuned_since(self._store, recorded.run.id, cards)
        selection = recorded.select(
            outside, builds=self._builds(target), outputs=self._session.outputs, retuned=retuned
        )
        if selection.everything:
            return Reuse(otherwise=f"since run {recorded.run.id}, {selection.everything}")
        self._proofs[target] = _Proof(recorded, outside)
        return _reuse_of(recorded, selection)

    def _ask(
        self, questions: Sequence[tuple[m.Launch, Device, Collection[str]]]
    ) -> list[Surroundings]:
        """A node that is lost meanwhile, or too slow, has an empty answer."""
        state = self._session.pool_state
        tickets, waiting, answers = [], {}, {}
        for launch, device, paths in questions:
            tickets.append(ticket := next(state.ids))
            if node := state.registry.nodes.get(device.node):
                waiting[ticket] = node
                node.send([m.Prepare(ticket, launch, device.id, tuple(sorted(paths)))])
        patience = max((launch.collect_timeout for launch, *_ in questions), default=0.0)
        deadline = time.monotonic() + patience
        while waiting and time.monotonic() < deadline:
            for event in state.events(_TICK):
                if isinstance(event, m.Recorded) and event.worker in waiting:
                    del waiting[event.worker]
                    answers[event.worker] = event.records[0]
            alive = list(state.registry.nodes.values())
            waiting = {ticket: node for ticket, node in waiting.items() if node in alive}
        return [
            answer if isinstance(answer := answers.get(ticket), Surroundings) else Surroundings()
            for ticket in tickets
        ]


def _reuse_of(recorded: Recorded, selection: Selection) -> Reuse:
    recording, why = recorded.recording, recorded.reasons(selection)
    standing = {
        test: reused(result, recorded.run.id)
        for test, result in recorded.results.items()
        if test not in why
    }
    whole_files = recorded.results.keys() - recording.collected.keys()
    if not selection.same_collection or not whole_files.isdisjoint(why):
        return Reuse(standing=standing, why=why)
    tests = [m.Planned(test, group=group) for test, group in recording.collected.items()]
    collected = m.Collected(0, tests, rootdir=recording.rootdir)
    files = frozenset(_files_for(selection, why, whole_files)) if why else frozenset()
    return Reuse(standing=standing, why=why, collected=collected, files=files)


def _files_for(selection: Selection, tests: Collection[str], skipped: set[str]) -> Iterator[str]:
    """As the ids name them."""
    project = selection.project
    paths = files_to_collect(project, {project.file_of_test(test) for test in tests})
    named = {file_of(test) for test in project.recording.collected}
    yield from (file for file in named if project.file_of_test(file) in paths)
    yield from skipped
