"""The inputs of tests, and the run from which a result was reused."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("results", sa.Column("reused", sa.Integer))
    op.create_table(
        "inputs",
        sa.Column("run_id", sa.Integer, primary_key=True, autoincrement=False),
        *(
            sa.Column(name, sa.Text, primary_key=True)
            for name in ("suite", "variant", "hardware", "kind", "name")
        ),
        sa.Column("data", sa.Text, nullable=False),
    )
