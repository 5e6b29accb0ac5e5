"""Variants, tracks and a UUID for each run.

It runs in one transaction, so a store is at 0001 or at 0002 and never in between. The large
tables, results and attempts, only gain columns, which neither database does by rewriting them.
"""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_DEFAULT_VARIANT = "default"
# Schema 0001 marked a failure that had not been retried by this note alone.
_NOT_RETRIED = "%not retried: the run was stopped%"
_BAD = ("failed", "error", "crashed", "timeout", "faulted")


def upgrade() -> None:
    _add_variants()
    _add_uuids()
    _add_confirmed()
    op.add_column("devices", sa.Column("vendor", sa.Text))
    op.add_column("devices", sa.Column("arch", sa.Text))
    _add("devices", "one_process", sa.false(), sa.Boolean())
    _add("devices", "workers", "1", sa.Integer())


def _add(
    table: str,
    name: str,
    default: str | sa.ColumnElement[bool],
    kind: sa.Text | sa.Boolean | sa.Integer | None = None,
) -> None:
    column = sa.Column(name, kind or sa.Text(), nullable=False, server_default=default)
    op.add_column(table, column)


def _add_variants() -> None:
    _add("runs", "variants", f'["{_DEFAULT_VARIANT}"]')
    for table in ("tests", "findings", "comparisons"):
        _add(table, "variant", _DEFAULT_VARIANT)
    op.add_column("incidents", sa.Column("variant", sa.Text))
    op.drop_index("tallies_by_rule", "tallies")
    for table in ("tallies", "planned"):
        _put_variant_in_key(table)
    op.create_index("tallies_by_rule", "tallies", ["rule", "run_id"])


def _put_variant_in_key(name: str) -> None:
    """SQLite cannot change a primary key, so the table is made again."""
    old = sa.Table(name, sa.MetaData(), autoload_with=op.get_bind())
    columns = [
        sa.Column(c.name, c.type, primary_key=c.primary_key, nullable=False, autoincrement=False)
        for c in old.columns
    ]
    columns.insert(2, sa.Column("variant", sa.Text, primary_key=True))
    op.execute(f"CREATE TABLE {name}_0001 AS SELECT * FROM {name}")
    op.drop_table(name)
    op.create_table(name, *columns)
    names = ", ".join(f'"{column.name}"' for column in old.columns)
    op.execute(
        f"INSERT INTO {name} ({names}, variant) "
        f"SELECT {names}, '{_DEFAULT_VARIANT}' FROM {name}_0001"
    )
    op.drop_table(f"{name}_0001")


def _add_uuids() -> None:
    _add("runs", "uuid", "")
    connection = op.get_bind()
    ids = connection.scalars(sa.text("SELECT id FROM runs")).all()
    if given := [{"id": run_id, "uuid": str(uuid.uuid4())} for run_id in ids]:
        connection.execute(sa.text("UPDATE runs SET uuid = :uuid WHERE id = :id"), given)
    op.create_index("runs_by_uuid", "runs", ["uuid"], unique=True)


def _add_confirmed() -> None:
    _add("results", "confirmed", sa.true(), sa.Boolean())
    results = sa.table("results", *map(sa.column, ("run_id", "outcome", "message", "confirmed")))
    c = results.c
    every_run = sa.text("SELECT id FROM runs")  # lets the index by run and outcome be used
    stopped = (
        c.run_id.in_(every_run),
        c.outcome.in_([*_BAD, "xfailed"]),
        c.message.like(_NOT_RETRIED),
    )
    op.execute(results.update().where(*stopped).values(confirmed=False))
