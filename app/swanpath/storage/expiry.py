"""Deletes what a dataset has kept long enough: old rows, and those that an import replaced."""

from collections.abc import Collection, Sequence

import polars as pl
from sqlalchemy import delete, func, or_, select, update
from sqlalchemy.orm import Session

from swanpath.ingest.identity import NO_ACCOUNT
from swanpath.ingest.packing import EVENT_COLUMNS, event_columns
from swanpath.storage import bulk, events, journeys, links, loads, partitions
from swanpath.storage.bulk import Bulky
from swanpath.storage.database import one_of, run_for
from swanpath.storage.links import IdentityComponents
from swanpath.storage.loads import View
from swanpath.storage.tables import (
    DatasetRow,
    EventRow,
    JourneyRow,
    LinkRow,
    PlatformExportRow,
    PlatformLineRow,
)

_ROWS_AT_ONCE = 5_000
_EVENTS = pl.Schema({**EVENT_COLUMNS, "pk": pl.Int64(), "load_pk": pl.Int64()})
_VERSIONS = pl.Schema({"id": pl.String, "pk": pl.Int64, "load_pk": pl.Int64})


def users_with_old_events(
    session: Session, load_pk: int, cutoff: float, after: int
) -> tuple[set[str], int]:
    """Returns the users of a page of the load's old events, and the page's last key."""
    query = select(EventRow.pk, EventRow.user_id).filter_by(load_pk=load_pk)
    query = query.where(EventRow.pk > after, EventRow.time < cutoff).order_by(EventRow.pk)
    rows = session.execute(query.limit(_ROWS_AT_ONCE)).all()
    return {row.user_id for row in rows}, rows[-1].pk if rows else after


def remove_old_events(
    session: Session, dataset_pks: Sequence[int], users: Collection[str], cutoff: float
) -> set[str]:
    """Deletes the old events of the users and all who are linked to them, in every load.

    Returns the ids whose journeys this changes. The first dataset has the events, and the others
    share them. A journey goes whole or not at all, or an order would lose the touches that led to
    it.
    """
    components = links.components(session, loads.view(session, dataset_pks[0]), users)
    own, user_ids = EventRow.dataset_pk == dataset_pks[0], pl.Series("user_id", components.ids)
    rows = event_columns(events.matching(session, own, user_ids, _EVENTS))
    component_of = _component_numbers(components)
    starts = _starts_of_kept_journeys(session, dataset_pks, components, cutoff)
    rows = rows.with_columns(component=pl.col("user_id").replace_strict(component_of, default=None))
    kept_from = pl.col("component").replace_strict(starts, default=cutoff, return_dtype=pl.Float64)
    rows = rows.with_columns(is_old=pl.col("time") < kept_from)

    # What repeats or refunds an order that goes would otherwise be taken for something else.
    is_old = pl.col("is_old")
    is_of_sale = pl.col("order_id").is_not_null() & pl.col("goal").is_null()
    rows = rows.with_columns(
        is_old=is_old | is_of_sale & (is_old & is_of_sale).any().over("component", "order_id")
    ).with_columns(has_left=is_old.all().over("component"))
    # For those who stay, the last event with some ids is kept as a sign-in, to link them.
    is_link = ~pl.col("has_left") & pl.col("ids").str.contains(",", literal=True).fill_null(False)
    is_last = pl.struct("load_pk", "user_id", "ids").is_last_distinct()
    old = rows.sort("time", "pk").with_columns(stays=is_link & is_last).filter("is_old")
    run_for(session, delete(EventRow), EventRow.pk, old.remove("stays")["pk"].to_list())
    for (ids,), same in old.filter("stays", pl.col("type") != "identify").group_by("ids"):
        sign_in = update(EventRow).values(type="identify", order_id=None, body=f'{{"ids":{ids}}}')
        run_for(session, sign_in, EventRow.pk, same["pk"].to_list())
    left = set(rows.filter("has_left")["component"])
    gone = [one for one, component in component_of.items() if component in left]
    run_for(session, delete(LinkRow).filter_by(dataset_pk=dataset_pks[0]), LinkRow.user_id, gone)
    changed = set(old.remove("stays", pl.col("type") == "identify")["component"])
    return {one for one, component in component_of.items() if component in changed}


