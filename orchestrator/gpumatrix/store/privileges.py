"""Keeps PostgreSQL's roles able to use a store whose tables a migration adds or makes again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import Connection

from gpumatrix.store import tables

# The server gives each name as it must be written in a statement.
_TABLES = """
    SELECT oid, quote_ident(relname), relowner::regrole::text,
        ARRAY(
            SELECT ARRAY[privilege_type, COALESCE(NULLIF(grantee, 0)::regrole::text, 'PUBLIC')]
            FROM aclexplode(relacl)
        )
    FROM pg_class WHERE relkind = 'r' AND pg_table_is_visible(oid)
"""


class _Access(NamedTuple):
    oid: int
    owner: str
    grants: list[list[str]]  # a privilege and a role


@contextmanager
def privileges_kept(connection: Connection) -> Iterator[None]:
    """A table made meanwhile gets the owner and grants of its old self, or else of ``runs``."""
    if connection.dialect.name != "postgresql":
        yield
        return
    before = _access(connection)
    yield
    for name, now in _access(connection).items():
        model = before.get(name) or before[tables.runs.name]
        if name in tables.metadata.tables and now.oid != model.oid:
            statements = [f"GRANT {what} ON {name} TO {role}" for what, role in model.grants]
            if now.owner != model.owner:
                statements.insert(0, f"ALTER TABLE {name} OWNER TO {model.owner}")
            for statement in statements:
                connection.exec_driver_sql(statement.replace("%", "%%"))


def _access(connection: Connection) -> dict[str, _Access]:
    found = connection.exec_driver_sql(_TABLES)
    return {name: _Access(oid, owner, grants) for oid, name, owner, grants in found}
