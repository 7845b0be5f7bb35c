"""Stitches stored events into stored journeys, and lists the users who still need that."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import polars as pl
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from swanpath.domain.event import Event
from swanpath.domain.journey import DAY
from swanpath.ingest import identity
from swanpath.ingest.channels import channel_finder, rules_from
from swanpath.ingest.identity import Person
from swanpath.ingest.packing import pack_journeys
from swanpath.ingest.stitching import Books, Cut, journeys_of
from swanpath.storage import bulk, events, journeys, links, loads, segments
from swanpath.storage.database import in_chunks, one_of, upsert
from swanpath.storage.links import Circles
from swanpath.storage.loads import Change, View
from swanpath.storage.tables import DatasetRow, JourneyRow, StaleUserRow


def view_of_events(session: Session, dataset_pk: int, after: Change | None = None) -> View:
    """A dataset may be stitched from another's."""
    other_pk = session.get_one(DatasetRow, dataset_pk).events_pk
    return loads.view(session, other_pk) if other_pk else loads.view(session, dataset_pk, after)


def people_in(session: Session, view: View, circles: Circles) -> Iterator[Person]:
    for own in events.by_user(session, view, circles.alone):
        yield Person(own[0].user_id, own, frozenset([own[0].user_id]))
    together: defaultdict[int, list[Event]] = defaultdict(list, {n: [] for n in circles.said})
    for own in events.by_user(session, view, sorted(circles.numbers)):
        together[circles.numbers[own[0].user_id]] += own
    for number, own in together.items():
        yield from identity.people(own, circles.said.get(number, ()), circles.hubs)


def stitched_journeys(
    session: Session, dataset_pk: int, view: View, circles: Circles
) -> pl.DataFrame:
    """The packed journeys that those users' events in the view make for the dataset."""
    dataset = session.get_one(DatasetRow, dataset_pk)
    cut = Cut(
        dataset.lookback_days * DAY, channel_finder(rules_from(dataset.channel_rules)), dataset.goal
    )
    books = Books(events.sharing_an_order(session, view, circles.ids))
    people = people_in(session, view, circles)
    return pack_journeys(one for person in people for one in journeys_of(person, books, cut))


def restitch(session: Session, dataset_pk: int, users: Collection[str]) -> None:
    """Stitch the users again, and all who are linked to them, with effect at once."""
    load_pk, view = loads.live(session, dataset_pk, "stitched"), view_of_events(session, dataset_pk)
    circles = links.circles(session, view, users)
    journeys.remove_stitched(session, loads.view(session, dataset_pk), circles.user_ids)
    rows = stitched_journeys(session, dataset_pk, view, circles)
    bulk.append(session, JourneyRow, rows, dataset_pk, load_pk)
    segments.note_written(session, dataset_pk, len(rows))


def stage_journeys(
    session: Session, dataset_pk: int, load_pk: int, users: Sequence[str], rows: pl.DataFrame
) -> None:
    """Have the rows take the place of the users' journeys when the load is published."""
    only_staged = loads.view(session, dataset_pk, loads.Change(show=[load_pk], hide_all=True))
    journeys.remove_stitched(session, only_staged, users)
    journeys.retire_stitched(session, loads.view(session, dataset_pk), users, by=load_pk)
    bulk.append(session, JourneyRow, rows, dataset_pk, load_pk)


def mark_stale(session: Session, dataset_pk: int, users: Collection[str]) -> None:
    if users:
        statement = upsert(session, StaleUserRow.__table__).on_conflict_do_nothing()
        session.execute(
            statement, [{"dataset_pk": dataset_pk, "user_id": u} for u in sorted(users)]
        )


def count_stale(session: Session, dataset_pk: int) -> int:
    query = select(func.count()).where(StaleUserRow.dataset_pk == dataset_pk)
    return session.execute(query).scalar_one()


def take_stale(session: Session, dataset_pk: int, view: View, most: int) -> Circles:
    """Some of them, and all who are linked to those."""
    own = StaleUserRow.dataset_pk == dataset_pk
    query = select(StaleUserRow.user_id).where(own).order_by(StaleUserRow.user_id).limit(most)
    users = list(session.scalars(query))
    if users:
        session.connection().execute(
            delete(StaleUserRow).where(own, StaleUserRow.user_id <= users[-1])
        )
    circles = links.circles(session, view, users)
    for some in in_chunks(sorted(circles.numbers.keys() - set(users))):
        session.connection().execute(
            delete(StaleUserRow).where(own, one_of(session, StaleUserRow.user_id, some))
        )
    return circles
