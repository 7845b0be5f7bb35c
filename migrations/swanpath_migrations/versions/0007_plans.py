"""Budget plans."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "plans",
        sa.Column("pk", INTEGER, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("dataset_pk", INTEGER, nullable=False),
        sa.Column("model_id", sa.Text, nullable=False),
        sa.Column("request", sa.JSON, nullable=False),
        sa.Column("revision", INTEGER, nullable=False),
        sa.Column("outcome", sa.JSON),
        sa.Column("failure", sa.JSON),
        sa.Column("grounds", sa.JSON),
        sa.Column("complete_to", sa.Double),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("pk", name="pk_plans"),
        sa.UniqueConstraint("id", name="uq_plans_id"),
        sa.ForeignKeyConstraint(
            ["dataset_pk"], ["datasets.pk"], name="fk_plans_dataset_pk", ondelete="CASCADE"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_plans_dataset_pk", "plans", ["dataset_pk"])
