"""Queries on the links between ids: finding all the ids whose events must be read together."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import polars as pl
from sqlalchemy import ColumnElement, delete, distinct, func, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from swanpath.domain import limits
from swanpath.ingest.identity import NO_ACCOUNT, Id, Link, groups_of
from swanpath.storage import bulk, loads
from swanpath.storage.database import any_row, in_chunks, one_of, run_for, values_for
from swanpath.storage.loads import View
from swanpath.storage.tables import LinkRow

_ROWS_PER_FETCH = 5_000


@dataclass
class IdentityComponents:
    """Some users with all the ids that they may be linked to."""

    # Those that are linked to no other.
    alone: list[str]
    # Whether the dataset has, or lately had, any link.
    has_links: bool = False
    # A number for each of the others, which is the same within a component.
    numbers: dict[str, int] = field(default_factory=dict)
    said: defaultdict[int, list[Link]] = field(default_factory=lambda: defaultdict(list))
    # Those that are seen beside too many others to stand for a person.
    hubs: set[str] = field(default_factory=set)

    @property
    def ids(self) -> list[str]:
        return sorted([*self.alone, *self.numbers])

    @property
    def links(self) -> list[Link]:
        return [link for said in self.said.values() for link in said]

    @property
    def user_ids(self) -> list[str]:
        """Returns every `user_id` that their journeys may have."""
        ids = self.ids
        return [*ids, *(one + NO_ACCOUNT for one in ids)] if self.has_links else ids

    def without(self, user_ids: Collection[str]) -> "IdentityComponents":
        """Returns a copy without the components that those people are in."""
        ids = {*user_ids, *(one.removesuffix(NO_ACCOUNT) for one in user_ids)}
        gone = {self.numbers[one] for one in ids if one in self.numbers}
        return replace(
            self,
            alone=[one for one in self.alone if one not in ids],
            numbers={one: number for one, number in self.numbers.items() if number not in gone},
            said=defaultdict(list, {n: said for n, said in self.said.items() if n not in gone}),
        )


def add(session: Session, dataset_pk: int, load_pk: int, pairs: pl.DataFrame) -> None:
    bulk.append_new(session, LinkRow, pairs, dataset_pk=dataset_pk, source_pk=load_pk)


def add_at_once(session: Session, dataset_pk: int, pairs: pl.DataFrame) -> set[str]:
    """Adds the pairs with effect at once. Returns the ids whose people this may change."""
    if not len(pairs):
        return set()
    load_pk, others = loads.live(session, dataset_pk, "posted"), set(pairs["other_id"])
    view = loads.view(session, dataset_pk)
    # One that becomes a hub now parts those whom it linked.
    others -= _hubs(session, view, others)
    add(session, dataset_pk, load_pk, pairs)
    found = _rows(session, view.shows(LinkRow), LinkRow.other_id, others)
    return {*pairs["user_id"], *others, *(row.user_id for row in found)}


def say(session: Session, dataset_pk: int, links: Sequence[Link]) -> set[str]:
    """Stores explicit links, the last for each pair. Returns the ids that this may affect."""
    by_pair = {frozenset(value for _, value in link.ids): link for link in links}
    rows = []
    for link in by_pair.values():
        other, user = sorted(Id.of(*one) for one in link.ids)
        rows.append({"user_id": user.value, "other_id": other.value})
    affected = add_at_once(session, dataset_pk, pl.DataFrame(rows))
    own = {"dataset_pk": dataset_pk, "load_pk": loads.live(session, dataset_pk, "posted")}
    query = select(LinkRow).filter_by(**own)
    for some in in_chunks(list({value for pair in by_pair for value in pair})):
        for row in session.scalars(query.where(one_of(session, LinkRow.user_id, some))).all():
            if (word := by_pair.get(frozenset((row.user_id, row.other_id)))) is not None:
                row.said = asdict(word)
    session.flush()
    return affected


def components(session: Session, view: View, users: Collection[str]) -> IdentityComponents:
    if not any_row(session, LinkRow.load_pk.in_([*view.shown, *view.hidden])):
        return IdentityComponents(sorted(users))
    shown, reached, frontier = view.shows(LinkRow), set(users), set(users)
    judged: set[str] = set()
    hubs: set[str] = set()
    found: dict[int, Any] = {}
    while frontier:
        rows = _rows(session, shown, LinkRow.user_id, frontier)
        unjudged = frontier.union(row.other_id for row in rows) - judged
        hubs |= _hubs(session, view, unjudged)
        judged |= unjudged
        rows += _rows(session, shown, LinkRow.other_id, frontier - hubs)
        fresh = {row.pk: row for row in rows if row.other_id not in hubs}
        frontier = {one for row in fresh.values() for one in (row.user_id, row.other_id)} - reached
        reached |= frontier
        found |= fresh
    numbers = groups_of((row.user_id, row.other_id) for row in found.values())
    whole = IdentityComponents(sorted(reached.difference(numbers)), True, numbers, hubs=hubs)
    for row in (row for row in found.values() if row.said):
        whole.said[numbers[row.user_id]].append(Link(**row.said))
    return whole


def linked_among(session: Session, view: View, users: Sequence[str]) -> set[str]:
    if not any_row(session, LinkRow.load_pk.in_(view.shown)):
        return set()
    first, second = (
        values_for(session, select(column).where(view.shows(LinkRow)), column, users)
        for column in (LinkRow.user_id, LinkRow.other_id)
    )
    return first | second


def ids_in_load(
    session: Session, dataset_pk: int, load_pk: int, after: int
) -> tuple[set[str], int]:
    """Returns the ids in a page of the load's links with their neighbours, and its last key."""
    query = (
        select(LinkRow.pk, LinkRow.other_id).filter_by(load_pk=load_pk).where(LinkRow.pk > after)
    )
    rows = session.execute(query.order_by(LinkRow.pk).limit(_ROWS_PER_FETCH)).all()
    others = {row.other_id for row in rows}
    return others | seen_beside(session, dataset_pk, others), rows[-1].pk if rows else after


