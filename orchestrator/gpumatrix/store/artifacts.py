"""The contents of a run's artifacts, and the artifacts of its suites.

Those of a test are listed in its attempts. A run holds each content once, under its SHA-256.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from sqlalchemy import select

from gpumatrix.model import Target
from gpumatrix.model.files import Artifact, SuiteArtifact
from gpumatrix.store import Store, tables
from gpumatrix.store.database import insert_rows
from gpumatrix.store.rows import digest, safe


def add_content(store: Store, run_id: int, data: bytes) -> str:
    """Returns its digest."""
    key = hashlib.sha256(data).hexdigest()
    with store.writing_to(run_id) as connection:
        insert_rows(connection, tables.artifact_contents, [(run_id, key, len(data), data)], "keep")
    return key


def content(store: Store, key: str) -> bytes | None:
    """From any run that still has it: a result may stand for that of an earlier run."""
    c = tables.artifact_contents.c
    with store.reading() as connection:
        data = connection.scalar(select(c.data).where(c.digest == safe(key)).limit(1))
    return None if data is None else bytes(data)


def sizes(store: Store, run_id: int) -> dict[str, int]:
    """Of the run's contents, by digest."""
    c = tables.artifact_contents.c
    query = select(c.digest, c.size).where(c.run_id == run_id).order_by(c.digest)
    with store.reading() as connection:
        return {row.digest: row.size for row in connection.execute(query)}


def add_of_suites(store: Store, run_id: int, artifacts: Iterable[SuiteArtifact]) -> None:
    """Each replaces an earlier one of its target, node and name."""
    rows = {
        digest(*target, node, artifact.name): tuple(map(safe, (*target, node, *artifact)))
        for target, node, artifact in artifacts
    }
    with store.writing_to(run_id) as connection:
        new = [(run_id, key, *values) for key, values in rows.items()]
        insert_rows(connection, tables.suite_artifacts, new, "replace")


def of_suites(store: Store, run_id: int) -> list[SuiteArtifact]:
    table = tables.suite_artifacts
    with store.reading() as connection:
        rows = connection.execute(select(table).where(table.c.run_id == run_id)).all()
    found = (SuiteArtifact(Target(*row[2:5]), row.node, Artifact(*row[6:])) for row in rows)
    return sorted(found, key=lambda one: (one.target, one.artifact.name, one.node))
