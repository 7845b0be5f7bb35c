"""Events, stitched journeys and imports."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def owner(parent: str) -> sa.Column[Any]:
    key = sa.ForeignKey(f"{parent}s.pk", ondelete="CASCADE")
    return sa.Column(f"{parent}_pk", INTEGER, key, nullable=False)


def index(table: str, *columns: str, given: str | None = None) -> None:
    where = sa.text(f"{given} IS NOT NULL") if given else None
    name = "_".join(("ix", table, *columns))
    op.create_index(name, table, list(columns), sqlite_where=where, postgresql_where=where)


def upgrade() -> None:
    op.add_column("datasets", sa.Column("channel_rules", sa.JSON))
    op.add_column("sources", sa.Column("touch_fields", sa.JSON))
    op.add_column("sources", sa.Column("job_pk", INTEGER))
    op.add_column("sources", sa.Column("displaced_by", INTEGER))
    op.add_column("jobs", sa.Column("import_pk", INTEGER))
    with op.batch_alter_table("journeys", table_kwargs={"sqlite_autoincrement": True}) as journeys:
        journeys.add_column(sa.Column("lookback", sa.Double))
        journeys.add_column(sa.Column("retired_by", INTEGER))
        journeys.drop_constraint("fk_journeys_dataset_pk", type_="foreignkey")
        journeys.drop_constraint("fk_journeys_source_pk", type_="foreignkey")
    index("journeys", "user_id", "dataset_pk", given="lookback")
    index("journeys", "retired_by", given="retired_by")
    op.create_table(
        "events",
        sa.Column("pk", INTEGER, primary_key=True),
        required("dataset_pk", INTEGER),
        required("source_pk", INTEGER),
        required("id", sa.Text),
        required("user_id", sa.Text),
        required("type", sa.Text),
        required("time", sa.Double),
        sa.Column("order_id", sa.Text),
        required("body", sa.Text),
        sqlite_autoincrement=True,
    )
    index("events", "id", "dataset_pk")
    index("events", "user_id", "dataset_pk")
    index("events", "source_pk", "pk")
    index("events", "order_id", "dataset_pk", given="order_id")
    op.create_table(
        "stale_users",
        owner("dataset"),
        required("user_id", sa.Text),
        sa.PrimaryKeyConstraint("dataset_pk", "user_id"),
    )
    op.create_table(
        "imports",
        sa.Column("pk", INTEGER, primary_key=True),
        required("id", sa.Text),
        owner("dataset"),
        sa.Column("filename", sa.Text),
        required("size", INTEGER),
        required("mode", sa.Text),
        required("on_error", sa.Text),
        required("mapping", sa.JSON),
        required("status", sa.Text),
        required("progress", sa.Double),
        required("result", sa.JSON),
        sa.Column("error", sa.Text),
        sa.Column("source_pk", INTEGER),
        sa.Column("displaced_kinds", sa.JSON),
        required("created_at", sa.Double),
        sa.Column("finished_at", sa.Double),
        sa.UniqueConstraint("id"),
        sqlite_autoincrement=True,
    )
    index("imports", "dataset_pk")
    op.create_table(
        "upload_chunks",
        owner("dataset"),
        required("import_pk", INTEGER),
        required("number", INTEGER),
        required("data", sa.LargeBinary),
        sa.PrimaryKeyConstraint("dataset_pk", "import_pk", "number"),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Compressing a file that is read once is a waste.
        op.execute("ALTER TABLE upload_chunks ALTER data SET STORAGE EXTERNAL")