def old_journeys(session: Session, dataset_pk: int, cutoff: float, after: int) -> Sequence[int]:
    """Returns a page of keys of old unstitched journeys, in any load. Untimed ones stay."""
    times = (JourneyRow.converted_at, JourneyRow.last_touch_at)
    query = select(JourneyRow.pk).filter_by(dataset_pk=dataset_pk, lookback=None)
    query = query.where(
        JourneyRow.pk > after,
        func.coalesce(*times) < cutoff,
        or_(JourneyRow.last_touch_at.is_(None), JourneyRow.last_touch_at < cutoff),
    )
    return session.scalars(query.order_by(JourneyRow.pk).limit(_ROWS_AT_ONCE)).all()


def remove_old_journeys(
    session: Session, dataset_pk: int, keys: Sequence[int], cutoff: float
) -> None:
    """Deletes those of the journeys that are still older than the cutoff."""
    if still := set(keys).intersection(old_journeys(session, dataset_pk, cutoff, keys[0] - 1)):
        run_for(session, delete(JourneyRow), JourneyRow.pk, sorted(still))
        # A version that one of them covered may come into view.
        partitions.note_changes(session, dataset_pk, None)


def remove_old_platform_lines(session: Session, dataset_pk: int, cutoff: float) -> None:
    """Deletes the old export lines of the dataset and of those that share its events."""
    sharing = select(DatasetRow.pk).where(
        or_(DatasetRow.pk == dataset_pk, DatasetRow.events_pk == dataset_pk)
    )
    own = select(PlatformExportRow.pk).where(PlatformExportRow.dataset_pk.in_(sharing))
    is_old = (PlatformLineRow.export_pk.in_(own), PlatformLineRow.time < cutoff)
    session.connection().execute(delete(PlatformLineRow).where(*is_old))


def remove_some_covered(
    session: Session, view: View, table: Bulky, load_pk: int, after: int
) -> tuple[int, int | None]:
    """Deletes the rows that a page of this load replaced. Returns their count and its last key."""
    versions = select(table.id, table.pk, table.load_pk)
    query = versions.where(table.load_pk == load_pk, table.pk > after).order_by(table.pk)
    own = bulk.frame(session, query.limit(_ROWS_AT_ONCE), _VERSIONS)
    if own.is_empty():
        return 0, None
    alike = versions.where(view.shows(table), one_of(session, table.id, own["id"].to_list()))
    covered = bulk.frame(session, alike, _VERSIONS).join(own, on="id", suffix="_own")
    covered = covered.filter(pl.col("load_pk") != load_pk, pl.col("pk") < pl.col("pk_own"))
    keys = covered["pk"].unique().to_list()
    run_for(session, delete(table), table.pk, keys)
    return len(keys), own["pk"][-1]


def count_rows(session: Session, load_keys: Sequence[int]) -> int:
    counts = (select(func.count()).where(t.load_pk.in_(load_keys)) for t in (EventRow, JourneyRow))
    return sum(session.execute(query).scalar_one() for query in counts)


def _component_numbers(components: IdentityComponents) -> dict[str, int]:
    return components.numbers | {one: -number for number, one in enumerate(components.alone, 1)}


def _starts_of_kept_journeys(
    session: Session, dataset_pks: Sequence[int], components: IdentityComponents, cutoff: float
) -> dict[int, float]:
    """Returns, by component, the start of its first kept journey or else the cutoff."""
    component_of, starts = _component_numbers(components), dict[int, float]()
    for dataset_pk in dataset_pks:
        for journey in journeys.stitched_for(session, dataset_pk, components.user_ids):
            times = [touch.time or 0 for touch in journey.touches]
            if times and (journey.converted_at or times[-1]) >= cutoff:
                user = str(journey.user_id)
                component = component_of[
                    user if user in component_of else user.removesuffix(NO_ACCOUNT)
                ]
                starts[component] = min(starts.get(component, cutoff), times[0])
    return starts
