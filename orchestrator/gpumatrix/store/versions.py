"""Creates a store's tables, or brings them up to date. Only the latter imports Alembic."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Column, Connection, MetaData, String, Table, func, inspect, select

from gpumatrix.errors import StoreError, UsageError
from gpumatrix.store.database import Database
from gpumatrix.store.failures import OCCUPIED, ReadOnlyError
from gpumatrix.store.privileges import privileges_kept
from gpumatrix.store.tables import metadata

if TYPE_CHECKING:
    from alembic.config import Config

_log = logging.getLogger(__name__)

#: Every migration, oldest first.
REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006", "0007", "0008")

version_table = Table(
    "gpumatrix_version", MetaData(), Column("version_num", String(32), primary_key=True)
)

_SCHEMA_LOCK = 0x6770756D  # any number that all processes agree on

# Table, index, and its typical number of rows: in all, and for each longer prefix of its key.
_SHAPES = [
    ("results", "results", "1000000 25000 4 1"),
    ("results", "results_by_outcome", "1000000 25000 50"),
]


class NoStoreError(UsageError):
    """There is no store at a location yet."""

    @classmethod
    def at(cls, shown: str) -> NoStoreError:
        return cls(f"no store at {shown}", "`gpumatrix run` makes one; --store names another")


def prepare(database: Database, *, create: bool) -> None:
    """Make the store readable in today's schema. ``create`` says that runs will be added."""
    with database.reading() as connection:
        revision = revision_of(database, connection)
        if create and connection.dialect.name == "postgresql":
            _require_utf8(database, connection)
    if revision == REVISIONS[-1]:
        return
    if revision is None and not create:
        raise NoStoreError.at(database.location.shown)
    try:
        _bring_up_to_date(database)
    except ReadOnlyError:
        if revision is None:
            raise
        from gpumatrix.store.migrated_copy import MigratedCopy

        database.copy = MigratedCopy(database)


def _require_utf8(database: Database, connection: Connection) -> None:
    encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
    if encoding != "UTF8":
        raise UsageError(
            f"store {database.location.shown}: its encoding is {encoding}, "
            "which cannot hold all the text that tests give",
            "make one with `createdb --encoding UTF8 --template template0 NAME`; "
            "pg_dump can carry stored runs over",
        )


def _bring_up_to_date(database: Database) -> None:
    with database.writing() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
        # Another process may have done the work while this one waited.
        revision = revision_of(database, connection)
        if revision is None:
            if taken := metadata.tables.keys() & inspect(connection).get_table_names():
                problem = f"a table named {min(taken)} already exists"
                raise StoreError(f"store {database.location.shown}: {problem}", OCCUPIED)
            metadata.create_all(connection, checkfirst=False)
            version_table.create(connection)
            connection.execute(version_table.insert().values(version_num=REVISIONS[-1]))
        elif revision != REVISIONS[-1]:
            _log.info("migrating %s from schema %s", database.location.shown, revision)
            with privileges_kept(connection):
                migrate(connection)
        if connection.dialect.name == "sqlite":
            _advise_planner(connection)


def _advise_planner(connection: Connection) -> None:
    """Unadvised, SQLite takes a run for ten results, and reads all of them to find its failures."""
    connection.exec_driver_sql("ANALYZE sqlite_master")  # creates sqlite_stat1
    connection.exec_driver_sql("DELETE FROM sqlite_stat1")
    connection.exec_driver_sql("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", _SHAPES)
    connection.exec_driver_sql("ANALYZE sqlite_master")  # reads it


def migrate(connection: Connection, revision: str = "head") -> None:
    from alembic import command

    command.upgrade(alembic_config(connection), revision)


def alembic_config(connection: Connection | None = None) -> Config:
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    folder = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    return config


def revision_of(database: Database, connection: Connection) -> str | None:
    """None for a database without a store. A newer gpumatrix's is a ``StoreError``."""
    if version_table.name not in inspect(connection).get_table_names():
        return None
    revision: str | None = connection.scalar(select(version_table.c.version_num))
    if revision not in REVISIONS:
        raise StoreError(
            f"store {database.location.shown}: written by a newer gpumatrix "
            f"(schema {revision}; this one knows up to {REVISIONS[-1]})",
            "upgrade gpumatrix, or choose another store with --store",
        )
    return revision
