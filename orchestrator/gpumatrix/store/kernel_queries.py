"""What one run measured of one benchmark function."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from typing import NamedTuple

from sqlalchemy import func, literal, select

from gpumatrix.analysis.kernel_shapes import Timed
from gpumatrix.analysis.reference_implementation import companions
from gpumatrix.model import Outcome, Target
from gpumatrix.store import Store, rows
from gpumatrix.store.tables import measurements, results, tests
from gpumatrix.text import function_of


class KernelTimes(NamedTuple):
    times: list[Timed]
    untimed: Counter[Outcome]  # the function's results that gave no time


def kernel_times(store: Store, run_id: int, suite: str, function: str) -> KernelTimes:
    """For every parametrisation of the function and of its ``companions``, without samples."""
    m, r, t = measurements.c, results.c, tests.c
    parent = rows.safe(function.rpartition("::")[0] or function)
    near = select(t.id, t.variant, t.name, t.exact).where(t.suite == rows.safe(suite))
    near = near.where(func.substr(t.name, 1, len(parent)) == parent)
    columns = [literal("[]").label(c.name) if c is m.samples else c for c in m]
    timed = select(*columns).where(m.run_id == run_id, m.deciding).order_by(m.position)
    ended = select(r.test_id, r.hardware, r.outcome, r.params).where(r.run_id == run_id)
    found = KernelTimes([], Counter())
    with store.reading() as connection:
        known: dict[str, dict[int, tuple[str, str]]] = defaultdict(dict)
        for test_id, variant, name, exact in connection.execute(near):
            test = rows.test_name(name, exact)
            known[function_of(test)][test_id] = variant, test
        wanted = {k: v for one in companions(function, known) for k, v in known[one].items()}
        for ids in rows.chunks(sorted(wanted)):
            ends = connection.execute(ended.where(r.test_id.in_(ids))).all()
            params = {test_id: json.loads(text) for test_id, _, _, text in ends}
            untimed = {(test_id, hardware): outcome for test_id, hardware, outcome, _ in ends}
            for row in connection.execute(timed.where(m.test_id.in_(ids))):
                variant, test = wanted[row.test_id]
                target, own = Target(suite, variant, row.hardware), params.get(row.test_id, {})
                found.times.append(Timed(test, target, own, rows.to_measurement(row)))
                untimed.pop((row.test_id, row.hardware), None)
            found.untimed.update(map(Outcome, untimed.values()))
    return found
