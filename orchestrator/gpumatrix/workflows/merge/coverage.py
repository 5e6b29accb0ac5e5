"""Which job answers for which part of each target, and whether together they ran every test."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpumatrix.analysis.shards import Checksum
from gpumatrix.matrix import Matrix
from gpumatrix.model import Incident, IncidentKind, RunKind, Target, Verdict
from gpumatrix.model.fingerprint import listed
from gpumatrix.text import count
from gpumatrix.workflows.merge.expected import Choice, expected_targets
from gpumatrix.workflows.merge.manifest import Manifest, Part


class _Offer(NamedTuple):
    job: int
    part: Part


@dataclass
class Coverage:
    """A job is known by its place in the list that ``cover`` was given."""

    #: How many results each target is to have; None where no job has collected it.
    plan: dict[Target, int | None] = field(default_factory=dict)
    #: The targets for which each job counts. For its others, it was run again.
    answers: dict[int, set[Target]] = field(default_factory=lambda: defaultdict(set))
    gaps: list[Incident] = field(default_factory=list)


def expected_of_all(jobs: Sequence[Manifest], matrix: Matrix, choice: Choice) -> list[Target]:
    """What the jobs' matrix expects, and also what the merging checkout's does, if it has one."""
    first, profile = jobs[0], jobs[0].run.profile
    claimed = list(dict.fromkeys(target for job in jobs for target in job.expected))
    suites = list(dict.fromkeys(target.suite for target in claimed))
    seen = list(dict.fromkeys(name for job in jobs for name in job.run.hardware))
    spared = {name for job in jobs for name in job.unaffected if first.run.kind is RunKind.GATE}
    if matrix.path:
        by_paths = first.asked.paths and first.narrowed and not choice.suites
        own = expected_targets(
            matrix, profile, seen, choice._replace(suites=suites) if by_paths else choice
        )
        spared &= {*matrix.profiles[profile].affected} if profile else set()
    else:
        # Each claimed target stands for one more with every chosen name that no job knows.
        own = claimed
        for axis, names in zip(Target._fields, choice, strict=True):
            new = [name for name in names if name not in {getattr(t, axis) for t in claimed}]
            own = [*own, *(target._replace(**{axis: name}) for target in own for name in new)]
    both = filter(choice.admits, dict.fromkeys([*own, *claimed]))
    return [target for target in both if target.suite not in spared]


def cover(jobs: Sequence[Manifest], expected: Iterable[Target]) -> Coverage:
    """Of several tries at one shard, the latest that finished counts, or else the latest."""
    offers: dict[Target, dict[int, dict[int, _Offer]]] = {target: {} for target in expected}
    every = (_Offer(number, part) for number, job in enumerate(jobs) for part in job.parts)
    for offer in sorted(every, key=lambda o: (o.part.finished, jobs[o.job].run.started)):
        number, total = offer.part.shard
        offers.setdefault(offer.part.target, {}).setdefault(total, {})[number] = offer

    def merit(shards: dict[int, _Offer]) -> tuple[bool, float, float]:
        parts = [offer.part for offer in shards.values()]
        finished = sum(part.finished for part in parts) / parts[0].shard.total
        return _gap(parts) is None, finished, max(jobs[o.job].run.started for o in shards.values())

    coverage = Coverage()
    for target, divisions in offers.items():
        chosen = max(divisions.values(), key=merit, default={}).values()
        parts = [offer.part for offer in chosen]
        for offer in chosen:
            coverage.answers[offer.job].add(target)
        coverage.plan[target] = _planned(parts)
        if gap := _gap(parts):
            kind, message = gap
            message = f"suite {target.suite}: {message}"
            coverage.gaps.append(Incident.on(target, kind, message, Verdict.INCOMPLETE))
    return coverage


def concerns(incident: Incident, target: Target) -> bool:
    names = (incident.suite, incident.variant, incident.hardware)
    return all(name in (None, own) for name, own in zip(names, target, strict=True))


def is_judged_anew(incident: Incident) -> bool:
    """That a job executed nothing on a hardware, or of a suite, says nothing of the other jobs."""
    return incident.kind is IncidentKind.NOTHING_EXECUTED and incident.target is None


def _planned(parts: Sequence[Part]) -> int | None:
    """Files that failed or skipped as a whole are in the plan of every shard."""
    sizes = (
        part.planned + (part.division.collected.tests - part.division.own.tests)
        if part.division
        else part.planned
        for part in parts
        if part.planned is not None
    )
    return max(sizes, default=None)


def _gap(parts: Sequence[Part]) -> tuple[IncidentKind, str] | None:
    if not parts:
        return IncidentKind.MISSING_JOB, "there is no bundle of a job that ran it here"
    total, present = parts[0].shard.total, {part.shard.number for part in parts}
    if absent := [f"{n}/{total}" for n in range(1, total + 1) if n not in present]:
        return IncidentKind.MISSING_JOB, f"there is no bundle of shard {listed(absent)}"
    if cut := sorted(part.shard for part in parts if not part.finished):
        which = "" if total == 1 else f" of shard {listed([str(shard) for shard in cut])}"
        return IncidentKind.UNFINISHED_JOB, f"the job{which} was interrupted or incomplete"
    if total == 1:
        return None
    divisions = [part.division for part in parts if part.division]
    collected = {division.collected for division in divisions}
    if len(divisions) < total or len(collected) > 1:
        sizes = listed([f"{n:,}" for n in sorted({each.tests for each in collected})])
        return IncidentKind.UNEVEN_SHARDS, (
            f"the shards collected different tests ({sizes or 0} of them), so some may not have "
            "run. Give the jobs the same packages and variables, and the tests stable ids"
        )
    if Checksum.total(division.own for division in divisions) not in collected:
        return IncidentKind.UNEVEN_SHARDS, (
            f"the shards did not run each of the {count(collected.pop().tests, 'test')} exactly "
            "once: they saw different durations. Start them all from one copy of the store"
        )
    return None