def seen_beside(session: Session, dataset_pk: int, ids: Collection[str]) -> set[str]:
    """Returns the users whose events, in any load, may carry one of the ids."""
    own = LinkRow.dataset_pk == dataset_pk
    return {row.user_id for row in _rows(session, own, LinkRow.other_id, ids)}


def page_of_said(session: Session, view: View, after: int, size: int) -> list[tuple[int, Link]]:
    query = select(LinkRow.pk, LinkRow.said).where(view.shows(LinkRow), LinkRow.said.is_not(None))
    rows = session.execute(query.where(LinkRow.pk > after).order_by(LinkRow.pk).limit(size))
    return [(pk, Link(**(said or {}))) for pk, said in rows]


def remove(session: Session, dataset_pk: int, ids: Sequence[str]) -> None:
    for column in (LinkRow.user_id, LinkRow.other_id):
        run_for(session, delete(LinkRow).filter_by(dataset_pk=dataset_pk), column, ids)


def _rows(
    session: Session,
    among: ColumnElement[bool],
    column: InstrumentedAttribute[str],
    ids: Iterable[str],
) -> list[Any]:
    query = select(LinkRow.pk, LinkRow.user_id, LinkRow.other_id, LinkRow.said).where(among)
    return run_for(session, query, column, sorted(ids))


def _hubs(session: Session, view: View, ids: Iterable[str]) -> set[str]:
    query = select(LinkRow.other_id).where(view.shows(LinkRow)).group_by(LinkRow.other_id)
    query = query.having(func.count(distinct(LinkRow.user_id)) > limits.LINKS_PER_ID)
    return values_for(session, query, LinkRow.other_id, sorted(ids))
