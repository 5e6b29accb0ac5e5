"""Connections and transactions, and what a database's errors mean to the user."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import Connection, Engine, NullPool, QueuePool, Table, create_engine, event
from sqlalchemy.exc import SQLAlchemyError

from gpumatrix.errors import StoreError, UsageError
from gpumatrix.store.location import Location

OnConflict = Literal["fail", "keep", "replace"]

_DAMAGED = "restore it from a backup, or move it away to start a new history"
_LOCKED = "another process holds it for writing; many machines need a PostgreSQL store"
_FULL = "free some space, or run `gpumatrix prune`; what was stored before is intact"
_HINTS = {
    "is locked": _LOCKED,
    "lock timeout": "another session holds a lock; see pg_stat_activity",
    "disk is full": _FULL,
    "no space left": _FULL,
    "disk i/o error": "is the disk full, or a network file system? What was stored is intact",
    "not a database": _DAMAGED,
    "malformed": _DAMAGED,
    "no such table": _DAMAGED,
    "already exists": "this database holds something else; give gpumatrix one of its own",
    "readonly": "check the permissions, or choose another place with --store",
    "unable to open": "check the permissions, or choose another place with --store",
    "connection": "check that the server is up, and the URL's host, user, password and database",
}


class Database:
    """One store's engine. Any thread may use it; each transaction has a connection of its own."""

    def __init__(self, location: Location, lock_timeout: float) -> None:
        self.location = location
        if location.file:
            self._engine = _sqlite_engine(location.file, lock_timeout)
        else:
            self._engine = _postgres_engine(location, lock_timeout)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
            raise self.error(getattr(error, "orig", None) or error) from None

    def error(self, cause: BaseException) -> StoreError:
        text = str(cause).strip().partition("\n")[0]
        hint = next((hint for sign, hint in _HINTS.items() if sign in text.lower()), None)
        return StoreError(f"store {self.location.shown}: {text}", hint)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A connection that sees one state of the store, and holds up no writer."""
        with self.explained(), self._engine.connect() as connection:
            if self.location.file:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction: all of it is stored, or none."""
        with self.explained(), self._engine.begin() as connection:
            if self.location.file:
                # SQLite waits for the write lock only if it is asked for before any read.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def compact(self) -> None:
        """Give free pages back to the file system. PostgreSQL reuses them by itself."""
        if self.location.file:
            with self.explained(), self._engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def insert_rows(
    connection: Connection,
    table: Table,
    rows: Sequence[tuple[Any, ...]],
    on_conflict: OnConflict = "fail",
) -> None:
    """Insert tuples that hold every column in order, but for an id that the database gives.

    This passes by SQLAlchemy's work on each row, which costs more than the insertion.
    """
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(_insertion(table, "?", on_conflict), list(rows))
    elif on_conflict != "fail":
        connection.exec_driver_sql(_insertion(table, "%s", on_conflict), list(rows))
    else:
        driver: Any = connection.connection.driver_connection
        statement = f"COPY {table.name} ({', '.join(_given(table))}) FROM STDIN"
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row(row)


def _given(table: Table) -> list[str]:
    return [f'"{c.name}"' for c in table.columns if c is not table.autoincrement_column]


@cache
def _insertion(table: Table, mark: str, on_conflict: OnConflict) -> str:
    names = _given(table)
    sql = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join([mark] * len(names))})"
    if on_conflict == "keep":
        return f"{sql} ON CONFLICT DO NOTHING"
    if on_conflict == "replace":
        keys = [f'"{c.name}"' for c in table.primary_key]
        updates = ", ".join(f"{name} = excluded.{name}" for name in names if name not in keys)
        return f"{sql} ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {updates}"
    return sql


def _sqlite_engine(file: Path, lock_timeout: float) -> Engine:
    writable = os.access(file.parent, os.W_OK)

    def connect() -> sqlite3.Connection:
        # WAL needs files beside the database, which a read-only copy of a store cannot get.
        frozen = not writable and not Path(f"{file}-wal").exists()
        connection = sqlite3.connect(
            file.as_uri() + ("?immutable=1" if frozen else ""),
            uri=True,
            timeout=lock_timeout,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            if not frozen:
                _use_wal(connection, lock_timeout)
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA cache_size = -16000")  # KiB
            connection.execute("PRAGMA journal_size_limit = 67108864")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    if not writable:
        # Somebody else may write after all, which a frozen connection would never see.
        return create_engine("sqlite://", creator=connect, poolclass=NullPool)
    return create_engine("sqlite://", creator=connect, poolclass=QueuePool, max_overflow=-1)


def _use_wal(connection: sqlite3.Connection, lock_timeout: float) -> None:
    # Unlike other statements, this one does not wait while another process creates the store.
    deadline = time.monotonic() + lock_timeout
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _postgres_engine(location: Location, lock_timeout: float) -> Engine:
    patience = {} if "connect_timeout" in location.url.query else {"connect_timeout": 10}
    try:
        engine = create_engine(
            location.url, pool_pre_ping=True, max_overflow=20, connect_args=patience
        )
    except ImportError:
        raise UsageError(
            f"store {location.shown}: the PostgreSQL driver is not installed",
            "pip install 'psycopg[binary]'",
        ) from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute(f"SET lock_timeout = {max(1, round(lock_timeout * 1000))}")
        connection.commit()

    return engine
