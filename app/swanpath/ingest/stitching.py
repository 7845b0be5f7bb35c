"""From one user's events to journeys. The result depends on the set of events alone."""

import math
from collections.abc import Iterable, Iterator

from swanpath.domain import limits
from swanpath.domain.event import VISIT_SECONDS, Event, id_within_user
from swanpath.domain.journey import FeatureValue, Journey, Touch
from swanpath.ingest.channels import ChannelOf


def stitch(events: Iterable[Event], lookback: float, channel_of: ChannelOf) -> Iterator[Journey]:
    """A journey is the unused touches within the lookback before its last touch, whether or not
    it converts, so its span says nothing of its label."""

    def journey(touches: list[Event], conversion: Event | None = None) -> Journey:
        return _journey(touches, conversion, lookback, channel_of)

    unused: list[Event] = []
    in_order = sorted(events, key=lambda one: (one.time, one.type != "touch", one.id))
    for event in _without_continued_visits(in_order):
        if event.type == "touch":
            unused.append(event)
        if event.type != "conversion" or event.goal is not None:
            continue
        runs, unused = _runs(unused, lookback), []
        in_reach = runs and event.time - runs[-1][-1].time <= lookback
        closed = runs.pop() if in_reach else []
        yield from map(journey, runs)
        yield journey(closed, event)
    yield from map(journey, _runs(unused, lookback))


def repeated_orders(conversions: Iterable[Event]) -> set[str]:
    """The ids of those that do not count. Of an order's conversions, the earliest does."""
    counted: dict[str | None, str] = {}
    ranked = sorted(conversions, key=lambda one: (one.time, -(one.value or 0), one.id))
    return {one.id for one in ranked if counted.setdefault(one.order_id, one.id) != one.id}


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
                t.channel or channel_of(t.source, t.medium), t.time, t.campaign, t.cost, t.features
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
