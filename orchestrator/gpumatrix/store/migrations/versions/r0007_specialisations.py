"""The specialisations of Triton kernels that tests have used."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "kernel_uses",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("suite", "variant", "hardware")),
        sa.Column("simulated", sa.Boolean, primary_key=True),
        sa.Column("autotune", sa.Text, primary_key=True),
        sa.Column("test", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("run_id", sa.Integer, nullable=False),
        sa.Column("recorded", sa.Double, nullable=False),
        sa.Column("uses", sa.Text, nullable=False),
    )
    op.create_table(
        "kernel_texts",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("recorded", sa.Double, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
