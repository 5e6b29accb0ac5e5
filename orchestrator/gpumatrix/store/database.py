"""Connections and transactions."""

from __future__ import annotations

import copy
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, Literal, Protocol, cast

from sqlalchemy import Connection, Engine, NullPool, QueuePool, Table, create_engine
from sqlalchemy.exc import SQLAlchemyError

from gpumatrix.errors import UsageError
from gpumatrix.store.failures import ReadOnlyError, error_code, explain
from gpumatrix.store.location import Location

OnConflict = Literal["fail", "keep", "replace"]


class Readable(Protocol):
    """What can be read in a store's place."""

    def reading(self) -> AbstractContextManager[Connection]: ...

    def close(self) -> None: ...


class Database:
    """One store's engine. Any thread may use it; each transaction has a connection of its own."""

    def __init__(self, location: Location, lock_timeout: float) -> None:
        self.location = location
        #: Set for an older store that this user may not migrate. It cannot be written then.
        self.copy: Readable | None = None
        #: Once this is set, a silent server is given only a few seconds.
        self.hurried = False
        if location.file:
            self._engine = _sqlite_engine(location.file, lock_timeout)
        else:
            self._engine = _postgres_engine(location, lock_timeout, lambda: self.hurried)

    def close(self) -> None:
        if self.copy:
            self.copy.close()
        self._engine.dispose()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
            raise explain(self.location.shown, getattr(error, "orig", None) or error) from None

    def reading(self) -> AbstractContextManager[Connection]:
        """A connection that sees one state of the store, and holds up no writer."""
        return self.copy.reading() if self.copy else self.reading_itself()

    @contextmanager
    def reading_itself(self) -> Iterator[Connection]:
        with self.explained(), self._engine.connect() as connection:
            if self.location.file:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction: all of it is stored, or none."""
        if self.copy:
            raise ReadOnlyError(
                f"store {self.location.shown}: an older gpumatrix wrote it, "
                "and this user may not migrate it",
                "open it once as its owner, or choose another place with --store",
            )
        with self.explained(), self._engine.begin() as connection:
            if self.location.file:
                # SQLite waits for the write lock only if it is asked for before any read.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def within(self, connection: Connection) -> Database:
        """This database, but all that is read and written belongs to one open transaction."""
        joined: Any = copy.copy(self)
        joined.reading = joined.writing = lambda: nullcontext(connection)
        return cast(Database, joined)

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
        # sqlite3 takes ten times as long to bind None or a bool as a number or a string.
        columns = list(zip(*rows, strict=True))
        marks = tuple(map(_literal_or_mark, columns))
        bound = zip(
            *(c for c, mark in zip(columns, marks, strict=True) if mark == "?"), strict=True
        )
        connection.exec_driver_sql(_insertion(table, marks, on_conflict), list(bound))
    elif on_conflict != "fail":
        marks = ("%s",) * len(rows[0])
        connection.exec_driver_sql(_insertion(table, marks, on_conflict), list(rows))
    else:
        driver: Any = connection.connection.driver_connection
        statement = f"COPY {table.name} ({', '.join(_given(table))}) FROM STDIN"
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row(row)


def _literal_or_mark(column: tuple[Any, ...]) -> str:
    first = column[0]
    if (first is None or type(first) is bool) and column.count(first) == len(column):
        return "NULL" if first is None else f"{first:d}"
    return "?"


def _given(table: Table) -> list[str]:
    return [f'"{c.name}"' for c in table.columns if c is not table.autoincrement_column]


@cache
def _insertion(table: Table, marks: tuple[str, ...], on_conflict: OnConflict) -> str:
    names = _given(table)
    sql = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join(marks)})"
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
            if error_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _postgres_engine(
    location: Location, lock_timeout: float, hurried: Callable[[], bool]
) -> Engine:
    try:
        from gpumatrix.store.postgres import postgres_engine
    except ImportError:
        raise UsageError(
            f"store {location.shown}: the PostgreSQL driver is not installed",
            "pip install 'psycopg[binary]'",
        ) from None
    return postgres_engine(location, lock_timeout, hurried)
