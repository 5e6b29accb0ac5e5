"""Which suites run in which variants on which hardware, given what the pool has."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from gpumatrix.engine.plan import Plan
from gpumatrix.engine.request import Job, Request
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Matrix
from gpumatrix.matrix.hardware import words
from gpumatrix.model import Incident, IncidentKind, Target, Verdict
from gpumatrix.text import choices_hint


@dataclass
class Targets:
    """The targets of a job, and what the user should know about those that are left out."""

    chosen: list[Target] = field(default_factory=list)
    planned: list[Target] = field(default_factory=list)  # also those whose hardware is absent
    hardware: list[str] = field(default_factory=list)  # planned, present or not
    suites: list[str] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    variants: list[str] = field(default_factory=list)


def choose_targets(
    request: Request, job: Job, plan: Plan, matrix: Matrix, present: Collection[str]
) -> Targets:
    asked = [_as_in_pool(name, request, matrix, present) for name in job.hardware or plan.hardware]
    suites = [s for s in plan.suites.values() if job.suites is None or s.name in job.suites]
    pool = f"the pool has {', '.join(sorted(present)) or 'no device'}"
    variants = plan.variants if job.variants is None else job.variants
    targets = Targets()
    for suite in suites:
        hardware = [h for h in asked or sorted(present) if h in (suite.hardware or [h])]
        if not hardware and not asked and (request.suites or request.paths or len(suites) == 1):
            hardware = list(suite.hardware)  # asked for by name, so its hardware is too
        if not hardware and job.only is None and not request.bundle:  # or else merge says so
            message = f"suite {suite.name} is left out: it is for {', '.join(suite.hardware)}"
            targets.incidents += [Incident(IncidentKind.NOTE, message)] * bool(suite.hardware)
        # A benchmark's time under a check would mean nothing.
        own = [name for name in variants if suite.kind != "benchmark" or not variants[name].check]
        if variants and not own:
            message = f"suite {suite.name} is left out: built-in variants take no benchmarks"
            targets.incidents.append(Incident(IncidentKind.NOTE, message))
        keys = [Target(suite.name, variant, name) for variant in own for name in hardware]
        targets.chosen += [key for key in keys if job.only is None or job.only.get(key)]
    targets.hardware = list(dict.fromkeys(key.hardware for key in targets.chosen))
    targets.hardware.sort(key=(asked or sorted(targets.hardware)).index)
    targets.suites = list(dict.fromkeys(key.suite for key in targets.chosen))
    targets.variants = list(dict.fromkeys(key.variant for key in targets.chosen) or variants)
    if not targets.chosen and suites and variants and job.only is None:
        if all(s.kind == "benchmark" for s in suites) and all(v.check for v in variants.values()):
            raise UsageError("built-in variants take no benchmarks, and there is no other suite")
        if asked:
            raise UsageError(f"none of the suites is for {', '.join(asked)}")
        targets.incidents.append(_missing(f"no suite can run: {pool}", None))
    targets.planned = list(targets.chosen)
    if not request.wait:
        absent = [name for name in targets.hardware if name not in present]
        targets.incidents += [
            _missing(f"no {name} is in the pool; {pool}", name) for name in absent
        ]
        targets.chosen = [key for key in targets.chosen if key.hardware in present]
    return targets


def _missing(message: str, hardware: str | None) -> Incident:
    return Incident(IncidentKind.MISSING_HARDWARE, message, Verdict.INCOMPLETE, hardware)


def _as_in_pool(name: str, request: Request, matrix: Matrix, present: Collection[str]) -> str:
    """A card that the matrix does not know goes by its own name, if the pool has or may get one."""
    if name in matrix.hardware:
        return name
    found = next((other for other in present if words(other) == words(name)), None)
    if found is None and not request.wait:
        choices = choices_hint(name, dict.fromkeys([*matrix.hardware, *present]))
        hint = f"{choices}, or add it under `hardware` in the matrix"
        raise UsageError(f"--hardware: neither the matrix nor the pool knows {name!r}", hint)
    return found or name
