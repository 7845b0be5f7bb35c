"""Stitches stored events into stored journeys, and lists the users who still need that."""

from collections.abc import Collection, Sequence

import polars as pl
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from swanpath.domain import limits
from swanpath.domain.journey import DAY
from swanpath.ingest import identity
from swanpath.ingest.channels import channel_finder, rules_from
from swanpath.ingest.identity import Person
from swanpath.ingest.packing import EVENT_COLUMNS, unpack_event
from swanpath.ingest.stitching import Cut, Stitched, stitch
from swanpath.storage import bulk, busy_users, events, journeys, links, loads, partitions
from swanpath.storage.database import run_for
from swanpath.storage.links import IdentityComponents
from swanpath.storage.loads import LoadChange, View
from swanpath.storage.tables import DatasetRow, Document, JourneyRow, StaleUserRow


def view_of_events(session: Session, dataset_pk: int, after: LoadChange | None = None) -> View:
    """Returns the view of the events that the dataset is stitched from, its own or another's."""
    other_pk = session.get_one(DatasetRow, dataset_pk).events_pk
    return loads.view(session, other_pk) if other_pk else loads.view(session, dataset_pk, after)


def cut_of(dataset: DatasetRow, instead: Document | None = None) -> Cut:
    cut = instead or dataset.cut
    channel_of = channel_finder(rules_from(cut["channel_rules"]))
    return Cut(cut["lookback_days"] * DAY, channel_of, cut["goal"], cut["leave_out_bots"])


def people_in(session: Session, view: View, components: IdentityComponents) -> list[Person]:
    frames = events.by_user(session, view, components.ids)
    theirs = [unpack_event(row) for rows in frames for row in rows.iter_rows()]
    return identity.people(theirs, components.links, components.hubs)


def stitched_journeys(
    session: Session,
    dataset_pk: int,
    view: View,
    components: IdentityComponents,
    instead: Document | None = None,
) -> Stitched:
    """Stitches the users' events in the view, by the dataset's cut or by the one given."""
    cut = cut_of(session.get_one(DatasetRow, dataset_pk), instead)
    parts = [
        stitch(rows, cut, events.sharing_an_order(session, view, rows), hubs=components.hubs)
        for rows in events.by_user(session, view, components.alone)
    ]
    if components.numbers:
        frames = events.by_user(session, view, sorted(components.numbers))
        rows = pl.concat([EVENT_COLUMNS.to_frame(), *frames], rechunk=True)
        orders = events.sharing_an_order(session, view, rows)
        parts.append(stitch(rows, cut, orders, components.links, components.hubs))
    return Stitched.joined(parts)


def restitch(session: Session, dataset_pk: int, users: Collection[str], busy_too: bool) -> None:
    """Stitches the users again, and all who are linked to them, with effect at once."""
    view = view_of_events(session, dataset_pk)
    components = links.components(session, view, users)
    if not busy_too:
        components = without_busy(session, dataset_pk, components)
    stitched = stitched_journeys(session, dataset_pk, view, components)
    replace_journeys(session, dataset_pk, components, stitched)


def without_busy(
    session: Session, dataset_pk: int, components: IdentityComponents
) -> IdentityComponents:
    """Leaves users with too many events to a job, and returns the other components."""
    found = busy_users.among(session, dataset_pk, components.user_ids)
    slow = [user for user, count in found.items() if count > limits.EVENTS_STITCHED_AT_ONCE]
    busy_users.put_off(session, dataset_pk, slow)
    return components.without(slow) if slow else components


def replace_journeys(
    session: Session, dataset_pk: int, components: IdentityComponents, stitched: Stitched
) -> None:
    load_pk, user_ids = loads.live(session, dataset_pk, "stitched"), components.user_ids
    journeys.remove_stitched(session, loads.view(session, dataset_pk), user_ids)
    bulk.append(session, JourneyRow, stitched.journeys, dataset_pk, load_pk)
    busy_users.replace(session, dataset_pk, user_ids, stitched.busy)
    partitions.note_written(session, dataset_pk, len(stitched.journeys))


def stage_journeys(
    session: Session, dataset_pk: int, load_pk: int, users: Sequence[str], rows: pl.DataFrame
) -> None:
    """Stores the rows, to replace the users' journeys when the load is published."""
    only_staged = loads.view(session, dataset_pk, loads.LoadChange(show=[load_pk], hide_all=True))
    journeys.remove_stitched(session, only_staged, users)
    journeys.retire_stitched(session, loads.view(session, dataset_pk), users, by=load_pk)
    bulk.append(session, JourneyRow, rows, dataset_pk, load_pk)


def mark_stale(session: Session, dataset_pk: int, users: Collection[str]) -> None:
    listed = pl.DataFrame({"user_id": sorted(users)}, {"user_id": pl.String})
    bulk.append_new(session, StaleUserRow, listed, dataset_pk=dataset_pk)


def count_stale(session: Session, dataset_pk: int) -> int:
    query = select(func.count()).where(StaleUserRow.dataset_pk == dataset_pk)
    return session.execute(query).scalar_one()


def take_stale(session: Session, dataset_pk: int, view: View, most: int) -> IdentityComponents:
    """Takes some stale users off the list, and returns them with all who are linked to them."""
    own = StaleUserRow.dataset_pk == dataset_pk
    query = select(StaleUserRow.user_id).where(own).order_by(StaleUserRow.user_id).limit(most)
    users = list(session.scalars(query))
    if users:
        session.connection().execute(
            delete(StaleUserRow).where(own, StaleUserRow.user_id <= users[-1])
        )
    components = links.components(session, view, users)
    linked = sorted(components.numbers.keys() - set(users))
    run_for(session, delete(StaleUserRow).where(own), StaleUserRow.user_id, linked)
    return components
