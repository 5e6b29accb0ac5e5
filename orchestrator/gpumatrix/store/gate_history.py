"""How some tests have fared in the last few runs that bear on a gate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import select

from gpumatrix.model import Outcome, ResultKey
from gpumatrix.store import rows
from gpumatrix.store.store import Store
from gpumatrix.store.tables import results, tests


def outcomes_in(
    store: Store, run_ids: Collection[int], keys: Collection[ResultKey]
) -> dict[ResultKey, set[Outcome]]:
    """A test that none of the runs has gets an empty set."""
    wanted = {
        (rows.test_digest(target.suite, test, target.variant), rows.safe(target.hardware)): key
        for key in keys
        for target, test in [key]
    }
    found: dict[ResultKey, set[Outcome]] = defaultdict(set)
    query = select(tests.c.digest, results.c.hardware, results.c.outcome)
    query = query.join_from(tests, results, tests.c.id == results.c.test_id)
    query = query.where(results.c.run_id.in_(run_ids))
    with store.reading() as connection:
        for digests in rows.chunks({digest for digest, _ in wanted}):
            for digest, hardware, outcome in connection.execute(
                query.where(tests.c.digest.in_(digests))
            ):
                if key := wanted.get((digest, hardware)):
                    found[key].add(Outcome(outcome))
    return found
