"""``gpumatrix merge`` from start to end: check the bundles, join them, and judge the whole."""

from __future__ import annotations

import dataclasses
import logging
import operator
import time
import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from gpumatrix.engine import series
from gpumatrix.engine.closing import gaps_of, verdict_of
from gpumatrix.engine.plan import DEFAULT_SUITE, name_of
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Matrix
from gpumatrix.model import Incident, IncidentKind, Run, RunKind, Target, Verdict
from gpumatrix.model.findings import BLOCKING
from gpumatrix.model.runs import TIME_USES
from gpumatrix.model.tracks import BRANCH_HINT, is_branch_name
from gpumatrix.store import Store
from gpumatrix.text import choices_hint, clean
from gpumatrix.workflows.merge.archive import Bundle
from gpumatrix.workflows.merge.coverage import cover, expected_of_all
from gpumatrix.workflows.merge.expected import Choice, matrix_digest, names_hardware
from gpumatrix.workflows.merge.joining import Joiner
from gpumatrix.workflows.merge.provenance import check_alike, standing_of
from gpumatrix.workflows.merge.superseding import merged_before, sharing_jobs, supersede

_log = logging.getLogger(__name__)

_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True, kw_only=True)
class MergeRequest:
    """The arguments of ``gpumatrix merge``. ``matrix`` is that of the checkout in ``root``."""

    bundles: Sequence[Path]
    root: Path
    matrix: Matrix
    profile: str | None = None  # the jobs must have run this one, not narrowed by arguments
    choice: Choice = dataclasses.field(default_factory=Choice)
    branch: str | None = None


