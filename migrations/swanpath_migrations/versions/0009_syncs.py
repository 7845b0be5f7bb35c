"""Syncs with a warehouse."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "syncs",
        sa.Column("pk", INTEGER, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("dataset_pk", INTEGER, nullable=False),
        sa.Column("request", sa.JSON, nullable=False),
        sa.Column("position", sa.JSON, nullable=False),
        sa.Column("next_run_at", sa.Double),
        sa.Column("job_pk", INTEGER),
        sa.Column("import_id", sa.Text),
        sa.Column("rows", INTEGER),
        sa.Column("failure", sa.JSON),
        sa.Column("finished_at", sa.Double),
        sa.PrimaryKeyConstraint("pk", name="pk_syncs"),
        sa.UniqueConstraint("id", name="uq_syncs_id"),
        sa.ForeignKeyConstraint(
            ["dataset_pk"], ["datasets.pk"], name="fk_syncs_dataset_pk", ondelete="CASCADE"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_syncs_dataset_pk", "syncs", ["dataset_pk"])
