"""Each track's searches for the commits behind its failures and slowdowns."""

from __future__ import annotations

import json
from collections.abc import Iterable

from sqlalchemy import Connection, select

from gpumatrix.model import ResultKey, Track
from gpumatrix.model.bisections import CommitSearch
from gpumatrix.store import rows
from gpumatrix.store.database import insert_rows
from gpumatrix.store.tables import bisections


def save(connection: Connection, track: Track, searches: Iterable[CommitSearch]) -> None:
    """A search replaces its earlier state."""
    ours, new = _track(track), {}
    for one in searches:
        key = ours, _test(one.key), one.since_run, rows.digest(one.kind, one.cause, one.name)
        new[key] = (*key, rows.to_json(one.as_json()))
    insert_rows(connection, bisections, [new[key] for key in sorted(new)], "replace")


def of_tests(connection: Connection, track: Track, keys: Iterable[ResultKey]) -> list[CommitSearch]:
    """All that were ever made for these tests. Each test's come oldest first."""
    c = bisections.c
    query = select(c.state).where(c.track == _track(track)).order_by(c.test, c.run_id)
    if connection.scalar(query.limit(1)) is None:  # a track that never bisects pays no more
        return []
    return [
        CommitSearch.from_json(json.loads(state))
        for chunk in rows.chunks(set(map(_test, keys)))
        for state in connection.scalars(query.where(c.test.in_(chunk)))
    ]


def _track(track: Track) -> int:
    return rows.digest(rows.safe(track.profile), rows.safe(track.branch), str(track.simulated))


def _test(key: ResultKey) -> int:
    return rows.digest(*map(rows.safe, key.target), key.test)
