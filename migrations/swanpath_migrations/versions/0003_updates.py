"""Lineage, schedules and rolling back."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("models", sa.Column("lineage", sa.JSON))
    op.add_column("datasets", sa.Column("earlier_model_ids", sa.JSON))
    op.add_column("datasets", sa.Column("update_every_hours", sa.Double))
    op.add_column("datasets", sa.Column("next_update_at", sa.Double))
    op.add_column("datasets", sa.Column("trained_revision", INTEGER))
