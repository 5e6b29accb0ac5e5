"""What a bundle holds of a run: one section for each kind of record in the store.

A record travels as its dataclass or named tuple, so a new field needs nothing here. A new table
needs a line in ``SECTIONS``, or one in ``REBUILT``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from sqlalchemy import Table

from gpumatrix.model import Comparison, Device, Finding, Fingerprint, Incident, Result, Target
from gpumatrix.model.compiling import KernelText, TargetUses
from gpumatrix.model.files import SuiteArtifact
from gpumatrix.model.owners import Ownership
from gpumatrix.model.tuning import Winner
from gpumatrix.store import (
    Store,
    artifacts,
    fingerprints,
    inputs,
    owner_queries,
    specialisations,
    tables,
    winners,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Section(Generic[T]):
    """``write`` is called for each batch of each job, and must bear records that it already has."""

    name: str
    kind: type[T]
    tables: tuple[Table, ...]
    read: Callable[[Store, int], Iterable[T]]
    write: Callable[[Store, int, list[T]], None]
    most: int = 1_000_000  # in one bundle
    #: Later runs rely on it, so it is taken only from bundles of the main branch.
    believed: bool = False


class TargetFingerprint(NamedTuple):
    target: Target
    fingerprint: Fingerprint


class ReasonsToRun(NamedTuple):
    """Why a gate could not reuse a target's results."""

    target: Target
    by_test: dict[str, str]


def _fingerprints(store: Store, run_id: int) -> list[TargetFingerprint]:
    stored = fingerprints.fingerprints_of(store, run_id)
    return [TargetFingerprint(target, one) for target in stored for one in stored[target]]


def _add_fingerprints(store: Store, run_id: int, records: list[TargetFingerprint]) -> None:
    for record in records:
        fingerprints.add_fingerprint(store, run_id, *record)


def _reasons(store: Store, run_id: int) -> list[ReasonsToRun]:
    return [ReasonsToRun(*pair) for pair in inputs.reasons(store, run_id).items()]


def _add_reasons(store: Store, run_id: int, records: list[ReasonsToRun]) -> None:
    for record in records:
        inputs.add_reasons(store, run_id, *record)


def _recordings(store: Store, run_id: int) -> list[inputs.Part]:
    return inputs.parts(store, run_id, inputs.PartKind.RECORDING)


def _contents(store: Store, run_id: int) -> Iterable[bytes]:
    found = (artifacts.content(store, digest) for digest in artifacts.sizes(store, run_id))
    return (data for data in found if data is not None)


def _add_contents(store: Store, run_id: int, contents: list[bytes]) -> None:
    for data in contents:
        artifacts.add_content(store, run_id, data)


_t = tables
DEVICES = Section("devices", Device, (_t.devices,), Store.devices, Store.add_devices, 10_000)
INCIDENTS = Section(
    "incidents", Incident, (_t.incidents,), Store.incidents, Store.add_incidents, 10_000
)
FINDINGS = Section("findings", Finding, (_t.findings,), Store.findings, Store.add_findings)
COMPARISONS = Section(
    "comparisons", Comparison, (_t.comparisons,), Store.comparisons, Store.add_comparisons
)
RESULTS = Section(
    "results",
    Result,
    (_t.tests, _t.results, _t.attempts, _t.measurements, _t.facts),
    Store.results,
    Store.record,
)
FINGERPRINTS = Section(
    "fingerprints",
    TargetFingerprint,
    (_t.fingerprints,),
    _fingerprints,
    _add_fingerprints,
    believed=True,
)
ARTIFACTS = Section(
    "artifacts",
    SuiteArtifact,
    (_t.suite_artifacts,),
    artifacts.of_suites,
    artifacts.add_of_suites,
    100_000,
)
#: In the order in which they are stored.
SECTIONS: tuple[Section[Any], ...] = (
    DEVICES,
    INCIDENTS,
    FINDINGS,
    COMPARISONS,
    RESULTS,
    FINGERPRINTS,
    Section("owners", Ownership, (_t.owners,), owner_queries.ownerships, owner_queries.add_owners),
    Section("contents", bytes, (_t.artifact_contents,), _contents, _add_contents, 100_000),
    ARTIFACTS,
    Section("reasons", ReasonsToRun, (_t.inputs,), _reasons, _add_reasons, 10_000),
    Section("recordings", inputs.Part, (_t.inputs,), _recordings, inputs.add_parts, believed=True),
    Section(
        "winners", Winner, (_t.winners,), winners.winners_of, winners.add_winners, believed=True
    ),
    Section(
        "kernels",
        KernelText,
        (_t.kernel_texts,),
        specialisations.texts_of_run,
        specialisations.add_texts,
        believed=True,
    ),
    Section(
        "kernel_uses",
        TargetUses,
        (_t.kernel_uses,),
        specialisations.uses_of_run,
        specialisations.add_uses,
        believed=True,
    ),
)
#: The tables that no section holds, and where a merged run gets their rows.
REBUILT = {
    _t.runs: "the manifests",
    _t.planned: "the manifests",
    _t.tallies: "its results",
    _t.durations: "its results",
    _t.series: "its results and the store's history",
    _t.acceptances: "nowhere: they belong to the store",
    _t.bisections: "`gpumatrix bisect --run`, which needs the store's history",
}
