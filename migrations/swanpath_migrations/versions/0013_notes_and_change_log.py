"""Dated notes and outages, the change log, and what the watch on tracking has seen."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("datasets", sa.Column("watched_at", sa.Double))
    op.add_column("datasets", sa.Column("watched_revision", INTEGER))
    op.add_column("datasets", sa.Column("told_alarms", sa.JSON))
    op.create_table(
        "notes",
        sa.Column("pk", INTEGER, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("dataset_pk", INTEGER, nullable=False),
        sa.Column("first_day", sa.Date, nullable=False),
        sa.Column("last_day", sa.Date, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("channel", sa.Text),
        sa.Column("outage", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("pk", name="pk_notes"),
        sa.UniqueConstraint("id", name="uq_notes_id"),
        sa.ForeignKeyConstraint(
            ["dataset_pk"], ["datasets.pk"], name="fk_notes_dataset_pk", ondelete="CASCADE"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_notes_dataset_pk", "notes", ["dataset_pk"])
    op.create_table(
        "change_log",
        sa.Column("pk", INTEGER, nullable=False),
        sa.Column("dataset", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("subject", sa.Text),
        sa.Column("key_name", sa.Text),
        sa.Column("key_id", sa.Text),
        sa.Column("through", sa.Text, nullable=False),
        sa.Column("times", INTEGER, nullable=False),
        sa.Column("first_at", sa.Double, nullable=False),
        sa.Column("last_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("pk", name="pk_change_log"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_change_log_dataset_action_first_at", "change_log", ["dataset", "action", "first_at"]
    )
