"""Finds the tests that ran on the base, and that the change keeps from running."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from gpumatrix.engine import Job, Session
from gpumatrix.engine.plan import make_plan
from gpumatrix.engine.targets import choose_targets
from gpumatrix.errors import UsageError
from gpumatrix.model import Finding, FindingKind, Outcome, Result, ResultKey, Run, Target
from gpumatrix.store.gate_queries import results_for
from gpumatrix.text import first_line
from gpumatrix.workflows.gate.base import Base

_MOST_TRIED = 50  # of the tests that are gone: beyond them, those that the base collects count
_GONE = "it is no longer collected: it was removed, renamed or deselected"


class LostTests:
    """``elsewhere`` are the head's tests that other jobs of this gate run."""

    def __init__(
        self, session: Session, base: Base, run: Run, elsewhere: Collection[ResultKey] = ()
    ) -> None:
        self._session, self._base, self._run = session, base, run
        self._plan = session.store.plan(run.id)
        self._renamed = {
            name: [n for n, ours in session.variants.items() if replace(old, name=n) == ours]
            for name, old in base.tree.matrix.known_variants.items()
            if name not in session.variants
        }
        self._skipped: dict[ResultKey, Result] = {}
        self._files: dict[ResultKey, Result] = {}  # those that could not be collected
        self._given_up: list[ResultKey] = []  # expected to fail, and by no rule
        self._kept = set(elsewhere)
        self._added = Counter(_by_name(key) for key in elsewhere if key not in base.gpus)
        for result in session.store.results(run.id, with_attempts=False):
            if "::" not in result.test:
                self._files[result.key] = result
            if result.outcome is Outcome.SKIPPED and not result.is_left_out:
                self._skipped[result.key] = result
            else:
                self._kept.add(result.key)
                self._added[_by_name(result.key)] += result.key not in base.gpus
            if result.outcome is Outcome.XFAILED and not result.rule and result.reused is None:
                self._given_up.append(result.key)
        # A suite that had a test before does not stand in for another that has lost it.
        self._moved = {_wherever(key) for key in self._kept if key not in base.gpus}

    def findings(self, left_out: Collection[str]) -> list[Finding]:
        """``left_out`` are the suites that no changed path affects."""
        base = self._base
        lost = {key: why for key in base.gpus if (why := self._why(key))}
        found = self._confirmed(lost, base.tree.job)
        return [*found, *self._newly_expected(), *self._of_dropped_targets(left_out)]

    def _newly_expected(self) -> Iterator[Finding]:
        """An ``xfail`` mark or call hides a test as well as a skip does."""
        heads = results_for(self._session.store, self._run.id, self._given_up)
        for head, base in zip(heads, self._base.glance(heads).values(), strict=True):
            if base and base.outcome is Outcome.PASSED:
                why = f"it passes on the base, and is now expected to fail{_by(head)}"
                yield Finding.about(head.key, FindingKind.NO_LONGER_RUN, why)

    def _why(self, key: ResultKey) -> str | None:
        """Why the head has not run one of the base's tests, if it has not."""
        if self._is_kept(key) or self._plan.get(key.target) is None:
            return None
        if skipped := self._skipped.get(key):
            return f"it is skipped{_by(skipped)}"
        for (target, path), result in self._files.items():
            inside = path == "." or key.test.startswith((f"{path}::", f"{path}/"))
            if inside and target == key.target:  # an error is a finding of its own
                return None if result.fails_run else f"{path} is not collected{_by(result)}"
        if any("::" in path for path in self._session.request.paths):
            return None  # the base was collected by whole files
        if self._added[_by_name(key)] > 0:
            self._added[_by_name(key)] -= 1  # it has moved to another file
            return None
        return _GONE

    def _is_kept(self, key: ResultKey) -> bool:
        """An id may hold the path of its tree, and a variant may have got another name."""
        test = key.test.replace(str(self._base.tree.root), str(self._session.request.root))
        names = key.target.variant, *self._renamed.get(key.target.variant, ())
        keys = (ResultKey(key.target._replace(variant=name), test) for name in names)
        return any(each in self._kept or _wherever(each) in self._moved for each in keys)

    def _confirmed(self, lost: dict[ResultKey, str], job: Job) -> Iterator[Finding]:
        """Leave out what the base skips as well."""
        gone = [key for key in lost if key not in self._skipped]
        idle = self._base.skips([*(lost.keys() & self._skipped), *gone[:_MOST_TRIED]], job)
        idle |= self._base.known_to_skip(gone[_MOST_TRIED:])
        for key, why in lost.items():
            if key not in idle:
                yield Finding.about(key, FindingKind.NO_LONGER_RUN, why)

    def _of_dropped_targets(self, left_out: Collection[str]) -> Iterator[Finding]:
        """The base's matrix may plan suites, variants or hardware that the head's does not."""
        session, tree = self._session, self._base.tree
        if tree.matrix is session.matrix or tree.matrix_problem:
            return
        request = replace(session.request, root=tree.root, wait=0.0)
        present = {device.hardware for device in session.devices}
        try:
            plan = make_plan(request, tree.matrix)
            planned = choose_targets(request, Job(), plan, tree.matrix, present).planned
        except UsageError:
            return  # the profile, the suite or the path is new
        ours = self._plan.keys() | session.sharding.shared
        dropped = [t for t in planned if t not in ours and t.suite not in left_out]
        job = replace(
            tree.job, own_plan=True, settings=plan.suites, suites=None, variants=plan.variants
        )
        usable = {target: ["."] for target in dropped if target.hardware in present}
        hardware = sorted({target.hardware for target in usable})
        wanted = replace(job, only=usable, hardware=hardware)
        collected = session.collect(wanted) if usable else {}
        lost: dict[ResultKey, str] = {}
        for target in dropped:
            why = f"the matrix no longer runs {target}"
            if target not in collected:
                paths = " ".join(plan.suites[target.suite].paths) or "."
                yield Finding.about(ResultKey(target, paths), FindingKind.NO_LONGER_RUN, why)
            keys = (ResultKey(target, test.id) for test in collected.get(target, ()))
            lost |= {key: why for key in keys if not self._is_kept(key)}
        yield from self._confirmed(lost, job)


def _wherever(key: ResultKey) -> ResultKey:
    """A test that has moved to another suite still runs."""
    return ResultKey(Target("", key.target.variant, key.target.hardware), key.test)


def _by_name(key: ResultKey) -> ResultKey:
    return _wherever(key._replace(test=key.test.partition("::")[2]))


def _by(result: Result) -> str:
    rule = f" by rule '{result.rule}'" if result.rule else ""
    return rule + (f": {reason}" if (reason := first_line(result.message)) else "")
