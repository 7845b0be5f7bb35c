"""Users with very many events, and how long a dataset keeps its rows."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "busy_users",
        sa.Column("dataset_pk", INTEGER, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("events", INTEGER, nullable=False),
        sa.Column("is_bot", sa.Boolean, nullable=False),
        sa.Column("due_at", sa.Double),
        sa.Column("revision", INTEGER),
        sa.PrimaryKeyConstraint("dataset_pk", "user_id", name="pk_busy_users"),
        sa.ForeignKeyConstraint(
            ["dataset_pk"], ["datasets.pk"], name="fk_busy_users_dataset_pk", ondelete="CASCADE"
        ),
    )
    op.add_column(
        "datasets",
        sa.Column("leave_out_bots", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    for name in ("keep_days", "undo_days", "next_expiry_at"):
        op.add_column("datasets", sa.Column(name, sa.Double))
    op.add_column(
        "imports", sa.Column("reclaimed_rows", INTEGER, nullable=False, server_default="0")
    )
    op.add_column("imports", sa.Column("reclaimed_at", sa.Double))
