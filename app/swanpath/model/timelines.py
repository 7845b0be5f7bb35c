"""Each person's touches and orders along one axis of time, across their journeys."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from swanpath.domain import limits
from swanpath.domain.journey import Journey
from swanpath.model.arrays import Bools, Floats, Ints
from swanpath.model.table import MISSING, Column


@dataclass(frozen=True)
class Timelines:
    """Touches are in order of person and then of time. People are numbered from 0."""

    people: Ints
    times: Floats
    channels: Column
    campaigns: Column
    buyers: Ints  # for each order
    order_times: Floats

    @classmethod
    def of(cls, journeys: Iterable[Journey]) -> Self:
        """From journeys that were stitched from events, in any order."""
        users: dict[str, int] = {}
        labels: tuple[dict[str, int], dict[str, int]] = ({}, {})
        people, buyers, channels, campaigns = array("i"), array("i"), array("i"), array("i")
        times, order_times = array("d"), array("d")
        for journey in journeys:
            person = users.setdefault(journey.user_id or "", len(users))
            for touch in journey.touches:
                people.append(person)
                times.append(touch.time or 0)
                channels.append(labels[0].setdefault(touch.channel, len(labels[0])))
                name = touch.campaign
                campaigns.append(
                    MISSING if name is None else labels[1].setdefault(name, len(labels[1]))
                )
            if journey.converted_at is not None:
                buyers.append(person)
                order_times.append(journey.converted_at)
        # By their ids, so that nothing depends on the order in which they were stored.
        number = np.argsort(sorted(range(len(users)), key=list(users).__getitem__))
        who, bought = number[np.asarray(people, np.int64)], number[np.asarray(buyers, np.int64)]
        orders = np.lexsort((np.asarray(order_times), bought))
        whole = cls(
            who,
            np.asarray(times),
            Column(np.asarray(channels), list(labels[0])),
            Column(np.asarray(campaigns), list(labels[1])),
            bought[orders],
            np.asarray(order_times)[orders],
        )
        return whole.with_touches(np.lexsort((whole.times, who)))

    def with_touches(self, index: Ints) -> Self:
        return replace(
            self,
            people=self.people[index],
            times=self.times[index],
            channels=self.channels.take(index),
            campaigns=self.campaigns.take(index),
        )

    def where(self, kept: Bools) -> Self:
        return self.with_touches(np.flatnonzero(kept))

    def with_orders(self, index: Ints) -> Self:
        return replace(self, buyers=self.buyers[index], order_times=self.order_times[index])

    @cached_property
    def _sorted(self) -> NDArray[np.complex128]:
        # Complex numbers sort by one part and then by the other, and lose no digit of either.
        return np.asarray(self.people + 1j * self.times)

    def upto(self, people: Ints, times: Floats) -> Ints:
        """The place after each of those people's last touch at or before that time."""
        return np.searchsorted(self._sorted, people + 1j * times, side="right")

    def pairs(self, starts: Floats, ends: Floats) -> tuple[Ints, Ints]:
        """Each order with its buyer's touches after `starts` and up to `ends`; the latest, if
        they are more than a journey may have."""
        last = self.upto(self.buyers, ends)
        first = np.maximum(self.upto(self.buyers, starts), last - limits.TOUCHES_PER_JOURNEY)
        lengths = (last - first).clip(0)
        orders = np.repeat(np.arange(len(lengths)), lengths)
        return orders, np.arange(len(orders)) + (first - np.cumsum(lengths) + lengths)[orders]

    @cached_property
    def seconds_to_next_order(self) -> Floats:
        """From each touch; infinite if its person orders no more."""
        return self._nearest_order(0)

    @cached_property
    def seconds_since_order(self) -> Floats:
        return self._nearest_order(-1)

    def _nearest_order(self, shift: int) -> Floats:
        orders = np.append(np.sort(self.buyers + 1j * self.order_times), -1)
        nearest = orders[np.searchsorted(orders[:-1], self._sorted) + shift]
        return np.where(nearest.real == self.people, np.abs(nearest.imag - self.times), np.inf)


def whole_orders(orders: Ints, most: int) -> Iterator[slice]:
    """Cuts pairs, which are in order, into pieces of about `most` that part no order."""
    cuts = np.unique(np.searchsorted(orders, orders[::most])).tolist()
    yield from map(slice, cuts, [*cuts[1:], len(orders)])
