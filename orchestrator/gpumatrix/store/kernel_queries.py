"""What one run measured of one benchmark function."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, literal, select

from gpumatrix.analysis.kernel_shapes import Timed, benchmark_of
from gpumatrix.analysis.reference_implementation import companions
from gpumatrix.model import Outcome, Target
from gpumatrix.store import Store, rows
from gpumatrix.store.tables import measurements, results, tests
from gpumatrix.text import function_of

#: Gives the benchmark function of a suite's test.
Functions = Callable[[str, str], str]


class KernelTimes(NamedTuple):
    function: str
    times: list[Timed]
    untimed: Counter[Outcome]  # the function's results that gave no time


def timed_functions(store: Store, run_id: int) -> Functions:
    """For the tests that have a time in the run."""
    timed = select(measurements.c.test_id).where(measurements.c.run_id == run_id)
    return _functions(store, run_id, results.c.test_id.in_(timed))


def _functions(store: Store, run_id: int, *among: ColumnElement[bool]) -> Functions:
    """Only a case that torch has named needs its parameters: it has no brackets."""
    r, t = results.c, tests.c
    query = select(t.suite, t.name, t.exact, r.params).join_from(results, tests, t.id == r.test_id)
    query = query.where(r.run_id == run_id, t.name.not_like("%]"), *among)
    with store.reading() as connection:
        params = {
            (suite, rows.test_name(name, exact)): json.loads(text)
            for suite, name, exact, text in connection.execute(query)
        }
    return lambda suite, test: benchmark_of(test, params.get((suite, test), {}))


def kernel_times(store: Store, run_id: int, suite: str, name: str) -> KernelTimes:
    """For every case of a function and of its ``companions``, without samples.

    ``name`` is that of the function or of any of its cases.
    """
    m, r, t = measurements.c, results.c, tests.c
    parent = rows.safe(function_of(name).rpartition("::")[0] or function_of(name))
    is_near = t.suite == rows.safe(suite), func.substr(t.name, 1, len(parent)) == parent
    near = select(t.id, t.variant, t.name, t.exact).where(*is_near)
    functions = _functions(store, run_id, *is_near)
    function = functions(suite, name)
    columns = [literal("[]").label(c.name) if c is m.samples else c for c in m]
    timed = select(*columns).where(m.run_id == run_id, m.deciding).order_by(m.position)
    ended = select(r.test_id, r.hardware, r.outcome, r.params).where(r.run_id == run_id)
    found = KernelTimes(function, [], Counter())
    with store.reading() as connection:
        known: dict[str, dict[int, tuple[str, str]]] = defaultdict(dict)
        for test_id, variant, *stored in connection.execute(near):
            test = rows.test_name(*stored)
            known[functions(suite, test)][test_id] = variant, test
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
