"""What a database's errors mean to the user, told by SQLite's result codes and by SQLSTATE."""

from __future__ import annotations

import sqlite3

from gpumatrix.errors import StoreError


class ReadOnlyError(StoreError):
    """This user, or this copy of the store, may not be allowed more than reading."""


_DAMAGED = "restore it from a backup, or move it away to start a new history"
_LOCKED = "another process holds it for writing; many machines need a PostgreSQL store"
_SESSION = "another session holds a lock; see pg_stat_activity"
_FULL = "free some space, or run `gpumatrix prune`; what was stored before is intact"
_DENIED = "check the permissions, or choose another place with --store"
_AWAY = "check that the server is up, and the URL's host, user, password and database"
OCCUPIED = "this database holds something else; give gpumatrix one of its own"

# By primary result code, by SQLSTATE, or by the two characters of its class.
_HINTS: dict[int | str, str] = {
    sqlite3.SQLITE_BUSY: _LOCKED,
    sqlite3.SQLITE_LOCKED: _LOCKED,
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_IOERR: "is the disk full, or a network file system? What was stored is intact",
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_ERROR: _DAMAGED,  # a table or a column is missing
    sqlite3.SQLITE_READONLY: _DENIED,
    sqlite3.SQLITE_CANTOPEN: _DENIED,
    sqlite3.SQLITE_PERM: _DENIED,
    "08": _AWAY,  # connection_exception
    "25006": _DENIED,  # read_only_sql_transaction, as on a standby
    "40P01": _SESSION,  # deadlock_detected
    "42501": _DENIED,  # insufficient_privilege
    "42703": _DAMAGED,  # undefined_column
    "42P01": _DAMAGED,  # undefined_table
    "42P07": OCCUPIED,  # duplicate_table
    "53100": _FULL,  # disk_full
    "55P03": _SESSION,  # lock_not_available
    "57P01": _AWAY,  # admin_shutdown
    "57P02": _AWAY,  # crash_shutdown
    "XX001": _DAMAGED,  # data_corrupted
    "XX002": _DAMAGED,  # index_corrupted
}
_READ_ONLY = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, "25006", "42501")


def error_code(cause: BaseException) -> int | str | None:
    """SQLite's primary result code, or PostgreSQL's SQLSTATE."""
    if extended := getattr(cause, "sqlite_errorcode", None):
        return int(extended) & 0xFF
    if not hasattr(cause, "sqlstate"):
        return None
    from psycopg import OperationalError

    # libpq gives no SQLSTATE for a connection that is refused, lost or turned away.
    return cause.sqlstate or ("08000" if isinstance(cause, OperationalError) else None)


def explain(shown: str, cause: BaseException) -> StoreError:
    """The error for the user, about the store that is called ``shown``."""
    code = error_code(cause) or ""
    hint = _HINTS.get(code) or (_HINTS.get(code[:2]) if isinstance(code, str) else None)
    text = str(cause).strip().partition("\n")[0]
    return (ReadOnlyError if code in _READ_ONLY else StoreError)(f"store {shown}: {text}", hint)
