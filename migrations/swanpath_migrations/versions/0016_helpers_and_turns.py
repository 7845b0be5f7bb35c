"""Jobs that help another with its shares of work, and each dataset's turn at the workers."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

_INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_COUNTER = "FROM sqlite_sequence WHERE name = 'jobs'"


def upgrade() -> None:
    connection, last_key = op.get_bind(), None
    if connection.dialect.name == "sqlite":
        last_key = connection.scalar(sa.text(f"SELECT seq {_COUNTER}"))
    with op.batch_alter_table("jobs", table_kwargs={"sqlite_autoincrement": True}) as jobs:
        jobs.add_column(sa.Column("parent_pk", _INTEGER))
        jobs.add_column(sa.Column("waits_since", sa.Double))
        jobs.create_foreign_key(
            "fk_jobs_parent_pk", "jobs", ["parent_pk"], ["pk"], ondelete="CASCADE"
        )
    if last_key is not None:
        # SQLite's new table would use the keys of ended jobs again, which other rows still name.
        op.execute(f"DELETE {_COUNTER}")
        op.execute(f"INSERT INTO sqlite_sequence VALUES ('jobs', {last_key})")
    op.create_table(
        "shares",
        sa.Column("job_pk", _INTEGER),
        sa.Column("number", _INTEGER),
        sa.Column("holder_pk", _INTEGER),
        sa.PrimaryKeyConstraint("job_pk", "number", name="pk_shares"),
        sa.ForeignKeyConstraint(["job_pk"], ["jobs.pk"], "fk_shares_job_pk", ondelete="CASCADE"),
    )
