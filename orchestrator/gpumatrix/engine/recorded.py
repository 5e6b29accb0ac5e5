"""One target's recording in the store, and what it proves about another tree."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gpumatrix.analysis.reuse.selection import Present, Selection, select
from gpumatrix.engine.autotuning import POLICY
from gpumatrix.engine.fingerprinting import AS_IMPORTED
from gpumatrix.engine.git import GitError, git
from gpumatrix.model import (
    BAD_OUTCOMES,
    Device,
    Fingerprint,
    Outcome,
    Result,
    Run,
    RunKind,
    Target,
    Verdict,
)
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.fingerprint import disproof
from gpumatrix.model.inputs import InputKind, Recording

if TYPE_CHECKING:
    from gpumatrix.store import Store

_log = logging.getLogger(__name__)

_RUNS_CONSULTED = 5


class RecordedRuns:
    """Reads each run's recordings once, for all targets. ``files`` are those of ``root`` now."""

    def __init__(self, store: Store, root: Path, files: Mapping[str, str]) -> None:
        self.store, self.root, self.files = store, root, files
        self._recordings: dict[int, dict[Target, Recording]] = {}

    def of(
        self, target: Target, devices: Iterable[Device], before: int | None = None
    ) -> Iterator[Recorded]:
        """Newest first. Simulated devices never stand for real ``devices``, or the other way."""
        from gpumatrix.store.inputs import recorded_runs

        simulated = _simulates(devices, target)
        for run_id in recorded_runs(self.store, target, _RUNS_CONSULTED, before):
            run = self.store.run(run_id)
            alike = _simulates(self.store.devices(run_id), target) == simulated
            usable = alike and run.verdict is not None
            if usable and (recording := self.recordings(run_id).get(target)):
                yield Recorded(self, run, target, recording)

    def recordings(self, run_id: int) -> dict[Target, Recording]:
        from gpumatrix.store.inputs import recordings

        if run_id not in self._recordings:
            try:
                self._recordings[run_id] = recordings(self.store, run_id)
            except ValueError as error:
                _log.warning("the recorded inputs of run %d are damaged: %s", run_id, error)
                self._recordings[run_id] = {}
        return self._recordings[run_id]


class Recorded:
    """The recording of one target in one run."""

    def __init__(self, runs: RecordedRuns, run: Run, target: Target, recording: Recording) -> None:
        self._runs, self._store = runs, runs.store
        self.run, self.target, self.recording = run, target, recording

    @property
    def outside(self) -> dict[str, set[str]]:
        return outside_of(self.recording)

    @cached_property
    def results(self) -> dict[str, Result]:
        found = self._store.results(self.run.id, **self.target._asdict(), with_attempts=False)
        return {result.test: result for result in found}

    def obstacle(self, present: Sequence[Fingerprint], policy: Autotune) -> str | None:
        """Why none of its results holds under ``present``, whatever the tree is."""
        from gpumatrix.store.fingerprints import fingerprints_of

        stored = fingerprints_of(self._store, self.run.id).get(self.target, [])
        for then in stored:
            before = then.arguments.get(POLICY.name, Autotune.FULL).partition(" ")[0]
            # A full run has tested the very configs that it recorded.
            if before != policy and (before, policy) != (Autotune.FULL, Autotune.RECORDED):
                return f"run {self.run.id} had --autotune {before}, not {policy}"
        if why := disproof([*map(_beside_files, stored)], [*map(_beside_files, present)], [POLICY]):
            return f"run {self.run.id} does not stand for this one: {why}"
        for incident in self._store.incidents(self.run.id):
            if incident.effect is Verdict.FAIL and incident.target in (None, self.target):
                return f"run {self.run.id} failed as a whole, and any test may be the cause"
        return None

    def select(
        self,
        outside: Mapping[str, Collection[str]],
        *,
        builds: bool,
        outputs: Collection[str] = (),
        retuned: Collection[str] = (),
        tree: tuple[Path, Mapping[str, str]] | None = None,
    ) -> Selection:
        """For the project's tree, or for another one with its files."""
        root, files = tree or (self._runs.root, self._runs.files)
        request = self.run.request
        present = Present(
            files=files,
            read=lambda path: _read(root / path),
            read_recorded=self._read_recorded,
            outside=outside,
            outputs={*outputs, *(request.get("written") or ()), *request.get("outputs", ())},
            builds=builds,
            retuned=retuned,
        )
        return select(self.recording, present)

    def reasons(self, selection: Selection, before: int | None = None) -> dict[str, str]:
        """Why each recorded test must run, if it must. Runs up to ``before`` may cast doubt."""
        recording, run_id, doubts = self.recording, self.run.id, self._doubts(before)
        why = {}
        for test in {**recording.collected, **self.results}:
            result = self.results.get(test)
            if result is None or not result.is_settled:
                why[test] = f"run {run_id} did not run it"
            elif result.fails_run or result.outcome in BAD_OUTCOMES or _is_excused(result):
                why[test] = f"its outcome in run {run_id} was {result.outcome}"
            elif test in doubts or test in selection.tests:
                why[test] = selection.tests.get(test) or doubts[test]
            elif test not in recording.tests and not (
                # A rule has skipped it, or its file has, which holds as long as collection does.
                result.outcome is Outcome.SKIPPED and selection.same_collection
            ):
                why[test] = f"run {run_id} has not recorded its inputs"
        running = {recording.collected.get(test) for test in why} - {None}
        grouped = (test for test, group in recording.collected.items() if group in running)
        return dict.fromkeys(grouped, "another test of its group has to run") | why

    def _doubts(self, before: int | None) -> dict[str, str]:
        """The tests that have gone wrong in a later run of a commit."""
        store, outcomes = self._store, [*BAD_OUTCOMES, Outcome.FLAKY]
        later = store.runs(
            kind=RunKind.RUN,
            dirty=False,
            simulated=self.run.simulated,
            before=before,
            limit=_RUNS_CONSULTED,
        )
        return {
            result.test: f"its outcome in run {run.id} was {result.outcome}"
            for run in later
            if run.id > self.run.id
            for result in store.results(
                run.id, **self.target._asdict(), outcomes=outcomes, with_attempts=False
            )
        }

    def _read_recorded(self, path: str) -> bytes | None:
        runs, content = self._runs, self.recording.files.get(path)
        if content is None:
            return None
        if content == runs.files.get(path):
            return _read(runs.root / path)
        try:
            text = git(runs.root, "cat-file", "blob", "--end-of-options", content)
        except GitError:
            return None
        return text.encode(errors="surrogateescape")


def outside_of(recording: Recording) -> dict[str, set[str]]:
    """The paths outside the project, with the states in which they were met."""
    states: dict[str, set[str]] = {}
    for one in recording.inputs:
        if one.kind is InputKind.OUTSIDE:
            states.setdefault(one.path, set()).add(one.name)
    return states


def _simulates(devices: Iterable[Device], target: Target) -> bool:
    return any(device.simulated for device in devices if device.hardware == target.hardware)


def _is_excused(result: Result) -> bool:
    """It went wrong, though a rule or a retry has kept that from failing the run."""
    by_rule = result.rule is not None and result.outcome is Outcome.XFAILED
    return by_rule or result.outcome is Outcome.FLAKY


def _beside_files(fingerprint: Fingerprint) -> Fingerprint:
    """Files are compared one by one, and only a worker knows what it has imported."""
    packages = {n: v for n, v in fingerprint.packages.items() if not n.endswith(AS_IMPORTED)}
    return dataclasses.replace(fingerprint, tree={}, ignored={}, packages=packages)


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
