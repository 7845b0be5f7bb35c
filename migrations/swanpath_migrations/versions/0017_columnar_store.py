"""Events and journeys as pieces of Parquet, with an index of their ids.

The rows that a dataset has stay where they are, and are moved after the migration.
"""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    for table in ("segment_parts", "segments", "journey_changes", "stale_users", "busy_users"):
        op.drop_table(table)
    for name in ("segments_revision", "unread_rows"):
        op.drop_column("datasets", name)
    for name in ("serials", "places", "tabulated"):
        op.add_column("datasets", sa.Column(name, INTEGER, nullable=False, server_default="0"))
    for name in ("tabulate_at", "fold_at"):
        op.add_column("datasets", sa.Column(name, sa.Double))
    op.add_column("datasets", sa.Column("upgrade", sa.JSON))
    op.add_column("sources", sa.Column("hubs", sa.JSON))

    ranges = _integers("first_slot last_slot first_load last_load size checksum format")
    _create_owned("pieces", sa.Column("home", INTEGER), *ranges, _data())
    op.create_index("ix_pieces_home_dataset_pk", "pieces", ["home", "dataset_pk"])
    _create_owned("index_runs", *_integers("size bits format"))
    _create_owned("rechecks", _data())
    op.create_table(
        "index_pages",
        *_integers("run_pk number"),
        _data(),
        sa.PrimaryKeyConstraint("run_pk", "number", name="pk_index_pages"),
        _owner("index_pages", "run_pk", "index_runs"),
    )
    op.create_table(
        "partition_parts",
        *_integers("dataset_pk first_slot"),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("model_pk", INTEGER),
        sa.Column("stamp", sa.Text, nullable=False),
        sa.Column("kept_at", sa.Double, nullable=False),
        _data(),
        sa.PrimaryKeyConstraint("dataset_pk", "name", "first_slot", name="pk_partition_parts"),
        _owner("partition_parts", "dataset_pk", "datasets"),
        _owner("partition_parts", "model_pk", "models"),
    )
    op.create_index("ix_partition_parts_model_pk", "partition_parts", ["model_pk"])
    if op.get_bind().dialect.name == "postgresql":
        # Postgres would be slow to compress them, and mostly in vain.
        for table in ("pieces", "index_pages", "partition_parts", "upload_chunks"):
            op.execute(f"ALTER TABLE {table} ALTER COLUMN data SET STORAGE EXTERNAL")

    # Journeys now follow the settings at once, so a job that was to cut them again has ended.
    op.execute(
        "UPDATE datasets SET revision = revision + 1 "
        "WHERE pk IN (SELECT dataset_pk FROM jobs WHERE kind = 'restitch')"
    )
    op.execute("DELETE FROM jobs WHERE kind IN ('restitch', 'tabulate', 'score')")
    op.execute(
        "UPDATE datasets SET upgrade = '{}' "
        "WHERE events_pk IS NULL AND pk IN (SELECT dataset_pk FROM sources)"
    )
    _note_hubs()
    # The old rows keep their keys as serial numbers and slots.
    for name, table in (("places", "journeys"), ("serials", "events")):
        op.execute(f"UPDATE datasets SET {name} = (SELECT coalesce(max(pk), 0) + 1 FROM {table})")
    op.execute(
        "UPDATE datasets SET serials = serials + places + (SELECT coalesce(max(pk), 0) FROM links)"
    )


def _note_hubs() -> None:
    crowded = sa.text(
        "SELECT source_pk, other_id FROM links GROUP BY source_pk, other_id HAVING count(*) > 100"
    )
    hubs: dict[int, list[str]] = {}
    for load_pk, one in op.get_bind().execute(crowded):
        hubs.setdefault(load_pk, []).append(one)
    loads = sa.table("sources", sa.column("pk"), sa.column("hubs", sa.JSON))
    for load_pk, ids in hubs.items():
        op.execute(loads.update().where(loads.c.pk == load_pk).values(hubs=sorted(ids)))


def _create_owned(table: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        *_integers("pk dataset_pk"),
        *columns,
        sa.PrimaryKeyConstraint("pk", name=f"pk_{table}"),
        _owner(table, "dataset_pk", "datasets"),
        sqlite_autoincrement=True,
    )
    op.create_index(f"ix_{table}_dataset_pk", table, ["dataset_pk"])


def _integers(names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, INTEGER, nullable=False) for name in names.split()]


def _data() -> sa.Column[bytes]:
    return sa.Column("data", sa.LargeBinary, nullable=False)


def _owner(table: str, column: str, parent: str) -> sa.ForeignKeyConstraint:
    name = f"fk_{table}_{column}"
    return sa.ForeignKeyConstraint([column], [f"{parent}.pk"], name=name, ondelete="CASCADE")
