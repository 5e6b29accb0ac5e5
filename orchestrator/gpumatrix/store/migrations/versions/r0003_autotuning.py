"""Autotuning policies, the winners of full runs, and what a run's GPU seconds went to."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for table in ("runs", "results"):
        op.add_column(table, sa.Column("autotune", sa.Text, nullable=False, server_default="full"))
    op.add_column("runs", sa.Column("gpu_seconds", sa.Text))
    op.create_table(
        "winners",
        sa.Column("simulated", sa.Boolean, primary_key=True),
        sa.Column("card", sa.Text, primary_key=True),
        sa.Column("digest", sa.BigInteger, primary_key=True, autoincrement=False),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("variant", "module", "kernel", "key", "config")
        ),
        sa.Column("run_id", sa.Integer, nullable=False),
    )
