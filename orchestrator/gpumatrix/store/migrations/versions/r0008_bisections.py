"""The searches for the commits behind failures and slowdowns."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "bisections",
        sa.Column("track", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("test", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("run_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("symptom", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("state", sa.Text, nullable=False),
    )
