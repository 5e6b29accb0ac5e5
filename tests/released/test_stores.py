"""Stores that the release wrote open whole, whatever happens during their migration."""

import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, make_url, select

from gpumatrix.errors import StoreError
from gpumatrix.store import Store, tables, versions
from gpumatrix.store.database import Database
from gpumatrix.store.location import Location
from tests.projects import wait_until
from tests.released import observe
from tests.released.comparing import keys, lost
from tests.released.stores import dialect, kept, restore
from tests.store.samples import add_run, result
from tests.store.servers import program
from tests.store.test_versions import describe

#: Worked out from other tables, so a migration may work them out anew.
DERIVED = {"series", versions.version_table.name}


@pytest.fixture
def old(location):
    return restore(location)


def execute(location, *statements):
    database = Database(Location.parse(location), 10)
    with database.writing() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)
    database.close()


def contents(location, like=None):
    """Each table's columns and rows, without migrating; only the columns of ``like``, if given."""
    database, found, schema = Database(Location.parse(location), 10), {}, MetaData()
    with database.reading() as connection:
        schema.reflect(connection)
        for name in like or schema.tables:
            table = schema.tables[name]
            columns = like[name][0] if like else table.c.keys()
            rows = connection.execute(select(*(table.c[column] for column in columns)))
            found[name] = columns, sorted(map(tuple, rows), key=repr)
    database.close()
    return found


def assert_whole(location, before):
    before = {name: table for name, table in before.items() if name not in DERIVED}
    assert contents(location, before) == before


def assert_reports_as_released(location):
    released, today = kept(f"{dialect(location)}.json.gz"), observe.reports(location)
    # Two corrections. The release compared run 10, of another branch and profile, with the
    # nightlies, and gave it the label of the main branch.
    assert released["runs"]["10"].pop("history")["runs"] == 10
    assert today["runs"]["10"]["history"]["runs"] == 1
    for row in (row for table in released["tables"].values() for row in table):
        row["profile"] += ":branch" if row["run"] == "10" else ""
    for part in ("runs", "tables"):
        assert list(lost(released[part], today[part], part)) == []
    assert keys(released["history"]) - keys(today["history"]) == set()
    assert list(lost(released["history"], today["history"], "history")) == []


def test_every_row_and_report_comes_through(old):
    before = contents(old)
    Store.open(old, create=False).close()
    assert_whole(old, before)
    assert_reports_as_released(old)


def test_the_schema_is_a_new_stores_and_takes_new_runs(old):
    with Store.open(old) as store:
        runs = store.runs()
        assert len({run.uuid for run in runs}) == len(runs)
        known = next(store.results(runs[0].id, suite="unit"))
        added = add_run(store, [known, result("new", "failed")])
        assert added.id == runs[0].id + 1
        assert {r.test for r in store.results(added.id)} == {known.test, "new"}
        with store.writing() as connection:
            options = {"version_table": versions.version_table.name, "compare_type": True}
            context = MigrationContext.configure(connection, opts=options)
            assert compare_metadata(context, tables.metadata) == []
            migrated = describe(connection)
            tables.metadata.drop_all(connection)
            versions.version_table.drop(connection)
    with Store.open(old) as store, store.reading() as connection:
        assert describe(connection) == migrated


#: For each number that it reads, a child opens the store and is killed before that write, or
#: before the commit if the number is past the last. 0 lets it live. Those of one line run at once.
MIGRATOR = """
import os, signal, sys
import alembic.command, psycopg, sqlalchemy.dialects.postgresql.psycopg
from sqlalchemy import Engine, event
from gpumatrix.store import Store

def write(connection, cursor, statement, *_):
    global left
    if statement.split()[0] in ("ALTER", "CREATE", "DELETE", "DROP", "INSERT", "UPDATE"):
        if connection.dialect.name == "sqlite":
            cursor.execute("PRAGMA cache_size = 1")  # so that unfinished work reaches the disk
        left -= 1
        if not left:
            die()

def die(*_):
    print(left, end=" ", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

for line in sys.stdin:
    for left in map(int, line.split()):
        if not os.fork():
            if left:
                event.listen(Engine, "before_cursor_execute", write)
                event.listen(Engine, "commit", die)
            Store.open(sys.argv[1], create=False).close()
            os._exit(0)
    print(*(os.waitstatus_to_exitcode(os.wait()[1]) for _ in line.split()), flush=True)
"""


def python(code, *arguments, prefix=()):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return subprocess.Popen([*prefix, sys.executable, "-c", code, *arguments], **pipes)


def test_a_killed_migration_loses_nothing_and_two_at_once_do_it_once(old):
    before = contents(old)
    with python(MIGRATOR, old) as migrator:

        def kill_at(write):
            print(write, file=migrator.stdin)
            left, code = map(int, migrator.stdout.readline().split())
            assert code == -signal.SIGKILL
            assert contents(old) == before
            return write - left

        writes = kill_at(10**6)
        assert writes > 10
        for write in (2, writes // 4, writes // 2, 3 * writes // 4):
            assert kill_at(write) == write
        print("0 0", file=migrator.stdin)
        assert migrator.stdout.readline().split() == ["0", "0"]
    assert_whole(old, before)
    assert contents(old)[versions.version_table.name][1] == [(versions.REVISIONS[-1],)]


def test_a_role_that_may_only_select_reads_it_and_follows_it(postgres_url):
    old, role = restore(postgres_url), f"r{uuid.uuid4().hex}"
    schema = make_url(old).query["options"].partition("=")[2]
    execute(
        old,
        f"CREATE ROLE {role} LOGIN PASSWORD 'reader'",
        f"GRANT USAGE ON SCHEMA {schema} TO {role}",
        f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role}",
    )
    reader = make_url(old).set(username=role, password="reader").render_as_string(False)
    before = contents(old)
    with Store.open(reader) as store:
        last = store.runs()[0]
        released = kept("postgresql.json.gz")["runs"][str(last.id)]["results"]
        assert len(list(store.results(last.id))) == len(released)
        with pytest.raises(StoreError, match=r"may not migrate it\nhint: open it once"):
            add_run(store, [])
        assert contents(old) == before
        execute(old, "UPDATE runs SET heartbeat = 5")
        wait_until(lambda: store.run(1).heartbeat == 5, 60)
        with Store.open(old) as owners:
            added = add_run(owners, [result()])
        # The tables that the migration has made again can still be read.
        wait_until(lambda: store.runs()[0].id == added.id, 60)
        assert store.planned(last.id) and store.counts(added.id)


@pytest.mark.parametrize("folder_mode", [0o555, 0o777])
def test_a_file_that_may_only_be_read_gives_every_result(tmp_path, folder_mode):
    file = Path(restore(str(tmp_path)), "history.db")
    before = file.read_bytes()
    file.chmod(0o444)
    tmp_path.chmod(folder_mode)
    code = """
import sys
from gpumatrix.store import Store
with Store.open(sys.argv[1], create=False) as store:
    print(sum(len(list(store.results(run.id))) for run in store.runs()))
"""
    # Without this capability, root is bound by a file's mode too.
    bound = [program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    printed, _ = python(code, tmp_path, prefix=bound).communicate()
    tmp_path.chmod(0o700)
    released = kept("sqlite.json.gz")["runs"].values()
    assert int(printed) == sum(len(run["results"]) for run in released)
    assert file.read_bytes() == before
