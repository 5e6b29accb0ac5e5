"""The specialisations of Triton kernels that each test last used, for compiling them ahead."""

from __future__ import annotations

import itertools
import json
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, delete, select

from gpumatrix.model import Target
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.compiling import KernelText, KernelUses, TargetUses, Use, Variables
from gpumatrix.store import rows
from gpumatrix.store.database import insert_rows
from gpumatrix.store.store import Store
from gpumatrix.store.tables import kernel_texts, kernel_uses

#: What no run has recorded again for this long is dropped, such as a removed test's kernels.
KEPT_SECONDS = 30 * 86400
_DIGESTS_AT_ONCE = 500


def add_uses(store: Store, run_id: int, records: Sequence[TargetUses]) -> None:
    """Each replaces what its test had under that policy."""
    now = time.time()
    keyed = {
        (*map(rows.safe, r.target), r.simulated, str(r.autotune), rows.digest(r.used.test)): r
        for r in records
    }
    added = [
        (*key, run_id, min(r.recorded, now), json.dumps(r.used, separators=(",", ":")))
        for key, r in sorted(keyed.items(), key=lambda pair: pair[0])
    ]
    with store.writing_to(run_id) as connection:
        insert_rows(connection, kernel_uses, added, "replace")
        for table in (kernel_uses, kernel_texts):
            connection.execute(delete(table).where(table.c.recorded < now - KEPT_SECONDS))


def add_texts(store: Store, run_id: int, texts: Iterable[KernelText]) -> None:
    now = time.time()
    added = sorted({(text.digest, now, rows.safe(text.text)) for text in texts})
    with store.writing_to(run_id) as connection:
        insert_rows(connection, kernel_texts, added, "replace")


def uses_on(store: Store, target: Target, simulated: bool) -> list[TargetUses]:
    c = kernel_uses.c
    suite, variant, hardware = map(rows.safe, target)
    here = c.suite == suite, c.variant == variant, c.hardware == hardware
    return _read(store, *here, c.simulated == simulated)


def all_uses(store: Store) -> list[TargetUses]:
    return _read(store)


def recording_runs(store: Store) -> list[int]:
    """The runs that made the records which the store has."""
    with store.reading() as connection:
        return list(connection.scalars(select(kernel_uses.c.run_id).distinct()))


def uses_of_run(store: Store, run_id: int) -> list[TargetUses]:
    """Those that no later run has replaced."""
    return _read(store, kernel_uses.c.run_id == run_id)


def texts_of_run(store: Store, run_id: int) -> list[KernelText]:
    uses = [use for record in uses_of_run(store, run_id) for use in record.used.uses]
    digests = {digest for use in uses for digest in (use.functions, use.arguments)}
    return [KernelText(text) for text in texts(store, digests).values()]


def texts(store: Store, digests: Collection[str]) -> dict[str, str]:
    c, found = kernel_texts.c, dict[str, str]()
    remaining = iter(sorted(digests))
    with store.reading() as connection:
        while some := list(itertools.islice(remaining, _DIGESTS_AT_ONCE)):
            query = select(c.digest, c.text).where(c.digest.in_(some))
            found.update((row.digest, row.text) for row in connection.execute(query))
    return found


def _read(store: Store, *conditions: ColumnElement[bool]) -> list[TargetUses]:
    c = kernel_uses.c
    query = select(c.suite, c.variant, c.hardware, c.simulated, c.autotune, c.recorded, c.uses)
    with store.reading() as connection:
        found = connection.execute(query.where(*conditions).order_by(*kernel_uses.primary_key))
        return [
            TargetUses(Target(*target), simulated, Autotune(policy), recorded, _uses(uses))
            for *target, simulated, policy, recorded, uses in found
        ]


def _uses(text: str) -> KernelUses:
    test, listed, baseline, left = json.loads(text)
    uses = tuple(
        Use(functions, arguments, _pairs(variables), inherited, tuple(map(Autotune, under)), cost)
        for functions, arguments, variables, inherited, under, cost in listed
    )
    return KernelUses(test, uses, _pairs(baseline), None if left is None else _pairs(left))


def _pairs(variables: Any) -> Variables:
    return tuple((name, value) for name, value in variables)
