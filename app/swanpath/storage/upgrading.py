"""Moves a dataset's rows from the tables of schema 0015 into pieces, a batch at a time.

Rows that would share a slot move together. So each person is wholly in one store or the other: a
lookup reads both, and a write first brings over the people whom it concerns.
"""

import csv
import io
import logging
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import polars as pl
from pydantic_core import from_json
from sqlalchemy import ColumnElement, case, delete, exists, func, or_, select
from sqlalchemy.orm import Session, aliased

from swanpath.columnar.summary import Summary, Tally
from swanpath.domain.errors import TooBusy
from swanpath.domain.event import Event
from swanpath.domain.journey import Journey, Touch
from swanpath.ingest.frames import SLOT, frame_of_events, frame_of_journeys, joined, with_other_ids
from swanpath.ingest.identity import Link, groups_of
from swanpath.ingest.stitching import IS_LINK, frame_of_links
from swanpath.schemas.values import without_nulls
from swanpath.storage import datasets, index, loads, pieces, placing
from swanpath.storage.database import Database, run_for, values_for
from swanpath.storage.index import Kind
from swanpath.storage.pieces import LOAD, PEOPLE, SERIAL
from swanpath.storage.tables import DatasetRow, EventRow, JourneyRow, LinkRow, LoadRow

log = logging.getLogger(__name__)

ROWS_AT_ONCE = 20_000
# A server moves so many rows before it starts, and leaves the rest to a job.
ROWS_AT_THE_START = 100_000

_COLUMNS: dict[Kind, str] = {
    "event": "id",
    "person": "user_id",
    "order": "order_id",
    "journey": "id",
    "journey's user": "user_id",
    "journey's order": "order_id",
}
_OLD = type[EventRow] | type[JourneyRow] | type[LinkRow]
_IS_STITCHED = JourneyRow.lookback.is_not(None)


class _OldEvent(NamedTuple):
    """Its fields are read several times as quickly as those of a query's row."""

    pk: int
    source_pk: int
    id: str
    user_id: str
    type: str
    time: float
    order_id: str | None
    body: str


_EVENTS = select(*(EventRow.__table__.c[name] for name in _OldEvent._fields))


def progress(dataset: DatasetRow) -> float:
    state = dataset.upgrade or {}
    return float(min(state.get("moved", 0) / max(state.get("rows", 0), 1), 0.99))


def require_done(dataset: DatasetRow) -> None:
    if dataset.upgrade is not None:
        raise TooBusy(
            f"The dataset is being upgraded, and {progress(dataset):.0%} is done. "
            "Try again when that has ended."
        )


def summary(session: Session, dataset: DatasetRow) -> Summary:
    """Returns the counts from before the upgrade."""
    state = session.get_one(DatasetRow, dataset.events_pk or dataset.pk).upgrade or {}
    tallies = state.get("tallies", {}).get(str(dataset.pk))
    return Summary(
        tallies=_tallies(session, dataset.pk) if tallies is None else tallies, is_stale=True
    )


def rows_with(
    session: Session, dataset: DatasetRow, kind: Kind, ids: Collection[str]
) -> list[pl.DataFrame]:
    """Returns the old rows of the slots where those ids would be, a frame for each load."""
    return _Batch(session, dataset).of(kind, ids).frames


def some_events(session: Session, dataset: DatasetRow) -> list[pl.DataFrame]:
    """Returns the rows of the first few hundred people who have yet to be moved."""
    batch = _Batch(session, dataset)
    return batch.of("person", batch.next_ids(EventRow, EventRow.user_id, 3_000)).frames


def bring(session: Session, dataset: DatasetRow, kind: Kind, ids: Collection[str]) -> None:
    """Moves the rows with those ids at once, and all that go with them."""
    if dataset.upgrade is not None:
        _Batch(session, dataset).of(kind, ids).move(is_loose=True)


def bring_events(session: Session, dataset: DatasetRow, rows: pl.DataFrame) -> None:
    """Moves all that new events have to do with."""
    if dataset.upgrade is not None:
        bring(session, dataset, "person", [*rows["user_id"], *with_other_ids(rows)["other_id"]])
        bring(session, dataset, "order", rows["order_id"].drop_nulls().to_list())
        # A link's id is no event's, and Postgres would refuse its NULs.
        bring(session, dataset, "event", rows.remove(IS_LINK)["id"].to_list())


