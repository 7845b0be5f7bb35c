"""Each person's touches and orders along one axis of time, across their journeys."""

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from swanpath.columnar.arrays import Bools, Floats, Ints
from swanpath.columnar.table import MISSING, Column
from swanpath.domain import limits
from swanpath.domain.journey import Journey


@dataclass(frozen=True)
class Timelines:
    """All touches, in order of person and then of time, and all orders. People count from 0."""

    people: Ints
    times: Floats
    channels: Column
    campaigns: Column
    buyers: Ints  # for each order
    order_times: Floats
    kinds: Column | None = None
    # From when to when the log cannot be trusted.
    spoilt: Sequence[tuple[float, float]] = ()

    @staticmethod
    def of(journeys: Iterable[Journey]) -> "Timelines":
        gatherer = Gatherer()
        for journey in journeys:
            gatherer.add(journey)
        return gatherer.timelines()

    def with_touches(self, index: Ints) -> Self:
        return replace(
            self,
            people=self.people[index],
            times=self.times[index],
            channels=self.channels.take(index),
            campaigns=self.campaigns.take(index),
            kinds=self.kinds and self.kinds.take(index),
        )

    def where(self, kept: Bools) -> Self:
        return self.with_touches(np.flatnonzero(kept))

    def with_orders(self, index: Ints) -> Self:
        return replace(self, buyers=self.buyers[index], order_times=self.order_times[index])

    def is_sound(self, moments: Floats) -> Bools:
        sound = np.ones(moments.shape, np.bool_)
        for start, end in self.spoilt:
            sound &= (moments < start) | (moments >= end)
        return sound

    @cached_property
    def _sorted(self) -> NDArray[np.complex128]:
        # Complex numbers sort by one part and then by the other, and lose no digit of either.
        return np.asarray(self.people + 1j * self.times)

    def upto(self, people: Ints, times: Floats) -> Ints:
        """Returns the place after each of those people's last touch at or before that time."""
        return np.searchsorted(self._sorted, people + 1j * times, side="right")

    def pairs(self, starts: Floats, ends: Floats) -> tuple[Ints, Ints]:
        """Pairs each order with its buyer's touches after `starts` and up to `ends`. It keeps the
        latest if they are more than a journey may have."""
        last = self.upto(self.buyers, ends)
        first = np.maximum(self.upto(self.buyers, starts), last - limits.TOUCHES_PER_JOURNEY)
        lengths = (last - first).clip(0)
        orders = np.repeat(np.arange(len(lengths)), lengths)
        return orders, np.arange(len(orders)) + (first - np.cumsum(lengths) + lengths)[orders]

    @cached_property
    def seconds_to_next_order(self) -> Floats:
        """The seconds from each touch to its person's next order, or infinity if none follows."""
        return self._nearest_order(0)

    @cached_property
    def seconds_since_order(self) -> Floats:
        return self._nearest_order(-1)

    def _nearest_order(self, shift: int) -> Floats:
        orders = np.append(np.sort(self.buyers + 1j * self.order_times), -1)
        nearest = orders[np.searchsorted(orders[:-1], self._sorted) + shift]
        return np.where(nearest.real == self.people, np.abs(nearest.imag - self.times), np.inf)


class Gatherer:
    """Takes journeys in any order, and keeps what was known by `as_of` of the stitched ones."""

    def __init__(self, as_of: float | None = None) -> None:
        self._as_of = math.inf if as_of is None else as_of
        self._users: dict[str, int] = {}
        self._labels: list[dict[str, int]] = [{}, {}, {}]
        self._people, self._buyers, self._channels, self._campaigns = (array("i") for _ in range(4))
        self._times, self._order_times, self._kinds = array("d"), array("d"), array("b")

    @property
    def people(self) -> int:
        return len(self._users)

    @property
    def touches(self) -> int:
        return len(self._times)

    def add(self, journey: Journey) -> Journey:
        """Records the journey and returns it, so that one pass can serve another reader too."""
        if journey.lookback is None:
            return journey
        person = self._users.setdefault(journey.user_id or "", len(self._users))
        known, (channels, campaigns, kinds) = journey.known_at(self._as_of), self._labels
        for touch in known.touches:
            self._people.append(person)
            self._times.append(touch.time or 0)
            self._channels.append(channels.setdefault(touch.channel, len(channels)))
            name = touch.campaign
            self._campaigns.append(
                MISSING if name is None else campaigns.setdefault(name, len(campaigns))
            )
            kind = touch.kind
            self._kinds.append(MISSING if kind is None else kinds.setdefault(kind, len(kinds)))
        if known.converted_at is not None:
            self._buyers.append(person)
            self._order_times.append(known.converted_at)
        return journey

    def timelines(self) -> Timelines:
        # By their ids, so that nothing depends on the order in which they were stored.
        number = np.argsort(sorted(range(self.people), key=list(self._users).__getitem__))
        who, bought = (number[np.asarray(one, np.int64)] for one in (self._people, self._buyers))
        order_times = np.asarray(self._order_times)
        orders = np.lexsort((order_times, bought))
        whole = Timelines(
            who,
            np.asarray(self._times),
            Column(np.asarray(self._channels), list(self._labels[0])),
            Column(np.asarray(self._campaigns), list(self._labels[1])),
            bought[orders],
            order_times[orders],
            Column(np.asarray(self._kinds), list(self._labels[2])) if self._labels[2] else None,
        )
        return whole.with_touches(np.lexsort((whole.times, who)))


def whole_orders(orders: Ints, most: int) -> Iterator[slice]:
    """Cuts pairs, which are in order, into pieces of about `most` that part no order."""
    cuts = np.unique(np.searchsorted(orders, orders[::most])).tolist()
    yield from map(slice, cuts, [*cuts[1:], len(orders)])
