"""Order ids on journeys, settings of reports, saved reports, and exports to ad platforms."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")

# A person's orders of one moment were stitched in the order of their events' ids.
_NAME_THE_ORDERS = """
UPDATE journeys SET order_id = named.order_id
FROM (
    SELECT won.pk, sales.order_id
    FROM (
        SELECT journeys.pk, coalesce(events_pk, dataset_pk) AS events_pk, user_id, converted_at,
            row_number() OVER (
                PARTITION BY source_pk, user_id, converted_at ORDER BY journeys.pk
            ) AS place
        FROM journeys JOIN datasets ON datasets.pk = dataset_pk
        WHERE converted AND lookback IS NOT NULL
    ) AS won
    JOIN (
        SELECT dataset_pk, user_id, time, order_id,
            row_number() OVER (PARTITION BY dataset_pk, user_id, time ORDER BY min(id)) AS place
        FROM events
        WHERE type = 'conversion' AND source_pk IN (SELECT pk FROM sources WHERE published)
        GROUP BY dataset_pk, user_id, time, order_id, coalesce(order_id, id)
    ) AS sales
    ON sales.dataset_pk = won.events_pk AND sales.user_id = won.user_id
        AND sales.time = won.converted_at AND sales.place = won.place
    WHERE sales.order_id IS NOT NULL
) AS named
WHERE journeys.pk = named.pk
"""


def upgrade() -> None:
    for name in ("order_id", "order_details"):
        op.add_column("journeys", sa.Column(name, sa.Text))
    op.execute(_NAME_THE_ORDERS)
    is_given = sa.text("order_id IS NOT NULL")
    op.create_index(
        "ix_journeys_order_id_dataset_pk",
        "journeys",
        ["order_id", "dataset_pk"],
        sqlite_where=is_given,
        postgresql_where=is_given,
    )
    for name in ("lookbacks", "order_rules"):
        op.add_column("datasets", sa.Column(name, sa.JSON))
    for name in ("settings_revision", "recuts"):
        op.add_column("datasets", sa.Column(name, INTEGER, nullable=False, server_default="0"))
    op.add_column("models", sa.Column("cut", sa.JSON))

    _create_record(
        "saved_reports",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("model_id", sa.Text),
        sa.Column("query", sa.JSON, nullable=False),
        sa.Column("json", sa.Text, nullable=False),
        sa.Column("csv", sa.Text, nullable=False),
        sa.UniqueConstraint("dataset_pk", "name", name="uq_saved_reports_dataset_pk_name"),
    )
    _create_record(
        "platform_exports",
        sa.Column("id", sa.Text, nullable=False),
        sa.UniqueConstraint("id", name="uq_platform_exports_id"),
        sa.Column("platform", sa.Text, nullable=False),
        sa.Column("conversion_name", sa.Text, nullable=False),
        sa.Column("summary", sa.JSON, nullable=False),
    )
    op.create_index("ix_platform_exports_dataset_pk", "platform_exports", ["dataset_pk"])
    op.create_table(
        "platform_lines",
        sa.Column("export_pk", INTEGER, nullable=False),
        sa.Column("click_id", sa.Text, nullable=False),
        sa.Column("time", INTEGER, nullable=False),
        sa.Column("user_id", sa.Text),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("credit", sa.Double, nullable=False),
        sa.Column("value", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("export_pk", "click_id", "time", name="pk_platform_lines"),
        sa.ForeignKeyConstraint(
            ["export_pk"],
            ["platform_exports.pk"],
            name="fk_platform_lines_export_pk",
            ondelete="CASCADE",
        ),
    )
    op.create_index("ix_platform_lines_user_id", "platform_lines", ["user_id"])


def _create_record(table: str, *own: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        sa.Column("pk", INTEGER, nullable=False),
        sa.Column("dataset_pk", INTEGER, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        *own,
        sa.PrimaryKeyConstraint("pk", name=f"pk_{table}"),
        sa.ForeignKeyConstraint(
            ["dataset_pk"], ["datasets.pk"], name=f"fk_{table}_dataset_pk", ondelete="CASCADE"
        ),
        sqlite_autoincrement=True,
    )
