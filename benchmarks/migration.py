"""How long the first opening of a large store of the last release takes.

python benchmarks/migration.py [--nightlies 40] [--postgres URL_OF_AN_EMPTY_DATABASE]

The store is the tests' one, which the release wrote, with its last nightly widened to 25,000
results and repeated.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from sqlalchemy import MetaData, func, insert, select

from gpumatrix.store import Store
from gpumatrix.store.database import Database
from gpumatrix.store.location import Location
from gpumatrix.store.migrated_copy import MigratedCopy

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.released.stores import restore

RESULTS = 25_000


def enlarge(connection, nightlies):
    schema = MetaData()
    schema.reflect(connection)
    runs, tests = schema.tables["runs"], schema.tables["tests"]
    last = connection.scalar(select(func.max(runs.c.id)))
    known = connection.scalar(select(func.max(tests.c.id)))

    def repeat(table, where, **changed):
        columns = [changed.get(column.name, column) for column in table.c]
        connection.execute(insert(table).from_select(table.c.keys(), select(*columns).where(where)))

    while known < RESULTS:
        number = tests.c.id + known
        name = tests.c.name + "-" + str(known)
        repeat(tests, number <= RESULTS, id=number, digest=number, name=name)
        for table in (schema.tables["results"], schema.tables["attempts"]):
            number = table.c.test_id + known
            repeat(table, (table.c.run_id == last) & (number <= RESULTS), test_id=number)
        known *= 2
    for later in range(1, nightlies):
        repeat(runs, runs.c.id == last, id=runs.c.id + later)
        for name in ("results", "attempts", "measurements", "facts", "tallies", "planned"):
            table = schema.tables[name]
            repeat(table, table.c.run_id == last, run_id=table.c.run_id + later)
    return connection.scalar(select(func.count()).select_from(schema.tables["results"]))


def measure(name, location, nightlies):
    database = Database(Location.parse(restore(location)), 60)
    with database.writing() as connection:
        results = enlarge(connection, nightlies)
    started = time.perf_counter()
    MigratedCopy(database).close()
    copied = time.perf_counter()
    Store.open(location).close()
    migrated = time.perf_counter()
    print(
        f"{name}, {results:,} results: migrated in {migrated - copied:.1f} s, "
        f"copied for a reader in {copied - started:.1f} s"
    )
    database.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nightlies", type=int, default=40)
    parser.add_argument("--postgres", metavar="URL")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure("SQLite", folder, arguments.nightlies)
    if arguments.postgres:
        measure("PostgreSQL", arguments.postgres, arguments.nightlies)


if __name__ == "__main__":
    main()
