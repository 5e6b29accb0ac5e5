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
    op.add_column("attempts", sa.Column("signature", sa.Text))
    _add("findings", "cause", "")
    _add_tracks()
    op.add_column("devices", sa.Column("vendor", sa.Text))
    op.add_column("devices", sa.Column("arch", sa.Text))
    _add("devices", "one_process", sa.false(), sa.Boolean())
    _add("devices", "workers", "1", sa.Integer())
    _add_fingerprints()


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


def _add_tracks() -> None:
    op.add_column("runs", sa.Column("main_branch", sa.Text))
    op.add_column("runs", sa.Column("default_branch", sa.Text))
    op.drop_index("runs_by_track", "runs")
    track = ["kind", "simulated", "profile", "branch", "partial", "interrupted", "dirty", "verdict"]
    op.create_index("runs_by_track", "runs", [*track, "main_branch", "default_branch"])
    # Where each series has points, and since which run.
    op.execute(
        "CREATE TABLE measured_0001 AS SELECT"
        " coalesce(r.profile, 'default') AS profile, coalesce(r.branch, '') AS branch,"
        " r.simulated, m.test_id, m.hardware, m.name, min(r.id) AS first_run"
        " FROM measurements m JOIN runs r ON r.id = m.run_id"
        " WHERE m.deciding AND r.kind = 'run' AND r.verdict IS NOT NULL"
        " AND NOT (r.partial OR r.interrupted OR r.dirty) GROUP BY 1, 2, 3, 4, 5, 6"
    )
    _split_series()
    _split_acceptances()
    op.drop_table("measured_0001")


def _split_series() -> None:
    """A series of 0001 mixed all profiles and branches. Each of them gets a copy of its state.

    The copy keeps the threshold, and whether a regression was open. The rest is judged again from
    the track's own points when the last migration has run.
    """
    op.execute("CREATE TABLE series_0001 AS SELECT * FROM series")
    op.drop_table("series")
    key = {"profile": sa.Text, "branch": sa.Text, "simulated": sa.Boolean, "test_id": sa.Integer}
    key |= {"hardware": sa.Text, "name": sa.Text}
    op.create_table(
        "series",
        *(sa.Column(n, kind, primary_key=True, autoincrement=False) for n, kind in key.items()),
        sa.Column("run_id", sa.Integer, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
    )
    op.execute(
        f"INSERT INTO series SELECT {', '.join(key)}, run_id, state"
        " FROM series_0001 JOIN measured_0001 USING (simulated, test_id, hardware, name)"
    )
    op.drop_table("series_0001")


def _split_acceptances() -> None:
    """An acceptance goes to its run's track, and a copy to each other track that it held for."""
    _add("acceptances", "profile", "default")
    _add("acceptances", "branch", "")
    _add("acceptances", "simulated", sa.false(), sa.Boolean())
    op.execute(
        "UPDATE acceptances SET (profile, branch, simulated) ="
        " (SELECT coalesce(r.profile, 'default'), coalesce(r.branch, ''), r.simulated"
        " FROM runs r WHERE r.id = acceptances.run_id)"
    )
    same = "test_id, hardware, name, run_id, accepted, reason, simulated"
    op.execute(
        f"INSERT INTO acceptances ({same}, profile, branch) SELECT {same}, m.profile, m.branch"
        " FROM acceptances a JOIN measured_0001 m USING (simulated, test_id, hardware, name)"
        " WHERE m.first_run <= a.run_id AND (m.profile <> a.profile OR m.branch <> a.branch)"
    )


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


def _add_fingerprints() -> None:
    """Older runs get none, and so prove nothing."""
    _add("runs", "takeovers", "0", sa.Integer())
    _add("planned", "collected", sa.true(), sa.Boolean())
    op.create_table(
        "fingerprints",
        sa.Column("run_id", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("suite", "variant", "hardware")),
        sa.Column("digest", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("parts", sa.Text, nullable=False),
    )