def step(session: Session, dataset: DatasetRow) -> int:
    """Does some of the upgrade of a locked dataset. Returns how many rows it has dealt with."""
    assert dataset.upgrade is not None
    own = or_(DatasetRow.pk == dataset.pk, DatasetRow.events_pk == dataset.pk)
    family = session.scalars(select(DatasetRow.pk).where(own)).all()
    if "rows" not in dataset.upgrade:
        dataset.upgrade |= _survey(session, dataset.pk, family)
    batch = _Batch(session, dataset)
    if users := batch.next_ids(EventRow, EventRow.user_id, ROWS_AT_ONCE):
        return batch.of("person", users).move()
    if users := batch.next_ids(LinkRow, LinkRow.user_id, ROWS_AT_ONCE):
        return batch.of("person", users).move()
    if ids := batch.next_ids(JourneyRow, JourneyRow.id, ROWS_AT_ONCE // 4):
        return batch.of("journey", ids).move()
    # What is left are stitched journeys, and the rows of loads that no one can see.
    old_loads = session.scalars(select(LoadRow.pk).where(LoadRow.dataset_pk.in_(family))).all()
    for table in (JourneyRow, EventRow, LinkRow):
        left = select(table.pk).where(table.load_pk.in_(old_loads)).limit(ROWS_AT_ONCE)
        if keys := session.scalars(left).all():
            run_for(session, delete(table), table.pk, keys)
            return len(keys)
    session.execute(
        delete(LoadRow).where(LoadRow.dataset_pk.in_(family), LoadRow.kind == "stitched")
    )
    dataset.upgrade = None
    return 0


def run_now(database: Database, rows: int | None = ROWS_AT_THE_START) -> None:
    """Upgrades the datasets that fit into so many rows, or with None all of them."""
    with database.read() as session:
        due = session.scalars(select(DatasetRow).where(DatasetRow.upgrade.is_not(None))).all()
    done = 0
    for one in due:
        with database.read() as session:
            if rows is not None and (done > rows or _is_large(session, one, rows - done)):
                continue
        while True:
            with database.write() as session:
                if (dataset := datasets.lock(session, one.pk)) is None or dataset.upgrade is None:
                    break
                done += step(session, dataset)
            if rows is None and dataset.upgrade is not None:
                log.warning("Upgrading %r: %.0f%% is done", dataset.name, 100 * progress(dataset))


class _Batch:
    """Some old rows, with all that they share an id with."""

    def __init__(self, session: Session, dataset: DatasetRow) -> None:
        self._session, self._dataset = session, dataset
        self._view = loads.view(session, dataset.pk)
        kept = or_(LoadRow.published, LoadRow.displaced_by.is_not(None))
        query = select(LoadRow.pk, LoadRow.touch_fields).where(kept, LoadRow.kind != "stitched")
        found = session.execute(query.filter_by(dataset_pk=dataset.pk)).all()
        # The loads that are worth moving, each with the form of its touches.
        self._fields: dict[int, Any] = dict(found) if dataset.name else {}
        self._keys: dict[_OLD, Collection[int]] = {}
        self.frames: list[pl.DataFrame] = []

    def next_ids(self, table: _OLD, column: Any, most: int) -> set[str]:
        for load_pk in sorted(self._fields):
            query = select(column).where(table.load_pk == load_pk)
            if table is not JourneyRow:
                query = query.order_by(table.pk)
            if ids := set(self._session.scalars(query.limit(most))):
                return ids
        return set()

    def of(self, kind: Kind, ids: Collection[str]) -> "_Batch":
        if kind.startswith("journey"):
            self._read_journeys(_COLUMNS[kind], ids)
        else:
            self._read_events(_COLUMNS[kind], ids)
        return self

    def move(self, is_loose: bool = False) -> int:
        session, view = self._session, self._view
        shown = joined(rows for rows in self.frames if rows[LOAD][0] in view.shown)
        hidden = [rows for rows in self.frames if rows[LOAD][0] not in view.shown]
        for rows in filter(len, (shown, *hidden)):
            (pieces.add_loose if is_loose else pieces.place)(session, view, rows)
            index.add(session, view.dataset_pk, placing.entries_of(rows, view.hubs_of))
        for table, keys in self._keys.items():
            run_for(session, delete(table), table.pk, keys)
        count, state = sum(map(len, self.frames)), self._dataset.upgrade or {}
        self._dataset.upgrade = state | {"moved": state.get("moved", 0) + count}
        return count

    def _own(self, table: _OLD) -> tuple[ColumnElement[bool], ...]:
        # The sum keeps the planners off the index of loads.
        return table.dataset_pk == self._dataset.pk, (table.load_pk + 0).in_(self._fields)

    def _read_events(self, name: str, ids: Collection[str]) -> None:
        session, events, links = self._session, dict[int, Any](), dict[int, Any]()
        wanted = {"user_id": set[str](), "order_id": set[str](), "id": set[str]()} | {
            name: set(ids)
        }
        seen = {column: set(values) for column, values in wanted.items()}
        of_events, of_links = (select(t.pk).where(*self._own(t)) for t in (EventRow, LinkRow))
        while any(wanted.values()):
            keys = set().union(
                *(
                    values_for(session, of_events, getattr(EventRow, c), sorted(v))
                    for c, v in wanted.items()
                )
            )
            found = run_for(session, _EVENTS, EventRow.pk, sorted(keys - events.keys()))
            new = list(map(_OldEvent._make, found))
            keys = set().union(
                *(
                    values_for(session, of_links, c, wanted["user_id"])
                    for c in (LinkRow.user_id, LinkRow.other_id)
                )
            )
            near = run_for(session, select(LinkRow.__table__), LinkRow.pk, keys - links.keys())
            near = [row for row in near if row.user_id in seen["user_id"] or self._ties(row)]
            events |= {row.pk: row for row in new}
            links |= {row.pk: row for row in near}
            wanted = {column: {getattr(row, column) for row in new} for column in wanted}
            wanted["user_id"].update(
                one for row in near if self._ties(row) for one in (row.user_id, row.other_id)
            )
            for column, values in wanted.items():
                values -= {None, *seen[column]}
                seen[column] |= values
        self._keys = {EventRow: events.keys(), LinkRow: links.keys()}
        self._convert_events(list(events.values()), list(links.values()))

    def _ties(self, link: Any) -> bool:
        return link.other_id not in self._view.hubs_of.get(link.source_pk, ())

    def _convert_events(self, events: Sequence[Any], links: Sequence[Any]) -> None:
        said = [row for row in links if row.said]
        by_id = {row.id: row.user_id for row in events}
        by_order = {row.order_id: row.user_id for row in events if row.order_id}
        groups = groups_of(
            {
                *((e.user_id, by_id[e.id], by_order.get(e.order_id, e.user_id)) for e in events),
                *((row.user_id, *[row.other_id] * self._ties(row)) for row in links),
            }
        )
        # Those who have journeys keep their place in the list of those.
        query = select(JourneyRow.pk, JourneyRow.user_id).filter_by(dataset_pk=self._dataset.pk)
        places = run_for(self._session, query.where(_IS_STITCHED), JourneyRow.user_id, groups)
        places += [(PEOPLE // 2 + row.pk, row.user_id) for row in (*events, *said)]
        slots: dict[int, int] = {}
        for place, user in sorted(map(tuple, places)):
            slots.setdefault(groups[user], PEOPLE + place)
        for load_pk in sorted({row.source_pk for row in (*events, *said)}):
            own, words = ([r for r in rows if r.source_pk == load_pk] for rows in (events, said))
            made = [
                Event(r.id, r.user_id, r.type, r.time, order_id=r.order_id, **from_json(r.body))
                for r in own
            ]
            rows = joined(
                [frame_of_events(made), frame_of_links([Link(**row.said) for row in words])]
            )
            self._add(rows, [*own, *words], [slots[groups[row.user_id]] for row in (*own, *words)])

    def _read_journeys(self, name: str, values: Collection[str]) -> None:
        session, own = self._session, self._own(JourneyRow)
        if name != "id":
            values = values_for(
                session, select(JourneyRow.id).where(*own), getattr(JourneyRow, name), values
            )
        found = run_for(
            session, select(JourneyRow.__table__).where(*own), JourneyRow.id, sorted(values)
        )
        self._keys = {JourneyRow: [row.pk for row in found]}
        slots = {row.id: row.pk for row in sorted(found, key=lambda row: row.pk)}
        for load_pk in sorted({row.source_pk for row in found}):
            rows = [row for row in found if row.source_pk == load_pk]
            made = frame_of_journeys([_journey(row, self._fields[load_pk]) for row in rows])
            self._add(made, rows, [slots[row.id] for row in rows])

    def _add(self, made: pl.DataFrame, rows: Sequence[Any], slots: list[int]) -> None:
        numbers = {
            SLOT: slots,
            SERIAL: [row.pk for row in rows],
            LOAD: [row.source_pk for row in rows],
        }
        self.frames.append(made.hstack(pl.DataFrame(numbers)))


def _journey(row: Any, fields: dict[str, str] | None) -> Journey:
    """Reads a body of JSON; or with `fields`, a line of context and a line of CSV for each
    touch."""
    if fields is None:
        body = from_json(row.body)
        touches, context = [Touch(**touch) for touch in body["touches"]], body["context"]
    else:
        first, _, lines = row.body.partition("\n")
        touches = [_touch(cells, fields) for cells in csv.reader(io.StringIO(lines))]
        context = without_nulls(from_json(first))
    outcome = (row.converted, row.converted_at, row.value, row.count)
    details = from_json(row.order_details or "{}")
    return Journey(
        touches, row.id, row.user_id, context, *outcome, order_id=row.order_id, **details
    )


def _touch(cells: list[str], fields: dict[str, str]) -> Touch:
    touch = Touch("")
    for (name, kind), cell in zip(fields.items(), cells, strict=True):
        if cell:
            value = float(cell) if kind == "number" else cell
            if name.startswith("features."):
                touch.features[name.removeprefix("features.")] = value
            else:
                setattr(touch, name, from_json(cell) if name == "click_ids" else value)
    return touch


def _survey(session: Session, dataset_pk: int, family: Sequence[int]) -> dict[str, Any]:
    own = select(LoadRow.pk).where(LoadRow.dataset_pk == dataset_pk, LoadRow.kind != "stitched")
    counts = (
        select(func.count()).where(table.load_pk.in_(own)) for table in (EventRow, JourneyRow)
    )
    return {
        "rows": sum(session.execute(query).scalar_one() for query in counts),
        "tallies": {str(pk): _tallies(session, pk) for pk in family},
    }


def _tallies(session: Session, dataset_pk: int) -> list[Tally]:
    shown, newer = loads.view(session, dataset_pk).shown, aliased(JourneyRow)
    is_covered = exists().where(
        newer.dataset_pk == dataset_pk,
        newer.id == JourneyRow.id,
        newer.load_pk.in_(shown),
        newer.pk + 0 > JourneyRow.pk,
    )
    holds = case(
        (~_IS_STITCHED, ~is_covered),
        else_=JourneyRow.retired_by.is_(None) | JourneyRow.retired_by.not_in(shown),
    )
    kinds = (
        _IS_STITCHED.label("is_stitched"),
        JourneyRow.converted,
        JourneyRow.eligible_touches,
    )
    query = select(*kinds, func.count(), func.sum(JourneyRow.count)).group_by(*kinds)
    return [
        Tally(*row) for row in session.execute(query.where(JourneyRow.load_pk.in_(shown), holds))
    ]


def _is_large(session: Session, dataset: DatasetRow, rows: int) -> bool:
    own = select(LoadRow.pk).filter_by(dataset_pk=dataset.pk)
    beyond = (
        select(t.pk).where(t.load_pk.in_(own)).offset(rows).limit(1) for t in (EventRow, JourneyRow)
    )
    return any(session.scalar(query) is not None for query in beyond)
