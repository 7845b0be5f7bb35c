"""Goes through the conversions that were sent, and names what keeps each from counting in full.

It starts from the events and never looks at a journey, so it is a check of the stitching.
"""

from collections.abc import Callable

import polars as pl

from swanpath.domain import limits
from swanpath.domain.event import Event
from swanpath.ingest.books import Books
from swanpath.ingest.frames import SLOT, events_in
from swanpath.schemas.orders import STEPS, Step, StepLine
from swanpath.storage import events
from swanpath.storage.partitions import Store
from swanpath.storage.pieces import PEOPLE

_EXAMPLES = 5
_DEDUCTIONS: tuple[Step, ...] = ("other-goals", "repeated", "bots", "refunded", "partly-refunded")


def of_events(
    store: Store, start: float, end: float, checkpoint: Callable[[], None]
) -> dict[Step, StepLine]:
    """Returns the steps for the conversions from `start` up to `end`. Deductions are negative."""
    steps: tuple[Step, ...] = ("sent", *_DEDUCTIONS)
    lines = {one: StepLine(step=one, label=STEPS[one], conversions=0, value=0) for one in steps}
    for rows in (store.rows(one) for one in store.partitions if one.first_slot >= PEOPLE):
        checkpoint()
        books = Books(events_in(rows.drop_nulls("order_id")))
        left_out, net = of_bots(store, rows), _after_refunds(store, rows, books)
        sales = rows.filter(pl.col("time").is_between(start, end, "left"), type="conversion")
        sales = sales.sort("time", "id").select(
            "id", "order_id", "goal", pl.col("value").fill_null(0)
        )
        for event_id, order_id, goal, value in sales.iter_rows():
            _add(lines["sent"], 1, value, None)
            causes: dict[Step, bool] = {
                "other-goals": goal != store.dataset.goal,
                "repeated": event_id in books.repeats,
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


def of_bots(store: Store, rows: pl.DataFrame) -> set[str]:
    """Returns the ids of the conversions in whole slots that are left out with their bots."""
    if not store.dataset.leave_out_bots:
        return set()
    rows = rows.filter(pl.len().over(SLOT) > min(limits.HUMAN_TOUCHES.values()))
    names = store.stitched(rows, with_ids=False).bots
    bots = (one for one in events.people_in(rows, store.view.hubs)[0] if one.user_id in names)
    return {event.id for one in bots for event in one.events if event.type == "conversion"}


def _after_refunds(store: Store, rows: pl.DataFrame, books: Books) -> dict[str, Event | None]:
    """Returns what is left of each conversion of the people whom a refund may concern."""
    near = rows.filter((pl.col("type") == "refund").any().over(SLOT))
    net: dict[str, Event | None] = {}
    for person in events.people_in(near, store.view.hubs)[0]:
        left = {event.id: event for event in books.settled(person.events)}
        net |= {e.id: left.get(e.id) for e in person.events if e.type == "conversion"}
    return net
