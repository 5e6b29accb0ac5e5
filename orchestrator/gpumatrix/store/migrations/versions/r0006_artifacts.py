"""The files that tests and suites leave."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("artifacts", sa.Text))
    op.create_table(
        "artifact_contents",
        sa.Column("run_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_index("artifact_contents_by_digest", "artifact_contents", ["digest"])
    op.create_table(
        "suite_artifacts",
        sa.Column("run_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("suite", "variant", "hardware", "node", "name")
        ),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("digest", sa.Text),
        sa.Column("left_out", sa.Text, nullable=False),
    )
