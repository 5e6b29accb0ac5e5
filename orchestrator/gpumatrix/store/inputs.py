"""What a run's tests depended on, and why a gate ran or reused each of its tests."""

from __future__ import annotations

import base64
import itertools
import json
import uuid
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import func, select

from gpumatrix.model import Target
from gpumatrix.model.inputs import Input, InputKind, Recording
from gpumatrix.store import rows, tables
from gpumatrix.store.database import insert_rows
from gpumatrix.store.store import Store

_inputs = tables.inputs.c
#: Among a target's reasons, that of the tests which have none of their own.
OTHER_TESTS = ""


class PartKind(StrEnum):
    RECORDING = "recording"
    REASONS = "reasons"


@dataclass(frozen=True)
class Part:
    """One job's recording, or its reasons, for one target. A shard and a resumption add theirs."""

    target: Target
    kind: PartKind
    name: str
    data: str  # JSON, compressed, as Base64


def parts(store: Store, run_id: int, kind: PartKind | None = None) -> list[Part]:
    query = select(tables.inputs).where(_inputs.run_id == run_id)
    if kind is not None:
        query = query.where(_inputs.kind == str(kind))
    with store.reading() as connection:
        found = connection.execute(query.order_by(*tables.inputs.primary_key)).all()
    return [Part(Target(*row[1:4]), PartKind(row.kind), row.name, row.data) for row in found]


def add_parts(store: Store, run_id: int, new: Iterable[Part]) -> None:
    """One that the run already has is kept once."""
    values = [(run_id, *map(rows.safe, p.target), str(p.kind), p.name, p.data) for p in new]
    with store.writing_to(run_id) as connection:
        insert_rows(connection, tables.inputs, values, "keep")


def add_recording(store: Store, run_id: int, target: Target, recording: Recording) -> None:
    """Tests with the same inputs share one list of them."""
    sets = {used: number for number, used in enumerate(dict.fromkeys(recording.tests.values()))}
    data = {
        "name": recording.name,
        "inputs": recording.inputs,
        "above": [_steps(above) for above in recording.above],
        "sets": [_steps(used) for used in sets],
        "tests": {test: sets[used] for test, used in sorted(recording.tests.items())},
        "collected": {
            t: g for t, g in recording.collected.items() if g or t not in recording.tests
        },
        "rootdir": recording.rootdir,
        "files": recording.files,
        "ignored": sorted(recording.ignored),
    }
    add_parts(store, run_id, [_part(target, PartKind.RECORDING, data)])


def recordings(store: Store, run_id: int) -> dict[Target, Recording]:
    """Raises ``ValueError`` if one is damaged."""
    found: dict[Target, Recording] = {}
    for part in parts(store, run_id, PartKind.RECORDING):
        try:
            recording = _to_recording(_unpacked(part))
            if part.target in found:
                found[part.target].join(recording)
        except (KeyError, IndexError, TypeError, AttributeError) as error:
            raise ValueError(repr(error)) from error
        found.setdefault(part.target, recording)
    return found


def recorded_runs(store: Store, target: Target, limit: int, before: int | None = None) -> list[int]:
    """The latest runs that have a recording of the target, newest first."""
    conditions = [_inputs[name] == rows.safe(value) for name, value in target._asdict().items()]
    conditions += [] if before is None else [_inputs.run_id < before]
    query = select(_inputs.run_id).where(_inputs.kind == str(PartKind.RECORDING), *conditions)
    with store.reading() as connection:
        return list(
            connection.scalars(query.distinct().order_by(_inputs.run_id.desc()).limit(limit))
        )


def add_reasons(store: Store, run_id: int, target: Target, why: Mapping[str, str]) -> None:
    """By test, or by ``OTHER_TESTS``: why it could not be reused."""
    tests = defaultdict(list)
    for test, reason in why.items():
        tests[reason].append(test)
    add_parts(store, run_id, [_part(target, PartKind.REASONS, tests)])


def reasons(store: Store, run_id: int) -> dict[Target, dict[str, str]]:
    found: dict[Target, dict[str, str]] = defaultdict(dict)
    for part in parts(store, run_id, PartKind.REASONS):
        for reason, tests in _unpacked(part).items():
            found[part.target] |= dict.fromkeys(tests, reason)
    return dict(found)


def reused_counts(store: Store, run_id: int) -> dict[int, int]:
    """For each run that results were taken from, how many."""
    c = tables.results.c
    query = select(c.reused, func.count()).where(c.run_id == run_id, c.reused.is_not(None))
    with store.reading() as connection:
        return {row[0]: row[1] for row in connection.execute(query.group_by(c.reused))}


def retuned_since(store: Store, run_id: int, cards: Collection[str]) -> set[str]:
    """The names of the kernels whose recorded winners come from a later run."""
    c = tables.winners.c
    query = select(c.kernel).where(c.run_id > run_id, c.card.in_(cards))
    with store.reading() as connection:
        return {name.rpartition(".")[2] for name in connection.scalars(query.distinct())}


def _to_recording(data: dict[str, Any]) -> Recording:
    sets = [frozenset(itertools.accumulate(steps)) for steps in data["sets"]]
    recording = Recording(
        data["name"],
        [Input(InputKind(kind), *rest) for kind, *rest in data["inputs"]],
        [set(itertools.accumulate(steps)) for steps in data["above"]],
        {test: sets[number] for test, number in data["tests"].items()},
        dict.fromkeys(data["tests"]) | data["collected"],
        data["rootdir"],
        data["files"],
        set(data["ignored"]),
    )
    known = range(len(recording.inputs))
    numbers = set().union(*sets, *recording.above)
    if len(recording.above) != len(known) or not numbers.issubset(known):
        raise ValueError("it refers to inputs that it lacks")
    return recording


def _steps(numbers: Iterable[int]) -> list[int]:
    """Small differences compress better than the numbers."""
    return [second - first for first, second in itertools.pairwise([0, *sorted(numbers)])]


def _part(target: Target, kind: PartKind, data: object) -> Part:
    packed = zlib.compress(json.dumps(data, separators=(",", ":")).encode())
    return Part(target, kind, uuid.uuid4().hex, base64.b64encode(packed).decode())


def _unpacked(part: Part) -> dict[str, Any]:
    try:
        return dict(json.loads(zlib.decompress(base64.b64decode(part.data))))
    except zlib.error as error:
        raise ValueError(str(error)) from error
