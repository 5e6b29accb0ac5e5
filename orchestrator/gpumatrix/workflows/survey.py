"""Collects tests on a pool for ``check`` and ``explain``. Nothing is run or stored."""

from __future__ import annotations

import dataclasses
import json
import os
import subprocess
from collections import defaultdict

from gpumatrix.devices.discovery import discover
from gpumatrix.engine import Request, Session
from gpumatrix.errors import GpumatrixError
from gpumatrix.matrix.lint import Collected
from gpumatrix.matrix.model import Matrix
from gpumatrix.model import Facts, Incident, IncidentKind, Target, Verdict
from gpumatrix.model.messages import Planned
from gpumatrix.node.process.reaper import python_command
from gpumatrix.plugin.facts import with_versions
from gpumatrix.plugin.local_hardware import LocalHardware
from gpumatrix.text import file_of

_PATIENCE = 60.0


def survey(request: Request) -> tuple[Collected, list[Incident]]:
    """What the pool's hardware collects, and what kept it from collecting."""
    with Session(request, with_store=False) as session:
        found = session.collect()
        simulated = {device.hardware for device in session.devices if device.simulated}
    visited = {target.suite for target in found}
    tests = {(t.id, tuple(t.params.items())): t.params for own in found.values() for t in own}
    suites: dict[str, set[str]] = defaultdict(set)
    markers: dict[str, frozenset[str]] = {}
    for target, own in found.items():
        for test in own:
            suites[test.id].add(target.suite)
            markers[test.id] = test.markers.union(markers.get(test.id, ()))
    collected = Collected(
        suites=dict(suites),
        markers=markers,
        devices=[_facts(session.matrix, name) for name in dict.fromkeys(t.hardware for t in found)],
        tests=[(test, params) for (test, _), params in tests.items()],
        simulated=simulated,
        unopened={result.test for result in found.results},
        unvisited=[
            path
            for suite in session.suites.values()
            if suite.name not in visited
            for path in suite.paths or (".",)
        ],
    )
    troubles = (one for one in found.incidents if one.effect is not Verdict.PASS)
    return collected, [one for one in troubles if one.kind is not IncidentKind.MISSING_HARDWARE]


def _facts(matrix: Matrix, name: str) -> Facts:
    """Of a card that the matrix does not describe, only this machine's own can tell more."""
    card = next((card for card in discover() if matrix.identify(card).name == name), None)
    if card:
        return matrix.identify(card).facts(card)
    return matrix.hardware[name].facts() if name in matrix.hardware else Facts(name)


def find(matrix: Matrix, local: LocalHardware, target: Target, test: str) -> Planned | None:
    """A test as this machine collects it for the target. None if it does not."""
    pretend = local.simulated or target.hardware == "cpu"
    request = Request(
        paths=[file_of(test)],
        matrix=matrix.path,
        suites=[target.suite] if target.suite in matrix.suites else [],
        variants=[target.variant],
        hardware=[target.hardware],
        simulate=f"{target.hardware}=1" if pretend else None,
    )
    try:
        with Session(request, with_store=False) as session:
            found = session.collect()
    except GpumatrixError:
        return None
    return next((one for tests in found.values() for one in tests if one.id == test), None)


def facts_here(matrix: Matrix, local: LocalHardware, target: Target) -> Facts:
    """With the versions of the target's interpreter, or none if this machine cannot start it."""
    facts = dataclasses.replace(local.facts().on(target), packages=matrix.asked_packages)
    python = matrix.known_variants[target.variant].python or local.hardware.python
    if python is None:
        return with_versions(facts)
    command = python_command("gpumatrix.plugin.facts", os.path.expanduser(python))
    try:
        told = subprocess.check_output(
            [*command, *dict(facts.packages)], stderr=subprocess.DEVNULL, timeout=_PATIENCE
        )
        versions, packages = json.loads(told.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return facts
    return dataclasses.replace(facts, **versions, packages=tuple(map(tuple, packages)))
