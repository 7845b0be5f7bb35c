"""Each order once, at its value less what was refunded."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import itemgetter

import polars as pl
from pydantic_core import to_json

from swanpath.domain.event import Event
from swanpath.ingest.frames import events_in

IS_OUTCOME = pl.col("type").is_in(["conversion", "refund"])

_HALF_A_CENT = 0.005
_NET = pl.Schema({"id": pl.String, "value": pl.Float64, "amounts": pl.String})


def settled(events: pl.DataFrame, orders: pl.DataFrame) -> pl.DataFrame:
    """Returns the events, which are in the order of their `person`, with each order once and at its
    net value. `orders` are the conversions and refunds, whoever's they are, that have an id."""
    if orders["order_id"].is_unique().all() and not any(
        (some["type"] == "refund").any() for some in (events, orders)
    ):
        return events
    books, outcomes = Books(events_in(orders)), events.filter(IS_OUTCOME)
    by_person = itertools.groupby(
        zip(outcomes["person"], events_in(outcomes), strict=True), itemgetter(0)
    )
    counted = [
        (one.id, one.value, to_json(one.amounts).decode() if one.amounts else None)
        for _, own in by_person
        for one in books.settled([event for _, event in own])
    ]
    net = pl.DataFrame(counted, _NET, orient="row")
    kept = events.filter(~IS_OUTCOME | pl.col("id").is_in(net["id"].implode()))
    return kept.drop("value", "amounts").join(net, on="id", how="left", maintain_order="left")


class Books:
    """What is known of orders by their ids, whoever placed them."""

    def __init__(self, events: Iterable[Event]) -> None:
        named = [event for event in events if event.order_id is not None]
        self.repeats = repeated_orders(one for one in named if one.type == "conversion")
        self.sold = {one.order_id for one in named if one.type == "conversion" and not one.goal}
        self.refunds: defaultdict[str | None, list[Event]] = defaultdict(list)
        for refund in (one for one in named if one.type == "refund"):
            self.refunds[refund.order_id].append(refund)

    def settled(self, events: Sequence[Event]) -> Sequence[Event]:
        """One person's, with each order once and at its net value. A whole refund takes it away."""
        events = [one for one in events if one.id not in self.repeats] if self.repeats else events
        strays = [e for e in events if e.type == "refund" and e.order_id not in self.sold]
        if not (strays or self.refunds):
            return events
        sales = sorted((e for e in events if e.type == "conversion" and not e.goal), key=_in_time)
        left = {sale.id: _net(sale, self.refunds.get(sale.order_id, ())) for sale in sales}
        for refund in sorted(strays, key=_in_time):
            earlier = [one for sale in sales if sale.time <= refund.time and (one := left[sale.id])]
            if sale := _refunded_by(refund, earlier[::-1]):
                left[sale.id] = _net(sale, [refund])
        return [one for event in events if (one := left.get(event.id, event))]


def repeated_orders(conversions: Iterable[Event]) -> set[str]:
    """The ids of those that do not count. Of an order's conversions, the earliest does."""
    counted: dict[tuple[str | None, str | None], str] = {}
    ranked = sorted(conversions, key=lambda one: (one.time, -(one.value or 0), one.id))
    return {e.id for e in ranked if counted.setdefault((e.order_id, e.goal), e.id) != e.id}


def _in_time(event: Event) -> tuple[float, str]:
    return event.time, event.id


def _net(sale: Event, refunds: Sequence[Event]) -> Event | None:
    if not refunds:
        return sale
    if any(one.value is None for one in refunds):
        return None
    if sale.value is None:
        return sale
    refunds = [_at_the_rate_of(sale, one) for one in refunds]
    rest = round(sale.value - math.fsum(one.value or 0 for one in refunds), 6)
    if rest < _HALF_A_CENT:
        return None
    # A refund that does not state an amount takes the same part of it as of the value.
    shares = [(one.amounts, (one.value or 0) / sale.value) for one in refunds]
    amounts = {
        name: round(whole - math.fsum(own.get(name, share * whole) for own, share in shares), 6)
        for name, whole in sale.amounts.items()
    }
    return replace(sale, value=rest, amounts=amounts)


def _at_the_rate_of(sale: Event, refund: Event) -> Event:
    """Or a whole refund would leave a rest of its order, once the rate has fallen."""
    if not (refund.value and sale.rate and refund.rate) or sale.paid_in != refund.paid_in:
        return refund
    factor = sale.rate / refund.rate
    amounts = {name: one * factor for name, one in refund.amounts.items()}
    return replace(refund, value=refund.value * factor, amounts=amounts)


def _refunded_by(refund: Event, sales: Sequence[Event]) -> Event | None:
    """Of the person's earlier sales, the latest first. A refund that names an unknown order may be
    of one from before the log, so it needs a sign: an id like `1001-R`, or the very amount."""
    named = (one for one in sales if one.order_id and _extends(refund.order_id or "", one.order_id))
    same = (
        one
        for one in sales
        if one.value and math.isclose(one.value, _at_the_rate_of(one, refund).value or 0)
    )
    return next(itertools.chain(named, same, sales if refund.order_id is None else ()), None)


def _extends(longer: str, order_id: str) -> bool:
    return re.search(rf"(?<![0-9]){re.escape(order_id)}(?![0-9])", longer) is not None
