"""What is kept beside a partition: its columns, its summary, scores and subtotals.

A part carries the partition's stamp, and holds only while the rows and the settings give that
stamp. So no writer has to note what it has changed.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from swanpath.columnar.partition import Partition
from swanpath.columnar.summary import Summary
from swanpath.ingest.stitching import Stitched
from swanpath.storage import loads, pieces
from swanpath.storage.database import run_for, upsert
from swanpath.storage.pieces import Piece
from swanpath.storage.tables import PartRow

COLUMNS, SUMMARY = "columns", "summary"


@dataclass(frozen=True)
class Stored:
    """A partition that has rows."""

    first_slot: int
    end_slot: int
    size: int
    stamp: str
    pieces: list[Piece]


def kept(
    session: Session, dataset_pk: int, name: str, partitions: Sequence[Stored]
) -> dict[int, bytes]:
    """Returns the parts of that name that still hold, by the first slots of their partitions."""
    stamps = {one.first_slot: one.stamp for one in partitions}
    query = select(PartRow.first_slot, PartRow.stamp, PartRow.data).where(
        PartRow.dataset_pk == dataset_pk,
        PartRow.name == name,
        PartRow.first_slot.between(min(stamps, default=0), max(stamps, default=0)),
    )
    rows = session.connection().execute(query)
    return {at: data for at, stamp, data in rows if at in stamps and stamp == stamps[at]}


def kept_for(
    session: Session, dataset_pk: int, stored: Stored, names: Collection[str]
) -> dict[str, bytes]:
    """Returns one partition's parts with those names that still hold."""
    query = select(PartRow.name, PartRow.data).filter_by(
        dataset_pk=dataset_pk, first_slot=stored.first_slot
    )
    query = query.where(PartRow.name.in_(names), PartRow.stamp.in_(["", stored.stamp]))
    return dict(session.connection().execute(query).all())


def lacking(
    session: Session, dataset_pk: int, name: str, partitions: Sequence[Stored]
) -> list[Stored]:
    """Returns the partitions that have no part of that name which still holds."""
    query = select(PartRow.first_slot, PartRow.stamp).filter_by(dataset_pk=dataset_pk, name=name)
    there = set(map(tuple, session.connection().execute(query)))
    return [one for one in partitions if (one.first_slot, one.stamp) not in there]


def keep(
    session: Session,
    dataset_pk: int,
    stored: Stored,
    named: Mapping[str, bytes],
    model_pk: int | None = None,
) -> None:
    own = {"dataset_pk": dataset_pk, "first_slot": stored.first_slot, "model_pk": model_pk}
    statement = upsert(session, PartRow.__table__)
    changes = {name: statement.excluded[name] for name in ("stamp", "kept_at", "data")}
    statement = statement.on_conflict_do_update(
        index_elements=["dataset_pk", "name", "first_slot"], set_=changes
    )
    for name, data in named.items():
        session.connection().execute(
            statement, own | {"name": name, "stamp": stored.stamp, "data": data}
        )


def of(stitched: Stitched) -> dict[str, bytes]:
    """Returns what is kept of a partition's journeys."""
    columns, summary = Partition.of_rows(stitched.journeys), Summary.of(stitched)
    return {COLUMNS: columns.to_bytes(), SUMMARY: summary.model_dump_json().encode()}


def drop_others(session: Session, dataset_pk: int, first_slots: Collection[int]) -> None:
    """Deletes the parts of the partitions that are no longer there."""
    query = select(PartRow.first_slot).filter_by(dataset_pk=dataset_pk, name=SUMMARY)
    gone = set(session.scalars(query)).difference(first_slots)
    run_for(session, delete(PartRow).filter_by(dataset_pk=dataset_pk), PartRow.first_slot, gone)


def drop_around(session: Session, dataset_pk: int, slots: pl.Series) -> None:
    """Deletes all that is kept for the partitions of those slots."""
    bounds = np.array(
        pieces.bounds(pieces.listed(session, loads.view_of_events(session, dataset_pk).dataset_pk))
    )
    homes = np.unique(bounds[bounds.searchsorted(slots.to_numpy(), "right") - 1]).tolist()
    run_for(session, delete(PartRow).filter_by(dataset_pk=dataset_pk), PartRow.first_slot, homes)


def keep_newest(session: Session, dataset_pk: int, prefix: str, most: int) -> None:
    """Of the names with that prefix, deletes the parts of all but those that were written last."""
    own = (PartRow.dataset_pk == dataset_pk, PartRow.name.startswith(prefix))
    names = select(PartRow.name).where(*own).group_by(PartRow.name)
    if old := session.scalars(names.order_by(func.max(PartRow.kept_at).desc()).offset(most)).all():
        session.connection().execute(delete(PartRow).where(*own, PartRow.name.in_(old)))


def models(session: Session, dataset_pk: int) -> set[int]:
    query = select(PartRow.model_pk).filter_by(dataset_pk=dataset_pk).distinct()
    return {pk for pk in session.scalars(query) if pk is not None}


def drop_for_model(session: Session, model_pk: int) -> None:
    session.connection().execute(delete(PartRow).filter_by(model_pk=model_pk))
