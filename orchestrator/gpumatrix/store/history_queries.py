"""The outcomes of a track's runs, for history."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, func, or_, select

from gpumatrix.model import Outcome, Result, ResultKey, Target, Track
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.keys import COMMAND
from gpumatrix.store import rows
from gpumatrix.store.rows import OUTCOMES, chunks, safe
from gpumatrix.store.tables import TEST_COLUMNS, results, runs, tallies, tests
from gpumatrix.store.track_queries import in_history, under


class Past(NamedTuple):
    """A run that counts as history."""

    id: int
    pruned: bool


def past_runs(
    connection: Connection,
    track: Track,
    limit: int,
    *,
    until: int | None = None,
    policy: Autotune | None = None,
) -> list[Past]:
    """A track's history, newest first."""
    c = runs.c
    ids = select(c.id).where(in_history(track)).order_by(c.id.desc()).limit(limit)
    if until is not None:
        ids = ids.where(c.id <= until)
    if policy is not None:
        ids = ids.where(under(policy))
    query = select(c.id, c.pruned).where(c.id.in_(ids)).order_by(c.id.desc())
    return [Past(*row) for row in connection.execute(query)]


def outcome_counts(
    connection: Connection, run_ids: Sequence[int]
) -> dict[int, dict[Target, Counter[Outcome]]]:
    """For each run, its outcomes by target."""
    t = tallies.c
    counts: dict[int, Any] = {run_id: defaultdict(Counter) for run_id in run_ids}
    for chunk in chunks(run_ids):
        query = select(t.run_id, t.suite, t.variant, t.hardware, t.outcome, t.results)
        found = connection.execute(query.where(t.run_id.in_(chunk))).all()
        for run_id, suite, variant, hardware, outcome, number in found:
            counts[run_id][Target(suite, variant, hardware)][OUTCOMES[outcome]] += number
    return {run_id: dict(cells) for run_id, cells in counts.items()}


def _results(
    connection: Connection, run_id: int, *conditions: ColumnElement[bool]
) -> Iterator[tuple[int, Result]]:
    query = select(results, *TEST_COLUMNS)
    query = query.join(tests, tests.c.id == results.c.test_id)
    for row in connection.execute(query.where(results.c.run_id == run_id, *conditions)).all():
        yield row[1], rows.to_result(row)


def with_outcome(
    connection: Connection,
    run_id: int,
    outcomes: Collection[Outcome],
    test_ids: Collection[int] | None = None,
) -> dict[tuple[int, str], Result]:
    """By test id and hardware. ``test_ids`` are a few tests, to which it is then confined."""
    r = results.c
    chosen = r.outcome.in_([str(one) for one in outcomes])
    found = _results(connection, run_id, chosen if test_ids is None else r.test_id.in_(test_ids))
    return {(test_id, one.hardware): one for test_id, one in found if one.outcome in outcomes}


def times_flaky(connection: Connection, run_ids: Sequence[int]) -> Counter[ResultKey]:
    """In how many of the runs each result was flaky."""
    r = results.c
    query = select(r.hardware, *TEST_COLUMNS).join_from(results, tests, tests.c.id == r.test_id)
    query = query.where(r.outcome == str(Outcome.FLAKY))
    return Counter(
        ResultKey(Target(suite, variant, hardware), rows.test_name(*name))
        for chunk in chunks(run_ids)
        for hardware, suite, variant, *name in connection.execute(query.where(r.run_id.in_(chunk)))
    )


def with_outcome_besides(
    connection: Connection,
    run_id: int,
    outcomes: Collection[Outcome],
    known: Container[tuple[int, str]],
) -> dict[tuple[int, str], Result]:
    """As ``with_outcome``, but for the ``known`` keys, whose results it does not read."""
    r = results.c
    chosen = r.outcome.in_([str(one) for one in outcomes])
    keys = connection.execute(select(r.test_id, r.hardware).where(r.run_id == run_id, chosen))
    wanted = {key for key in map(tuple, keys.all()) if key not in known}
    return {
        (test_id, result.hardware): result
        for chunk in chunks(sorted({test_id for test_id, _ in wanted}))
        for test_id, result in _results(connection, run_id, r.test_id.in_(chunk))
        if (test_id, result.hardware) in wanted
    }


