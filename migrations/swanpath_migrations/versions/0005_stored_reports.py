"""Stored reports and the segments that they are summed from, and one counter for each purpose."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    for name in ("spend_revision", "journeys_posted", "unread_rows"):
        op.add_column("datasets", sa.Column(name, INTEGER, nullable=False, server_default="0"))
    op.add_column("datasets", sa.Column("segments_revision", INTEGER))
    op.add_column("models", sa.Column("revision", INTEGER))
    op.add_column("models", sa.Column("failure", sa.JSON))
    # Ids were numbered by the revision, and none of them may be given again.
    op.execute("UPDATE datasets SET journeys_posted = revision")
    # It was set as a training began, and so may stand for one that never became ready.
    op.execute(
        "UPDATE datasets SET trained_revision = NULL WHERE 'ready' <> COALESCE((SELECT status"
        " FROM models WHERE dataset_pk = datasets.pk ORDER BY pk DESC LIMIT 1), '')"
    )

    op.create_table(
        "segments",
        sa.Column("pk", INTEGER, nullable=False),
        sa.Column("dataset_pk", INTEGER, nullable=False),
        sa.Column("contents", sa.LargeBinary, nullable=False),
        sa.Column("live", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("pk", name="pk_segments"),
        _owner("segments", "dataset"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "segment_parts",
        sa.Column("segment_pk", INTEGER, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("model_pk", INTEGER),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("segment_pk", "name", name="pk_segment_parts"),
        _owner("segment_parts", "segment"),
        _owner("segment_parts", "model"),
    )
    op.create_table(
        "journey_changes",
        sa.Column("pk", INTEGER, nullable=False),
        sa.Column("dataset_pk", INTEGER, nullable=False),
        sa.Column("journey_keys", sa.JSON),
        sa.PrimaryKeyConstraint("pk", name="pk_journey_changes"),
        _owner("journey_changes", "dataset"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "reports",
        sa.Column("pk", INTEGER, nullable=False),
        sa.Column("dataset_pk", INTEGER, nullable=False),
        sa.Column("model_pk", INTEGER),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("job_pk", INTEGER),
        sa.Column("asked_at", sa.Double, nullable=False),
        sa.Column("revision", INTEGER),
        sa.Column("complete_to", sa.Double),
        sa.Column("finished_at", sa.Double),
        sa.Column("seconds", sa.Double),
        sa.Column("error", sa.JSON),
        sa.Column("result", sa.Text),
        sa.PrimaryKeyConstraint("pk", name="pk_reports"),
        sa.UniqueConstraint("dataset_pk", "digest", name="uq_reports_dataset_pk_digest"),
        _owner("reports", "dataset"),
        _owner("reports", "model"),
        sqlite_autoincrement=True,
    )
    for table, column in (
        ("segments", "dataset_pk"),
        ("segment_parts", "model_pk"),
        ("journey_changes", "dataset_pk"),
        ("reports", "model_pk"),
    ):
        op.create_index(f"ix_{table}_{column}", table, [column])
    if op.get_bind().dialect.name == "postgresql":
        # Arrays of numbers hardly shrink, and unpacking them would take most of a report's time.
        op.execute("ALTER TABLE segments ALTER contents SET STORAGE EXTERNAL")
        op.execute("ALTER TABLE segment_parts ALTER data SET STORAGE EXTERNAL")


def _owner(table: str, owner: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        [f"{owner}_pk"], [f"{owner}s.pk"], name=f"fk_{table}_{owner}_pk", ondelete="CASCADE"
    )
