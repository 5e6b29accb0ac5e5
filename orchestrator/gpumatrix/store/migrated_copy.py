"""Lets a user read an older store that they may not write, and so cannot migrate."""

from __future__ import annotations

import logging
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, MetaData, func, select

from gpumatrix.store import tables, versions
from gpumatrix.store.database import Database
from gpumatrix.store.location import Location

_log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 5000
_REST = 2  # times as long as a copy took must pass before the next


class MigratedCopy:
    """A temporary SQLite copy of the store in today's schema. The store itself is only read.

    The copy is made again when the store has changed, and is given up once somebody has migrated
    the store. Any thread may use it.
    """

    def __init__(self, source: Database) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._copy: _Copy | None = None
        self._copied_state: object = None
        self._next_look = 0.0
        self._current()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        copy = self._current()  # its folder lasts as long as anybody holds it
        with copy.database.reading() if copy else self._source.reading_itself() as connection:
            yield connection

    def close(self) -> None:
        if self._copy:
            self._copy.remove()

    def _current(self) -> _Copy | None:
        with self._lock:
            if (started := time.monotonic()) >= self._next_look:
                with self._source.reading_itself() as connection:
                    self._refresh(connection)
                self._next_look = time.monotonic() + _REST * (time.monotonic() - started)
            return self._copy

    def _refresh(self, source: Connection) -> None:
        revision = versions.revision_of(self._source, source)
        if revision is None or revision == versions.REVISIONS[-1]:
            self._copy = None
        elif (state := (revision, _state(source))) != self._copied_state:
            _log.info("reading %s through a migrated copy", self._source.location.shown)
            self._copy, self._copied_state = _Copy(source, revision), state


def _state(connection: Connection) -> Any:
    """Differs after a run has begun, gone on, ended or been pruned, and after an acceptance."""
    c = tables.runs.c
    runs = select(c.id, c.changes, c.heartbeat, c.finished, c.pruned).order_by(c.id)
    counts = [select(func.count()).select_from(t) for t in (tables.acceptances, tables.findings)]
    return connection.execute(runs).all(), [connection.scalar(count) for count in counts]


class _Copy:
    def __init__(self, source: Connection, revision: str) -> None:
        folder = tempfile.mkdtemp(prefix="gpumatrix-store-")
        self.database = Database(Location.parse(folder), lock_timeout=60)
        self.remove = weakref.finalize(self, _remove, self.database, folder)
        with self.database.writing() as copy:
            versions.migrate(copy, revision)
            old = MetaData()
            old.reflect(copy, only=lambda name, _: name != versions.version_table.name)
            for table in old.tables.values():
                found = source.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE))
                insertion = str(table.insert().compile(copy))
                for rows in found.partitions():
                    copy.exec_driver_sql(insertion, [tuple(row) for row in rows])
        versions.prepare(self.database, create=False)


def _remove(database: Database, folder: str) -> None:
    database.close()
    shutil.rmtree(folder, ignore_errors=True)
