"""From one person's events to journeys. The result depends on the set of events alone."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from swanpath.domain import limits
from swanpath.domain.event import VISIT_SECONDS, Event, id_within_user
from swanpath.domain.journey import FeatureValue, Journey, Touch
from swanpath.ingest.channels import ChannelOf
from swanpath.ingest.identity import Person

_HALF_A_CENT = 0.005


@dataclass(frozen=True)
class Cut:
    """A dataset's way from events to journeys."""

    lookback: float
    channel_of: ChannelOf
    # None for sales.
    goal: str | None = None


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


def journeys_of(person: Person, books: Books, cut: Cut) -> Iterator[Journey]:
    journeys = stitch(books.settled(person.events), cut.lookback, cut.channel_of, cut.goal)
    others = sorted(person.ids - {person.user_id})
    is_linked = person.events and (others or person.shared_ids)
    first_id = min(person.events, key=_in_time).user_id if is_linked else None
    for journey in journeys:
        if is_linked:
            journey.user_id, journey.other_ids, journey.first_id = person.user_id, others, first_id
        yield journey


def stitch(
    events: Iterable[Event], lookback: float, channel_of: ChannelOf, goal: str | None = None
) -> Iterator[Journey]:
    """A journey is the unused touches within the lookback before its last touch, whether or not
    it converts, so its span says nothing of its label."""

    def journey(touches: list[Event], conversion: Event | None = None) -> Journey:
        return _journey(touches, conversion, lookback, channel_of)

    unused: list[Event] = []
    for event in _without_continued_visits(sorted(events, key=_in_time)):
        if event.type == "touch":
            unused.append(event)
        if event.type != "conversion" or event.goal != goal:
            continue
        runs, unused = _runs(unused, lookback), []
        in_reach = runs and event.time - runs[-1][-1].time <= lookback
        closed = runs.pop() if in_reach else []
        yield from map(journey, runs)
        yield journey(closed, event)
    yield from map(journey, _runs(unused, lookback))


def repeated_orders(conversions: Iterable[Event]) -> set[str]:
    """The ids of those that do not count. Of an order's conversions, the earliest does."""
    counted: dict[tuple[str | None, str | None], str] = {}
    ranked = sorted(conversions, key=lambda one: (one.time, -(one.value or 0), one.id))
    return {e.id for e in ranked if counted.setdefault((e.order_id, e.goal), e.id) != e.id}


def _in_time(event: Event) -> tuple[float, bool, str]:
    return event.time, event.type != "touch", event.id


def _net(sale: Event, refunds: Sequence[Event]) -> Event | None:
    if not refunds:
        return sale
    if any(one.value is None for one in refunds):
        return None
    if sale.value is None:
        return sale
    rest = round(sale.value - math.fsum(one.value or 0 for one in refunds), 6)
    return replace(sale, value=rest) if rest >= _HALF_A_CENT else None


def _refunded_by(refund: Event, sales: Sequence[Event]) -> Event | None:
    """Of the person's earlier sales, the latest first. A refund that names an unknown order may be
    of one from before the log, so it needs a sign: an id like `1001-R`, or the very amount."""
    named = (one for one in sales if one.order_id and _extends(refund.order_id or "", one.order_id))
    same = (one for one in sales if refund.value and one.value == refund.value)
    return next(itertools.chain(named, same, sales if refund.order_id is None else ()), None)


def _extends(longer: str, order_id: str) -> bool:
    return re.search(rf"(?<![0-9]){re.escape(order_id)}(?![0-9])", longer) is not None


def _without_continued_visits(events: list[Event]) -> Iterator[Event]:
    """An export that begins in the middle of a visit takes the rest of it for a new one."""
    ends = -math.inf
    origins: set[object] = set()
    for event in events:
        if event.visit_ends is not None:
            if event.time - ends > VISIT_SECONDS:
                origins.clear()
            origin = (event.channel, event.source, event.medium, event.campaign)
            continues = origin in origins if any(origin) else bool(origins)
            ends = max(ends, event.visit_ends)
            origins.add(origin)
            if continues:
                continue
        yield event


def _runs(touches: list[Event], lookback: float) -> list[list[Event]]:
    """Cut from the newest touch backwards, and returned oldest first."""
    runs: list[list[Event]] = []
    for touch in reversed(touches):
        has_room = runs and len(runs[-1]) < limits.TOUCHES_PER_JOURNEY
        if has_room and runs[-1][0].time - touch.time <= lookback:
            runs[-1].append(touch)
        else:
            runs.append([touch])
    return [run[::-1] for run in reversed(runs)]


def _journey(
    touches: list[Event], conversion: Event | None, lookback: float, channel_of: ChannelOf
) -> Journey:
    # The first event names the journey, so it keeps its id as it grows and when it converts.
    first = touches[0] if touches else conversion
    assert first is not None
    context: dict[str, FeatureValue] = {}
    # The earliest value wins: a later one may be the work of the journey's own ads.
    for touch in reversed(touches):
        context |= touch.context
    return Journey(
        touches=[
            Touch(
                t.channel or channel_of(t.source, t.medium, t.campaign),
                t.time,
                t.campaign,
                t.cost,
                t.features,
            )
            for t in touches
        ],
        id=id_within_user(first.user_id, "journey", first.id),
        user_id=first.user_id,
        context=context,
        converted=conversion is not None,
        converted_at=conversion.time if conversion else None,
        value=conversion.value if conversion else None,
        lookback=lookback,
    )
