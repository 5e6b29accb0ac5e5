"""The durations by which shards are balanced."""

from __future__ import annotations

import json
from itertools import islice

from sqlalchemy import func, select

from gpumatrix.model import Outcome, RunKind, Target
from gpumatrix.store import rows, track_queries
from gpumatrix.store.store import Store
from gpumatrix.store.tables import results, runs, tallies, tests

_RUNS_CONSIDERED = 20
_NEARLY_ALL = 0.9


def settled_durations(
    store: Store, target: Target, simulated: bool
) -> tuple[int, dict[str, float]]:
    """The id of one finished run, or 0, and how long a target's tests took in it.

    Jobs that share a store must all see the same, whenever they start. So a shard's own run is
    never chosen, and a run of a track's history goes before the gates that end all day long.
    """
    suite, variant, hardware = map(rows.safe, target)
    c, t, r = runs.c, tallies.c, results.c
    ran = select(func.sum(t.results)).where(
        t.run_id == c.id,
        t.suite == suite,
        t.variant == variant,
        t.hardware == hardware,
        t.outcome != str(Outcome.NOT_RUN),
    )
    size = ran.scalar_subquery()
    finished = select(c.id, size, c.request).where(
        c.kind != str(RunKind.PROBE), c.simulated == simulated, c.verdict.is_not(None), ~c.pruned
    )
    finished = finished.where(size > 0).order_by(c.id.desc())
    with store.reading() as connection:
        for query in (finished.where(track_queries.IN_HISTORY), finished):
            with connection.execute(query) as found:
                whole = ((run, n) for run, n, asked in found if not json.loads(asked).get("shard"))
                if sizes := dict(islice(whole, _RUNS_CONSIDERED)):
                    break
        else:
            return 0, {}
        chosen = next(run for run, n in sizes.items() if n >= _NEARLY_ALL * max(sizes.values()))
        timed = connection.execute(
            select(tests.c.name, tests.c.exact, r.duration)
            .join_from(results, tests, tests.c.id == r.test_id)
            .where(r.run_id == chosen, r.hardware == hardware, r.outcome != str(Outcome.NOT_RUN))
            .where(tests.c.suite == suite, tests.c.variant == variant)
        )
        return chosen, {rows.test_name(name, exact): seconds for name, exact, seconds in timed}
