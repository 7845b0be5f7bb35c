"""A dataset's partitions, and the notes of which journeys have changed since they were made."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from safetensors.numpy import load, save
from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from swanpath.columnar.arrays import Bools, Floats, Hashes, Ints
from swanpath.columnar.hashing import hash_text
from swanpath.columnar.partition import Partition, Scores, Span
from swanpath.storage.database import in_chunks, upsert
from swanpath.storage.tables import ChangeRow, DatasetRow, PartitionPartRow, PartitionRow

_COLUMNS = "columns"
_PARTITIONS_PER_FETCH = 20


@dataclass(frozen=True)
class Stored:
    """A partition, as little of it as a job can hold of thousands."""

    pk: int
    live: Bools
    # Of its live journeys.
    span: Span
    touches: int


@dataclass(frozen=True)
class Contents:
    """What is known of a stored partition's journeys without reading their touches."""

    pk: int
    live: Bools
    keys: Ints
    moments: Floats
    users: Hashes
    lengths: Ints

    def summary(self) -> Stored:
        span = Span.of(self.keys[self.live], self.moments[self.live])
        return Stored(self.pk, self.live, span, int(self.lengths[self.live].sum()))


@dataclass(frozen=True)
class Changes:
    last_pk: int
    keys: Ints
    # Any journey may have come into view or left it.
    is_wholesale: bool


def note_changes(session: Session, dataset_pk: int, journey_keys: Sequence[int] | None) -> None:
    """Of journeys that were changed in place or deleted; None for a change of what is in view.

    New journeys need no note: their keys are higher than any in a partition.
    """
    has_partitions = session.get_one(DatasetRow, dataset_pk).segments_revision is not None
    if has_partitions and (journey_keys is None or journey_keys):
        session.execute(insert(ChangeRow).values(dataset_pk=dataset_pk, journey_keys=journey_keys))


def note_written(session: Session, dataset_pk: int, rows: int) -> None:
    session.get_one(DatasetRow, dataset_pk).unread_rows += rows


def changes(session: Session, dataset_pk: int) -> Changes:
    query = select(ChangeRow.pk, ChangeRow.journey_keys).filter_by(dataset_pk=dataset_pk)
    rows = session.execute(query).all()
    return Changes(
        last_pk=max((pk for pk, _ in rows), default=0),
        keys=np.unique(np.array([key for _, keys in rows for key in keys or ()], np.int64)),
        is_wholesale=any(keys is None for _, keys in rows),
    )


def clear_changes(session: Session, dataset_pk: int, last_pk: int) -> None:
    own = ChangeRow.dataset_pk == dataset_pk
    session.connection().execute(delete(ChangeRow).where(own, ChangeRow.pk <= last_pk))


def keys_of(session: Session, dataset_pk: int) -> Sequence[int]:
    query = select(PartitionRow.pk).filter_by(dataset_pk=dataset_pk)
    return session.scalars(query.order_by(PartitionRow.pk)).all()


def contents(session: Session, keys: Sequence[int]) -> Iterator[Contents]:
    """Yields the contents of those partitions, reading a few at a time."""
    query = select(PartitionRow.pk, PartitionRow.live, PartitionRow.contents)
    for some in in_chunks(keys, _PARTITIONS_PER_FETCH):
        wanted = query.where(PartitionRow.pk.in_(some)).order_by(PartitionRow.pk)
        for pk, bits, data in session.execute(wanted).all():
            arrays = load(data)
            live = np.unpackbits(np.frombuffer(bits, np.uint8), count=len(arrays["keys"]))
            yield Contents(pk, live.astype(np.bool_), **arrays)


def add(session: Session, dataset_pk: int, partition: Partition) -> Stored:
    """Without its scores."""
    table, live = partition.table, np.ones(len(partition.keys), np.bool_)
    arrays: dict[str, Any] = {
        "keys": partition.keys,
        "moments": partition.moments,
        "users": table.user_hashes,
        "lengths": table.lengths.astype(np.int16),
    }
    row = PartitionRow(dataset_pk=dataset_pk, contents=save(arrays), live=_bits(live))
    session.add(row)
    session.flush()
    session.add(PartitionPartRow(segment_pk=row.pk, name=_COLUMNS, data=partition.to_bytes()))
    return Contents(row.pk, live, **arrays).summary()


def read(session: Session, stored: Stored, names: Collection[str] | None) -> Partition | None:
    """Its live journeys, with the scores of those names, or with all. None if it has gone."""
    query = select(PartitionPartRow.name, PartitionPartRow.data).filter_by(segment_pk=stored.pk)
    if names is not None:
        query = query.where(PartitionPartRow.name.in_([_COLUMNS, *names]))
    parts = dict(session.execute(query).all())
    if (columns := parts.pop(_COLUMNS, None)) is None:
        return None
    partition = Partition.from_bytes(columns, {n: Scores.from_bytes(d) for n, d in parts.items()})
    return partition if stored.live.all() else partition.select(np.flatnonzero(stored.live))


def owners(session: Session, dataset_pk: int) -> dict[str, int]:
    """The model that each name of scores belongs to."""
    query = select(PartitionPartRow.name, PartitionPartRow.model_pk).join(PartitionRow).distinct()
    rows = session.execute(query.where(PartitionRow.dataset_pk == dataset_pk))
    return {name: model_pk for name, model_pk in rows if model_pk is not None}


def keep_scores(session: Session, segment_pk: int, model_pk: int, name: str, data: bytes) -> None:
    values = {"segment_pk": segment_pk, "name": name, "model_pk": model_pk, "data": data}
    statement = upsert(session, PartitionPartRow.__table__).values(values)
    session.execute(
        statement.on_conflict_do_update(
            index_elements=["segment_pk", "name"], set_={"data": statement.excluded.data}
        )
    )


def drop_scores(session: Session, model_pk: int) -> None:
    session.connection().execute(delete(PartitionPartRow).filter_by(model_pk=model_pk))


def set_live(session: Session, stored: Stored) -> None:
    if stored.live.any():
        statement = update(PartitionRow).filter_by(pk=stored.pk).values(live=_bits(stored.live))
        session.connection().execute(statement)
    else:
        remove(session, [stored.pk])


def remove(session: Session, partition_keys: Collection[int]) -> None:
    session.connection().execute(delete(PartitionRow).where(PartitionRow.pk.in_(partition_keys)))


def remove_holding(session: Session, dataset_pk: int, names: Collection[str]) -> None:
    """The partitions that hold journeys of those users or with those ids, live or not."""
    hashes = np.array([hash_text(name) for name in names], np.uint64)
    stored = contents(session, keys_of(session, dataset_pk))
    remove(session, [one.pk for one in stored if np.isin(one.users, hashes).any()])
    note_changes(session, dataset_pk, None)


def _bits(live: Bools) -> bytes:
    return np.packbits(live).tobytes()
