"""Goes through the conversions that were sent, and names what keeps each from counting in full.

It starts from the events and never looks at a journey, so it is a check of the stitching.
"""

from collections.abc import Callable, Iterator

import polars as pl
from sqlalchemy.orm import Session

from swanpath.domain.event import Event
from swanpath.ingest.books import Books
from swanpath.ingest.identity import NO_ACCOUNT, Person
from swanpath.ingest.packing import EVENT_COLUMNS, event_columns, unpack_event
from swanpath.schemas.orders import STEPS, Step, StepLine
from swanpath.storage import busy_users, events, links, stitching
from swanpath.storage.database import in_chunks
from swanpath.storage.loads import View
from swanpath.storage.tables import DatasetRow

_EXAMPLES = 5
_MOST_BOTS = 1_000_000
_DEDUCTIONS: tuple[Step, ...] = ("other-goals", "repeated", "bots", "refunded", "partly-refunded")


def of_events(
    session: Session, dataset: DatasetRow, start: float, end: float, checkpoint: Callable[[], None]
) -> dict[Step, StepLine]:
    """From `start` up to `end`. Deductions are negative."""
    view = stitching.view_of_events(session, dataset.pk)
    steps: tuple[Step, ...] = ("sent", *_DEDUCTIONS)
    lines = {one: StepLine(step=one, label=STEPS[one], conversions=0, value=0) for one in steps}
    left_out, net = of_bots(session, view, dataset), _after_refunds(session, view, checkpoint)
    for packed in events.of_type(session, view, "conversion", start, end):
        checkpoint()
        shared = events.sharing_an_order(session, view, packed)
        shared = shared.filter(pl.col("order_id").is_duplicated())
        repeats = Books(map(unpack_event, shared.iter_rows())).repeats
        sales = event_columns(packed).select("id", "order_id", "goal", pl.col("value").fill_null(0))
        for event_id, order_id, goal, value in sales.iter_rows():
            _add(lines["sent"], 1, value, None)
            causes: dict[Step, bool] = {
                "other-goals": goal != dataset.goal,
                "repeated": event_id in repeats,
                "bots": event_id in left_out,
                "refunded": event_id in net and net[event_id] is None,
            }
            if cause := next((step for step, holds in causes.items() if holds), None):
                _add(lines[cause], -1, -value, order_id)
            elif (left := net.get(event_id)) and (left.value or 0) != value:
                _add(lines["partly-refunded"], 0, (left.value or 0) - value, order_id)
    return lines


def _add(line: StepLine, conversions: float, value: float, order_id: str | None) -> None:
    line.conversions += conversions
    line.value += value
    if order_id and len(line.order_ids) < _EXAMPLES and order_id not in line.order_ids:
        line.order_ids.append(order_id)


def of_bots(
    session: Session, view: View, dataset: DatasetRow, users: set[str] | None = None
) -> set[str]:
    """The ids of the conversions that are left out with them: of all, or of those `users`."""
    found = busy_users.bots(session, dataset.pk, 0, _MOST_BOTS) if dataset.leave_out_bots else []
    names = {one.user_id for one in found}
    if users is None or not names:
        users = {name.removesuffix(NO_ACCOUNT) for name in names}
    people = _people(session, view, users)
    bots = (one for some in people for one in some if one.user_id in names)
    return {event.id for one in bots for event in one.events if event.type == "conversion"}


def _after_refunds(
    session: Session, view: View, checkpoint: Callable[[], None]
) -> dict[str, Event | None]:
    """What is left of each conversion of the people whom a refund may concern."""
    users: set[str] = set()
    for refunds in events.of_type(session, view, "refund"):
        users.update(refunds["user_id"], events.sharing_an_order(session, view, refunds)["user_id"])
    net: dict[str, Event | None] = {}
    for people in _people(session, view, users):
        checkpoint()
        named = [event.order_id for one in people for event in one.events]
        orders = pl.DataFrame({"order_id": named}, {"order_id": EVENT_COLUMNS["order_id"]})
        books = Books(map(unpack_event, events.sharing_an_order(session, view, orders).iter_rows()))
        for person in people:
            left = {event.id: event for event in books.settled(person.events)}
            net |= {e.id: left.get(e.id) for e in person.events if e.type == "conversion"}
    return net


def _people(session: Session, view: View, users: set[str]) -> Iterator[list[Person]]:
    for some in in_chunks(sorted(users)):
        yield stitching.people_in(session, view, links.components(session, view, some))
