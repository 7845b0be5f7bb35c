"""Keeps stitched journeys in step with their events."""

from collections.abc import Collection, Sequence

import polars as pl
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from swanpath.domain.journey import DAY
from swanpath.ingest.channels import channel_finder, rules_from
from swanpath.ingest.packing import pack_journeys
from swanpath.ingest.stitching import repeated_orders, stitch
from swanpath.storage import bulk, events, journeys, sources
from swanpath.storage.database import upsert
from swanpath.storage.sources import View
from swanpath.storage.tables import DatasetRow, JourneyRow, StaleUserRow


def journeys_of(session: Session, view: View, users: Sequence[str]) -> pl.DataFrame:
    """The packed journeys that the users' events in the view make."""
    dataset = session.get_one(DatasetRow, view.dataset_pk)
    lookback, channel_of = (
        dataset.lookback_days * DAY,
        channel_finder(rules_from(dataset.channel_rules)),
    )
    repeats = repeated_orders(events.sharing_an_order(session, view, users))
    return pack_journeys(
        journey
        for own in events.by_user(session, view, users)
        for journey in stitch((one for one in own if one.id not in repeats), lookback, channel_of)
    )


def renew(session: Session, dataset_pk: int, users: Sequence[str]) -> None:
    """Stitch the users again, with effect at once."""
    source_pk = sources.live(session, dataset_pk, "stitched")
    view = sources.view(session, dataset_pk)
    journeys.remove_stitched(session, view, users)
    bulk.append(session, JourneyRow, journeys_of(session, view, users), dataset_pk, source_pk)


def stage(
    session: Session, dataset_pk: int, source_pk: int, users: Sequence[str], rows: pl.DataFrame
) -> None:
    """Have the rows take the place of the users' journeys when the source is published."""
    only_staged = sources.view(session, dataset_pk, sources.Change(show=[source_pk], hide_all=True))
    journeys.remove_stitched(session, only_staged, users)
    journeys.retire_stitched(session, sources.view(session, dataset_pk), users, by=source_pk)
    bulk.append(session, JourneyRow, rows, dataset_pk, source_pk)


def mark_stale(session: Session, dataset_pk: int, users: Collection[str]) -> None:
    if users:
        statement = upsert(session, StaleUserRow.__table__).on_conflict_do_nothing()
        session.execute(
            statement, [{"dataset_pk": dataset_pk, "user_id": u} for u in sorted(users)]
        )


def count_stale(session: Session, dataset_pk: int) -> int:
    query = select(func.count()).where(StaleUserRow.dataset_pk == dataset_pk)
    return session.execute(query).scalar_one()


def take_stale(session: Session, dataset_pk: int, most: int) -> list[str]:
    own = StaleUserRow.dataset_pk == dataset_pk
    query = select(StaleUserRow.user_id).where(own).order_by(StaleUserRow.user_id).limit(most)
    users = list(session.scalars(query))
    if users:
        session.connection().execute(
            delete(StaleUserRow).where(own, StaleUserRow.user_id <= users[-1])
        )
    return users
