"""The fingerprints of a run's targets. A run that has none proves nothing."""

from __future__ import annotations

import json
from collections import defaultdict

from sqlalchemy import delete, select

from gpumatrix.model import Fingerprint, Target
from gpumatrix.store import rows
from gpumatrix.store.database import insert_rows
from gpumatrix.store.store import Store
from gpumatrix.store.tables import fingerprints


def add_fingerprint(store: Store, run_id: int, target: Target, fingerprint: Fingerprint) -> None:
    """One that the target already has is kept once."""
    parts = json.dumps(fingerprint.parts, sort_keys=True, separators=(",", ":"))
    row = (run_id, *map(rows.safe, target), rows.digest(parts), parts)
    with store.writing_to(run_id) as connection:
        insert_rows(connection, fingerprints, [row], "keep")


def fingerprints_of(store: Store, run_id: int) -> dict[Target, list[Fingerprint]]:
    found = defaultdict(list)
    query = select(fingerprints).where(fingerprints.c.run_id == run_id)
    with store.reading() as connection:
        for _, *target, _, parts in connection.execute(query.order_by(*fingerprints.primary_key)):
            found[Target(*target)].append(Fingerprint(**json.loads(parts)))
    return dict(found)


def drop_fingerprints(store: Store, run_id: int) -> None:
    with store.writing_to(run_id) as connection:
        connection.execute(delete(fingerprints).where(fingerprints.c.run_id == run_id))