def outcomes_of(
    connection: Connection, run_id: int, test_ids: Iterable[int], on: Collection[str] = ()
) -> dict[tuple[int, str], Outcome]:
    """By test id and hardware. ``on`` confines it to some hardware."""
    r = results.c
    query = select(r.test_id, r.hardware, r.outcome).where(r.run_id == run_id)
    query = query.where(r.hardware.in_(on)) if on else query
    return {
        (test_id, place): OUTCOMES[outcome]
        for chunk in chunks(sorted(set(test_ids)))
        for test_id, place, outcome in connection.execute(query.where(r.test_id.in_(chunk))).all()
    }


def outcomes_by_run(
    connection: Connection, run_ids: Sequence[int], keys: Iterable[ResultKey]
) -> dict[ResultKey, dict[int, Outcome]]:
    """What each of ``keys`` ended in, in each of these runs that has a result for it."""
    by_digest: dict[int, dict[str, ResultKey]] = defaultdict(dict)
    for key in keys:
        suite, variant, hardware = key.target
        by_digest[rows.test_digest(suite, key.test, variant)][hardware] = key
    r, t = results.c, tests.c
    found: dict[ResultKey, dict[int, Outcome]] = defaultdict(dict)
    for chunk in chunks(by_digest):
        ids = connection.execute(select(t.id, t.digest).where(t.digest.in_(chunk)))
        wanted = {
            test_id: {hardware: found[key] for hardware, key in by_digest[digest].items()}
            for test_id, digest in ids
        }
        places = {hardware for each in wanted.values() for hardware in each}
        query = select(r.run_id, r.test_id, r.hardware, r.outcome).where(r.run_id.in_(run_ids))
        query = query.where(r.test_id.in_(wanted), r.hardware.in_(places))
        for run_id, test_id, hardware, outcome in connection.execute(query).all():
            if hardware in wanted[test_id]:
                wanted[test_id][hardware][run_id] = OUTCOMES[outcome]
    return found


def commits(connection: Connection, run_ids: Iterable[int]) -> dict[int, str | None]:
    query = select(runs.c.id, runs.c.commit).where(runs.c.id.in_(list(run_ids)))
    return {row[0]: row[1] for row in connection.execute(query).all()}


def uncollected(connection: Connection, run_id: int, keys: Iterable[ResultKey]) -> set[ResultKey]:
    """Those of ``keys`` whose class, file or folder failed or was skipped as a whole in the run.

    The run has no result for such a test, and does not tell whether the test still exists.
    """
    inside: dict[ResultKey, list[ResultKey]] = defaultdict(list)
    for key in keys:
        for parent in parents_of(key.test):
            inside[ResultKey(key.target, parent)].append(key)
    digests = {rows.test_digest(target.suite, test, target.variant) for target, test in inside}
    return {
        key
        for chunk in chunks(digests)
        for _, parent in _results(connection, run_id, tests.c.digest.in_(chunk))
        for key in inside.get(parent.key, ())
    }


def parents_of(test: str) -> Iterator[str]:
    """The ids of all that can go wrong as a whole, and so keep the test from running."""
    yield COMMAND
    file, *names = test.split("::")
    yield from ("::".join([file, *names[:depth]]) for depth in range(len(names)))
    yield from map(str, PurePosixPath(file).parents)


def in_files(connection: Connection, run_id: int, files: Collection[str]) -> list[Result]:
    """The results of the tests in these files."""
    found = []
    for chunk in chunks(sorted({safe(file) for file in files}), 100):
        # LIKE would ignore case in SQLite, and take the _ of test_x.py for a wildcard.
        starts = (func.substr(tests.c.name, 1, len(file) + 2) == f"{file}::" for file in chunk)
        wanted = or_(tests.c.name.in_(chunk), *starts)
        found += [result for _, result in _results(connection, run_id, wanted)]
    return found
