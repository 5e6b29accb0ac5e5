"""Stores the records of several jobs as those of one run."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import replace
from typing import Any

from sqlalchemy import select

from gpumatrix.model import (
    Comparison,
    Device,
    Finding,
    Fingerprint,
    Incident,
    IncidentKind,
    Outcome,
    Result,
    ResultKey,
    RunKind,
    Target,
    Verdict,
)
from gpumatrix.model.files import SuiteArtifact
from gpumatrix.model.fingerprint import describe, listed
from gpumatrix.store import Store, tables
from gpumatrix.store.rows import safe
from gpumatrix.text import count
from gpumatrix.workflows.merge import sections
from gpumatrix.workflows.merge.archive import Bundle, BundleError, is_seconds
from gpumatrix.workflows.merge.coverage import concerns, is_judged_anew

_log = logging.getLogger(__name__)

_FLAKY, _FAILING = 1, 2


class Joiner:
    """Takes one bundle after another. It holds a batch at a time, and the keys of what went wrong.

    Where a test has several results, a failure stands, then a flake, then the one that counts.
    """

    def __init__(self, store: Store, run_id: int, believed: bool) -> None:
        self._store, self._run_id, self._believed = store, run_id, believed
        self._devices: dict[str, Device] = {}
        self._worst: dict[ResultKey, int] = {}
        self._first_told: dict[int, str] = {}  # by a record's hash, the bundle that had it first
        self._software: dict[Target, Fingerprint] = {}
        self._on_node: dict[tuple[Target, str], list[str]] = defaultdict(list)  # bundles with files

    def add(self, bundle: Bundle, answers: Collection[Target]) -> None:
        """``answers`` are the targets for which it counts. For its others, it was run again."""
        if unknown := bundle.members.keys() - {section.name for section in sections.SECTIONS}:
            hint = "use one release of gpumatrix in the jobs and for the merge"
            raise BundleError(bundle.path, f"holds {listed(sorted(unknown))}, unknown here", hint)
        self._bundle, self._answers = bundle, answers
        self._parts = {part.target: part for part in bundle.job.parts}
        self._renamed: dict[str | None, str] = {}
        self._judged: set[ResultKey] = set()
        self._counted: Counter[Target] = Counter()
        self._earlier: dict[bool, list[str]] = defaultdict(list)  # by whether the failure stands
        self._sources: dict[int, int | None] = {}
        self._notes: list[Incident] = []
        edits: dict[str, Callable[[Any], Any]] = {
            sections.DEVICES.name: self._device,
            sections.INCIDENTS.name: self._incident,
            sections.FINDINGS.name: self._finding,
            sections.COMPARISONS.name: self._comparison,
            sections.RESULTS.name: self._result,
            sections.FINGERPRINTS.name: self._fingerprint,
            sections.ARTIFACTS.name: self._artifact,
        }
        for section in sections.SECTIONS:
            edit = edits.get(section.name)
            for batch in bundle.batches(section.name, section.kind, section.most):
                kept = list(filter(None, map(edit, batch))) if edit else batch
                if kept and (self._believed or not section.believed):
                    self._write(section, kept)
        for target in answers:
            part = self._parts[target]
            if part.finished and (part.planned is None or self._counted[target] < part.planned):
                raise bundle.damaged(f"it lacks results of {target}")
        self._notes += [Incident(IncidentKind.NOTE, note) for note in self._remarks()]
        self._store.add_incidents(self._run_id, self._notes)
        _log.info("%s adds %s", bundle.path, count(self._counted.total(), "result"))

    def _write(self, section: sections.Section[Any], records: list[Any]) -> None:
        try:
            section.write(self._store, self._run_id, records)
        except (OverflowError, ValueError, RecursionError) as error:
            raise self._bundle.damaged(f"its {section.name} cannot be stored: {error}") from None

    def _is_new(self, identity: Hashable) -> bool:
        """Whether no other job has said this."""
        digest = self._bundle.digest
        return self._first_told.setdefault(hash(identity), digest) == digest

    def _device(self, device: Device) -> Device:
        """Runners made from one image have one host name, and so the same ids for their cards."""
        name, number = device.id, 1
        while self._devices.setdefault(device.id, device) != device:
            number += 1
            device = replace(device, id=f"{name}#{number}")
            self._renamed[name] = device.id
        return device

    def _artifact(self, one: SuiteArtifact) -> SuiteArtifact:
        """The shards of a suite leave files of one name, and may have had one host name too."""
        bundles = self._on_node[one.target, one.node]
        if self._bundle.digest not in bundles:
            bundles.append(self._bundle.digest)
        return one._replace(node=f"{one.node}#{len(bundles)}") if len(bundles) > 1 else one

    def _incident(self, incident: Incident) -> Incident | None:
        if incident.effect is Verdict.INCOMPLETE:
            about = [target for target in self._parts if concerns(incident, target)]
            made_good = about and not any(target in self._answers for target in about)
            if made_good or is_judged_anew(incident):
                return None
        incident = replace(incident, device=self._renamed.get(incident.device, incident.device))
        return incident if self._is_new(incident) else None

    def _finding(self, finding: Finding) -> Finding | None:
        if finding.key.target not in self._answers:
            self._judged.add(finding.key)
        return finding if self._is_new((finding.key, finding.kind, finding.cause)) else None

    def _comparison(self, one: Comparison) -> Comparison | None:
        return one if self._is_new((one.key, one.name, one.verdict)) else None

    def _fingerprint(self, record: sections.TargetFingerprint) -> sections.TargetFingerprint | None:
        target, whole = record
        if target not in self._answers:
            return None
        own = Fingerprint(interpreter=whole.interpreter, packages=whole.packages)
        if differences := self._software.setdefault(target, own).differences(own):
            message = f"not all of it ran on the same software: {describe(differences)}"
            note = Incident.on(target, IncidentKind.NOTE, message)
            self._notes += [note] * self._is_new(note)
        return record

    def _result(self, result: Result) -> Result | None:
        target = result.target
        if target not in self._parts:
            raise self._bundle.damaged(f"it has a result of {target}, which it did not plan")
        times = (time for a in result.attempts for time in (a.started, a.duration))
        if not (is_seconds(result.duration) and all(map(is_seconds, times))):
            raise self._bundle.damaged(f"a time of {result.test} is out of range")
        key = ResultKey(target, result.test)
        rank = _FAILING if result.fails_run else _FLAKY * (result.outcome is Outcome.FLAKY)
        if target in self._answers:
            self._counted[target] += 1
        elif result.fails_run:
            is_gate = self._bundle.job.run.kind is RunKind.GATE
            stands = result.confirmed and (key in self._judged or not is_gate)
            self._earlier[stands].append(result.test)
            if not stands:
                return None
        elif not rank:
            return None
        if rank < self._worst.get(key, 0):
            return None
        if rank:
            self._worst[key] = rank
        if self._renamed:
            moved = [
                replace(a, device=self._renamed.get(a.device, a.device)) for a in result.attempts
            ]
            result = replace(result, attempts=tuple(moved))
        return result if result.reused is None else self._reused(result, result.reused)

    def _reused(self, result: Result, number: int) -> Result:
        """The number of a run holds in one store only."""
        uuid = self._bundle.job.sources.get(number, "")
        if number not in self._sources:
            query = select(tables.runs.c.id).where(tables.runs.c.uuid == safe(uuid))
            with self._store.reading() as connection:
                self._sources[number] = connection.scalar(query)
        if source := self._sources[number]:
            return replace(result, reused=source)
        message = f"reused from run {uuid}, which this store lacks\n{result.message}".strip()
        return replace(result, reused=None, message=message)

    def _remarks(self) -> Iterator[str]:
        path = self._bundle.path
        if self._parts.keys() - self._answers:
            yield f"the tests of {path} were also run by another job, which counts"
        if tests := self._earlier[True]:
            yield (
                f"a rerun takes back no failure, so {count(len(tests), 'failure')} of {path} "
                f"will stand unless that bundle is left out: {listed(tests)}"
            )
        if tests := self._earlier[False]:
            yield f"{path} stopped before it had settled these failures: {listed(tests)}"
        if None in self._sources.values():
            yield f"{path} has results that were reused from a run which this store lacks"
