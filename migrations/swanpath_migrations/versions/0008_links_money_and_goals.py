"""Links between ids, a dataset's currency and goal, and the platform of a row of spend."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("datasets", sa.Column("currency", sa.Text))
    op.add_column("datasets", sa.Column("rates", sa.JSON))
    op.add_column("datasets", sa.Column("goal", sa.Text))
    op.add_column("datasets", sa.Column("events_pk", INTEGER))
    op.add_column("spend", sa.Column("platform", sa.Text))
    op.create_table(
        "links",
        sa.Column("pk", INTEGER, nullable=False),
        sa.Column("dataset_pk", INTEGER, nullable=False),
        sa.Column("source_pk", INTEGER, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("other_id", sa.Text, nullable=False),
        sa.Column("said", sa.JSON),
        sa.PrimaryKeyConstraint("pk", name="pk_links"),
        sa.UniqueConstraint(
            "user_id", "other_id", "source_pk", name="uq_links_user_id_other_id_source_pk"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_links_other_id_dataset_pk", "links", ["other_id", "dataset_pk"])
    op.create_index("ix_links_source_pk_pk", "links", ["source_pk", "pk"])
