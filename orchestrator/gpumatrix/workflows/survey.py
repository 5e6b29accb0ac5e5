"""Collects tests on a pool for ``check`` and ``explain``. Nothing is run or stored."""

from __future__ import annotations

from collections.abc import Mapping

from gpumatrix.devices.discovery import discover
from gpumatrix.engine import Request, Session
from gpumatrix.errors import GpumatrixError
from gpumatrix.matrix.lint import Collected
from gpumatrix.matrix.model import Matrix
from gpumatrix.model import Facts, Incident, IncidentKind, Verdict
from gpumatrix.plugin.local_hardware import LocalHardware
from gpumatrix.text import file_of


def survey(request: Request) -> tuple[Collected, list[Incident]]:
    """What the pool's hardware collects, and what kept it from collecting."""
    with Session(request, with_store=False) as session:
        found = session.collect()
        simulated = {device.hardware for device in session.devices if device.simulated}
    visited = {target.suite for target in found}
    tests = {(t.id, tuple(t.params.items())): t.params for own in found.values() for t in own}
    collected = Collected(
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


def params_of_test(matrix: Matrix, local: LocalHardware, test: str) -> Mapping[str, str] | None:
    """None if the test cannot be collected here."""
    name = local.hardware.name
    pretend = local.simulated or name == "cpu"
    request = Request(
        paths=[file_of(test)],
        matrix=matrix.path,
        hardware=[name],
        simulate=f"{name}=1" if pretend else None,
    )
    try:
        collected, _ = survey(request)
    except GpumatrixError:
        return None
    return next((params for found, params in collected.tests if found == test), None)
