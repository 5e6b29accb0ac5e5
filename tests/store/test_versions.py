import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from gpumatrix.errors import StoreError, UsageError
from gpumatrix.store import Store, tables, versions
from gpumatrix.store.database import Database
from gpumatrix.store.location import Location
from tests.store.samples import add_run, result


def describe(connection):
    """What Alembic's comparison leaves out."""
    found = inspect(connection)
    keys = {
        name: found.get_pk_constraint(name)["constrained_columns"]
        for name in tables.metadata.tables
    }
    columns = {name: [c["name"] for c in found.get_columns(name)] for name in keys}
    options = []
    if connection.dialect.name == "sqlite":
        sql = connection.exec_driver_sql("SELECT name, sql FROM sqlite_master WHERE type='table'")
        options = sorted((n, "WITHOUT ROWID" in s, "AUTOINCREMENT" in s) for n, s in sql)
    return keys, columns, options


def test_migrations_give_the_same_tables_as_a_new_store(location):
    with Store.open(location) as store, store.writing() as connection:
        direct = describe(connection)
        tables.metadata.drop_all(connection)
        versions.version_table.drop(connection)
    database = Database(Location.parse(location), 10)
    with database.writing() as connection:
        versions.migrate(connection)
        options = {"version_table": versions.version_table.name, "compare_type": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, tables.metadata) == []
        assert describe(connection) == direct
    database.close()
    with Store.open(location, create=False) as store:
        assert store.failing(add_run(store, [result(outcome="failed")]).id) == 1


def test_every_migration_is_listed():
    scripts = ScriptDirectory.from_config(versions.alembic_config()).walk_revisions()
    assert tuple(reversed([script.revision for script in scripts])) == versions.REVISIONS


def test_a_store_of_a_newer_version_is_refused(location):
    with Store.open(location) as store, store.writing() as connection:
        connection.execute(versions.version_table.update().values(version_num="0999"))
    with pytest.raises(StoreError, match=r"newer gpumatrix \(schema 0999.*\nhint: upgrade"):
        Store.open(location)


def test_reading_creates_no_store(location, tmp_path):
    with pytest.raises(UsageError, match="no store at"):
        Store.open(location, create=False)
    assert not (tmp_path / "store").exists()


def test_opening_imports_nothing_heavy(tmp_path):
    code = (
        "import sys; from gpumatrix.store import Store\n"
        "Store.open(sys.argv[1]).close(); Store.open(sys.argv[1]).close()\n"
        "print({'alembic', 'numpy', 'psycopg', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "set()\n"