class Merge:
    """Making one reads the manifests, and raises ``UsageError`` unless they are of one run."""

    def __init__(self, request: MergeRequest) -> None:
        self._request, self._matrix = request, request.matrix
        if request.branch and not is_branch_name(request.branch):
            cause = f"--branch: {request.branch[:80]!r} is not a branch's name"
            raise UsageError(cause, BRANCH_HINT)
        distinct = {bundle.digest: bundle for bundle in map(Bundle, request.bundles)}.values()
        # The same order whatever the arguments', and the latest last.
        self._bundles = sorted(distinct, key=lambda bundle: (bundle.job.run.started, bundle.digest))
        check_alike(self._bundles)
        self._jobs = [bundle.job for bundle in self._bundles]
        self._first = self._jobs[0]
        self._check_profile()
        self._choice = self._checked_choice()
        runs = [job.run for job in self._jobs]
        self._standing = standing_of(runs, request.root, self._matrix, request.branch)
        self._coverage = cover(self._jobs, self._expected(self._choice))
        seen = {name for run in runs for name in run.hardware}
        #: Whether only the bundles themselves say which hardware there is.
        self._is_open = not (
            self._choice.hardware
            or names_hardware(self._matrix, self._first.run.profile)
            or any(target.hardware not in seen for target in self._coverage.plan)
        )

    def store(self, store: Store) -> tuple[Run, bool]:
        """The merged run, and whether it is new. All of it is stored, or nothing."""
        with store.transaction() as whole:
            doubts = list(self._expect_as_before(whole)) if self._is_open else []
            run = self._new_run()
            earlier = sharing_jobs(whole, run)
            if same := [other for other in earlier if other.uuid == run.uuid]:
                return same[0], False
            run = whole.begin_run(run)
            whole.plan_targets(run.id, self._coverage.plan)
            for target, planned in self._coverage.plan.items():
                if planned is not None:
                    whole.set_planned(
                        run.id, target.suite, target.hardware, planned, target.variant
                    )
            joiner = Joiner(whole, run.id, self._standing.believed)
            for number, bundle in enumerate(self._bundles):
                joiner.add(bundle, self._coverage.answers[number])
            whole.add_incidents(run.id, [*self._coverage.gaps, *doubts, *self._remarks(run)])
            required = () if self._first.narrowed or self._first.asked.paths else run.suites
            whole.add_incidents(run.id, gaps_of(whole, run, required, interrupted=False))
            run = supersede(whole, run, earlier, vouched=not self._standing.doubt)
            run = dataclasses.replace(run, verdict=self._verdict(whole, run))
            whole.update_run(run)
            slowdowns = None if self._has_other_matrix() else self._matrix.accepted_slowdowns
            series.update(whole, run.id, self._matrix.gate, slowdowns)
        _log.info("run %d is merged from %d jobs: %s", run.id, len(self._jobs), run.verdict)
        return run, True

    def _expect_as_before(self, store: Store) -> Iterator[Incident]:
        """Add the hardware of the track's previous merge to what is expected, and say so."""
        run = self._new_run()
        before, advice = merged_before(store, run), "Name it in a profile, or give --hardware"
        if before and (absent := [name for name in before.hardware if name not in run.hardware]):
            choice = self._choice._replace(hardware=[*run.hardware, *absent])
            self._coverage = cover(self._jobs, self._expected(choice))
            message = f"nothing names the hardware, so run {before.id}'s is expected. {advice}"
            yield Incident(IncidentKind.NOTE, message)
        elif not before:
            message = "nothing names the hardware, so a missing kind of it would go unnoticed"
            yield Incident(IncidentKind.NOTE, f"{message}. {advice}")

    def _check_profile(self) -> None:
        wanted, profile, matrix = self._request.profile, self._first.run.profile, self._matrix
        shown = clean(profile or "none", 200)
        if wanted not in (None, profile):
            raise UsageError(f"--profile {wanted}: the jobs' profile was {shown}")
        if not matrix.path:
            return
        named, differs = self._first.asked.matrix, self._has_other_matrix()
        if differs and named and Path(named).name != matrix.path.name:
            cause = f"the jobs ran with --matrix {clean(named, 200)}, not with {matrix.path}"
            raise UsageError(cause, "give merge the same")
        if profile and profile not in matrix.profiles:
            cause = f"{matrix.path} lacks the jobs' profile {shown}"
            raise UsageError(cause, "merge in a checkout of the project, or give its --matrix")

    def _has_other_matrix(self) -> bool:
        return matrix_digest(self._request.root, self._matrix) != self._first.matrix

    def _checked_choice(self) -> Choice:
        choice, matrix = self._request.choice, self._matrix
        claimed = [target for job in self._jobs for target in job.expected]
        for flag, names, known in (
            ("suite", choice.suites, {DEFAULT_SUITE, *matrix.suites, *(t.suite for t in claimed)}),
            ("variant", choice.variants, {*matrix.known_variants, *(t.variant for t in claimed)}),
        ):
            for name in sorted({*names} - known):
                hint = choices_hint(name, sorted(known))
                raise UsageError(f"--{flag}: unknown {flag} {name!r}", hint)
        return choice._replace(hardware=[name_of(text, matrix) for text in choice.hardware])

    def _expected(self, choice: Choice) -> list[Target]:
        return expected_of_all(self._jobs, self._matrix, choice)

    def _new_run(self) -> Run:
        """Its UUID follows from the bundles and from all that decides what they amount to."""
        jobs, plan, standing, now = self._jobs, self._coverage.plan, self._standing, time.time()
        runs = [job.run for job in jobs]
        counting = [run for n, run in enumerate(runs) if self._coverage.answers[n]] or runs
        finished = min(now, max(run.ended for run in runs))
        whole = plan.keys() >= {*self._expected(Choice())}
        narrowed = any(job.narrowed or job.unaffected for job in jobs)
        identity = [b.digest for b in self._bundles], sorted(plan), standing, self._request.profile
        spent: Counter[str] = Counter()
        for run in runs:
            spent.update({use: run.time_spent.get(use, 0.0) for use in TIME_USES})
        costs = [run.gpu_seconds for run in runs if run.gpu_seconds]
        return dataclasses.replace(
            self._first.run,
            uuid=str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(identity))),
            partial=narrowed or not whole or bool(standing.doubt),
            branch=standing.branch,
            main_branch=self._matrix.main_branch,
            default_branch=standing.default_branch,
            dirty=any(run.dirty for run in counting),
            started=min(finished, runs[0].started),
            heartbeat=finished,
            finished=finished,
            verdict=None,
            interrupted=False,
            hardware=tuple(dict.fromkeys(target.hardware for target in plan)),
            suites=tuple(dict.fromkeys(target.suite for target in plan)),
            variants=tuple(dict.fromkeys(t.variant for t in plan)) or self._first.run.variants,
            time_spent=dict(spent),
            gpu_seconds=reduce(operator.add, costs) if costs else None,
            request=self._asked(),
            rules=tuple(self._first.rules),
        )

    def _asked(self) -> dict[str, Any]:
        """A result is reproduced as its own job ran it."""
        jobs = self._jobs
        return dataclasses.asdict(self._first.asked) | {
            "jobs": sorted({job.run.uuid for job in jobs}),
            "rootdirs": {name: path for job in jobs for name, path in job.asked.rootdirs.items()},
            "by_target": {
                str(target): dataclasses.asdict(job.asked)
                for number, job in enumerate(jobs)
                for target in self._coverage.answers[number]
            },
        }

    def _remarks(self, run: Run) -> Iterator[Incident]:
        note, incomplete = IncidentKind.NOTE, Verdict.INCOMPLETE
        if self._standing.doubt and run.kind is RunKind.RUN:
            advice = "If you trust the bundles, merge them with --branch NAME"
            yield Incident(note, f"this run stays out of history: {self._standing.doubt}. {advice}")
        if self._request.profile and any(job.narrowed for job in self._jobs):
            message = f"paths or pytest's arguments narrowed the jobs below profile {run.profile}"
            yield Incident(IncidentKind.MISSING_JOB, message, incomplete)
        if self._matrix.path and self._has_other_matrix():
            yield Incident(
                note, "the jobs had another matrix than this checkout; both were applied"
            )
        for name, suite in self._matrix.suites.items():
            if (
                suite.hardware
                and name in self._suites_named()
                and not {*suite.hardware} & {*run.hardware}
            ):
                yield Incident(
                    note, f"suite {name} is left out: it is for {', '.join(suite.hardware)}"
                )
        for bundle in self._bundles:
            job = bundle.job
            if not job.parts and (
                job.run.interrupted or not (self._coverage.plan or job.unaffected)
            ):
                yield Incident(IncidentKind.STOPPED, f"{bundle.path} planned nothing", incomplete)
        share = sum(
            job.alpha_share for n, job in enumerate(self._jobs) if self._coverage.answers[n]
        )
        if run.kind is RunKind.GATE and share > 1 + _ROUNDING:
            yield Incident(
                note,
                f"the jobs together took {share:.2g} times the gate's alpha: "
                "each takes only its part if the profile names all the hardware",
            )

    def _suites_named(self) -> Collection[str]:
        profile = self._matrix.profiles.get(self._first.run.profile or "")
        return self._choice.suites or (profile and profile.suites) or self._matrix.suites

    def _verdict(self, store: Store, run: Run) -> Verdict:
        """A gate's job that has blocked goes on blocking, also if it was run again."""
        if run.kind is RunKind.GATE:
            failing = sum(job.run.verdict is Verdict.FAIL for job in self._jobs)
            failing += sum(finding.kind in BLOCKING for finding in store.findings(run.id))
        else:
            failing = store.failing(run.id)
        return verdict_of(store, run.id, failing, stopped=False)
