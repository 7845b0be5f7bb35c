"""Experiments, and who was assigned to which of their arms."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column(
        "datasets", sa.Column("experiments_revision", INTEGER, nullable=False, server_default="0")
    )
    op.create_table(
        "experiments",
        sa.Column("pk", INTEGER, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("dataset_pk", INTEGER, nullable=False),
        sa.Column("definition", sa.JSON, nullable=False),
        sa.Column("form", sa.Text),
        sa.Column("uploaded", sa.JSON),
        sa.Column("warnings", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("pk", name="pk_experiments"),
        sa.UniqueConstraint("id", name="uq_experiments_id"),
        _owner("experiments", "dataset"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_experiments_dataset_pk", "experiments", ["dataset_pk"])
    op.create_table(
        "assignment_chunks",
        sa.Column("experiment_pk", INTEGER, nullable=False),
        sa.Column("number", INTEGER, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("experiment_pk", "number", name="pk_assignment_chunks"),
        _owner("assignment_chunks", "experiment"),
    )


def _owner(table: str, owner: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        [f"{owner}_pk"], [f"{owner}s.pk"], name=f"fk_{table}_{owner}_pk", ondelete="CASCADE"
    )
