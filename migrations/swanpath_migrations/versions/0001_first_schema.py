"""Datasets, journeys, models and jobs."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def optional(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=True)


def owner(parent: str, nullable: bool = False) -> sa.Column[Any]:
    key = sa.ForeignKey(f"{parent}s.pk", ondelete="CASCADE")
    return sa.Column(f"{parent}_pk", INTEGER, key, nullable=nullable)


def numbered_table(name: str, *parts: sa.schema.SchemaItem) -> None:
    key = sa.Column("pk", INTEGER, primary_key=True)
    op.create_table(name, key, *parts, sqlite_autoincrement=True)


def index(table: str, *columns: str) -> None:
    op.create_index("_".join(("ix", table, *columns)), table, list(columns))


def upgrade() -> None:
    numbered_table(
        "datasets",
        optional("name", sa.Text),
        required("lookback_days", sa.Double),
        required("timezone", sa.Text),
        required("revision", INTEGER),
        required("last_model_version", INTEGER),
        optional("active_model_id", sa.Text),
        required("pinned", sa.Boolean),
        required("created_at", sa.Double),
        sa.UniqueConstraint("name"),
    )
    numbered_table(
        "sources",
        owner("dataset"),
        required("kind", sa.Text),
        required("published", sa.Boolean),
    )
    index("sources", "dataset_pk")
    numbered_table(
        "journeys",
        owner("dataset"),
        owner("source"),
        required("id", sa.Text),
        optional("user_id", sa.Text),
        required("converted", sa.Boolean),
        optional("converted_at", sa.Double),
        optional("last_touch_at", sa.Double),
        optional("value", sa.Double),
        required("count", sa.Double),
        required("eligible_touches", INTEGER),
        required("body", sa.Text),
        sa.UniqueConstraint("dataset_pk", "id", "source_pk"),
    )
    index("journeys", "dataset_pk", "pk")
    index("journeys", "source_pk")
    op.create_table(
        "features",
        owner("dataset"),
        required("name", sa.Text),
        required("kind", sa.Text),
        sa.PrimaryKeyConstraint("dataset_pk", "name"),
    )
    numbered_table(
        "spend",
        owner("dataset"),
        required("date", sa.Date),
        required("channel", sa.Text),
        optional("campaign", sa.Text),
        required("cost", sa.Double),
    )
    index("spend", "dataset_pk")
    numbered_table(
        "models",
        required("id", sa.Text),
        owner("dataset"),
        required("version", INTEGER),
        required("status", sa.Text),
        required("config", sa.JSON),
        optional("error", sa.Text),
        required("checks", sa.JSON),
        optional("promotion", sa.Text),
        optional("metrics", sa.JSON),
        optional("uncertainty", sa.JSON),
        optional("manifest", sa.Text),
        optional("manifest_sha256", sa.Text),
        required("created_at", sa.Double),
        optional("finished_at", sa.Double),
        sa.UniqueConstraint("id"),
        sa.UniqueConstraint("dataset_pk", "version"),
    )
    op.create_table(
        "members",
        owner("model"),
        required("number", INTEGER),
        required("worker", sa.Text),
        required("history", sa.JSON),
        required("sha256", sa.Text),
        required("weights", sa.LargeBinary),
        sa.PrimaryKeyConstraint("model_pk", "number"),
    )
    op.create_table(
        "snapshot_chunks",
        owner("model"),
        required("number", INTEGER),
        required("data", sa.LargeBinary),
        sa.PrimaryKeyConstraint("model_pk", "number"),
    )
    numbered_table(
        "jobs",
        required("kind", sa.Text),
        owner("dataset"),
        owner("model", nullable=True),
        required("arguments", sa.JSON),
        required("attempt", INTEGER),
        required("failures", INTEGER),
        optional("worker", sa.Text),
        optional("lease_ends_at", sa.Double),
        optional("published_at", sa.Double),
        required("created_at", sa.Double),
    )
    index("jobs", "dataset_pk")
    index("jobs", "model_pk")
