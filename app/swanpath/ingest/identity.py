"""From events and the links between their ids to people. The result depends on those sets alone.

Ids that are seen together are one person, but two accounts never are. An id that several accounts
share, such as a family's tablet, is split among them by who signs in next.
"""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from swanpath.domain import limits
from swanpath.domain.event import VISIT_SECONDS, Event

ACCOUNT, EMAIL, DEVICE = range(3)
# Tells a device's person from an account whose id happens to be the same text.
NO_ACCOUNT = " (no account)"

_RANKS = {"account": ACCOUNT, "email": EMAIL}

H = TypeVar("H", bound=Hashable)


class Id(NamedTuple):
    """They sort by how surely they stand for one person."""

    rank: int
    value: str

    @classmethod
    def of(cls, kind: str, value: str) -> "Id":
        return cls(_RANKS.get(kind, DEVICE), value)


@dataclass(frozen=True)
class Link:
    """Two ids, by kind, that someone has said are one person, or are not."""

    ids: Sequence[tuple[str, str]]
    time: float | None = None
    undone: bool = False


@dataclass(frozen=True)
class Person:
    user_id: str
    events: list[Event]
    # Those that are theirs alone, and those that they share with another account.
    ids: frozenset[str]
    shared_ids: frozenset[str] = frozenset()


def groups_of(pairs: Iterable[Sequence[H]]) -> dict[H, int]:
    """A number for each item, which is the same for all that are connected."""
    neighbours: defaultdict[H, list[H]] = defaultdict(list)
    for first, *others in pairs:
        neighbours[first] += others
        for other in others:
            neighbours[other].append(first)
    numbers: dict[H, int] = {}
    for number, start in enumerate(neighbours):
        waiting = [start]
        while waiting:
            if (item := waiting.pop()) not in numbers:
                numbers[item] = number
                waiting += neighbours[item]
    return numbers


def people(
    events: Sequence[Event], links: Collection[Link] = (), ignored: Collection[str] = ()
) -> list[Person]:
    """The `ignored` ids link no one."""
    undone = {frozenset(value for _, value in link.ids) for link in links if link.undone}
    sent = [link for link in links if not link.undone]
    said = [(sorted(Id.of(*one) for one in link.ids), link.time) for link in sent]
    carried = _ids_of(events, [one for ids, _ in said for one in ids], ignored)
    sightings = [*zip(carried, (event.time for event in events), strict=True), *said]
    times: defaultdict[tuple[Id, Id], list[float]] = defaultdict(list)
    for ids, time in sightings:
        for pair in itertools.combinations(ids, 2):
            times[pair].append(-math.inf if time is None else time)
    if not times:
        by_user = itertools.groupby(sorted(events, key=lambda e: e.user_id), lambda e: e.user_id)
        return [Person(user, list(own), frozenset([user])) for user, own in by_user]

    linked = {
        pair: when
        for pair, when in times.items()
        if pair[1].rank != ACCOUNT and frozenset(one.value for one in pair) not in undone
    }
    crowds = Counter(pair[1] for pair in linked)
    linked = {pair: when for pair, when in linked.items() if crowds[pair[1]] <= limits.LINKS_PER_ID}
    owners = _Owners({one for ids, _ in sightings for one in ids}, linked)
    theirs: defaultdict[Id, list[Event]] = defaultdict(list)
    for event, ids in zip(events, carried, strict=True):
        theirs[owners.at(ids[0], event.time)].append(event)
    own, shared = owners.ids()
    accounts = {owner.value for owner in own if owner.rank == ACCOUNT}
    return [
        Person(
            owner.value + NO_ACCOUNT * (owner.rank != ACCOUNT and owner.value in accounts),
            theirs[owner],
            frozenset(ids),
            frozenset(shared[owner]),
        )
        for owner, ids in sorted(own.items())
    ]


def _ids_of(events: Sequence[Event], others: list[Id], ignored: Collection[str]) -> list[list[Id]]:
    """For each event, the surest first. A lone `user_id` is of whatever kind it has elsewhere."""
    carried = [
        sorted(
            {Id.of(*one) for one in e.ids.items() if one[1] == e.user_id or one[1] not in ignored}
        )
        for e in events
    ]
    known = {one.value: one for one in sorted({*others, *itertools.chain(*carried)}, reverse=True)}
    return [
        ids or [known.get(event.user_id, Id(DEVICE, event.user_id))]
        for event, ids in zip(events, carried, strict=True)
    ]


class _Owners:
    """Whose an id is at any time. A person goes by their surest id."""

    def __init__(self, ids: set[Id], linked: Mapping[tuple[Id, Id], list[float]]) -> None:
        # For each id, its owners and when each was seen with it, in order.
        self._seen: dict[Id, list[tuple[float, Id]]] = {}
        for group in _grouped(ids, linked):
            if sum(one.rank == ACCOUNT for one in group) < 2:
                self._seen |= {one: [(-math.inf, min(group))] for one in group}
            else:
                self._split(
                    group, {pair: when for pair, when in linked.items() if pair[0] in group}
                )

    def at(self, one: Id, time: float) -> Id:
        """Whoever signs in next, unless someone did so just before; and at the end, the last."""
        seen = self._seen[one]
        place = bisect.bisect_left(seen, (time,))
        if place in (0, len(seen)):
            return seen[min(place, len(seen) - 1)][1]
        since, until = time - seen[place - 1][0], seen[place][0] - time
        return seen[place - (since < min(until, VISIT_SECONDS))][1]

    def ids(self) -> tuple[dict[Id, set[str]], defaultdict[Id, set[str]]]:
        """By owner: those that are theirs alone, and those that they share."""
        own: defaultdict[Id, set[str]] = defaultdict(set)
        shared: defaultdict[Id, set[str]] = defaultdict(set)
        for one, seen in self._seen.items():
            for owner in (owners := {owner for _, owner in seen}):
                (own if len(owners) == 1 else shared)[owner].add(one.value)
        return own, shared

    def _split(self, group: set[Id], linked: Mapping[tuple[Id, Id], list[float]]) -> None:
        """Each rank's ids go to the owners of the surer ids that they were seen with."""
        for rank in (ACCOUNT, EMAIL, DEVICE):
            claims: defaultdict[Id, set[tuple[float, Id]]] = defaultdict(set)
            for (surer, one), when in linked.items():
                if surer.rank < one.rank == rank:
                    claims[one] |= {(time, self.at(surer, time)) for time in when}
            alike = [pair for pair in linked if pair[0].rank == pair[1].rank == rank]
            for cluster in _grouped({one for one in group if one.rank == rank}, alike):
                pooled = set().union(*(claims[one] for one in cluster))
                for one in cluster:
                    self._seen[one] = _in_order(claims[one] or pooled, alone=min(cluster))


def _in_order(claims: set[tuple[float, Id]], alone: Id) -> list[tuple[float, Id]]:
    """An account outranks an email seen with it. Links with no time cannot split an id."""
    best = min((owner.rank for _, owner in claims), default=None)
    seen = sorted(claim for claim in claims if claim[1].rank == best)
    if not seen or (len(seen) > 1 and seen[-1][0] == -math.inf):
        return [(-math.inf, alone)]
    return seen


def _grouped(ids: Iterable[Id], pairs: Iterable[tuple[Id, Id]]) -> Iterator[set[Id]]:
    groups: defaultdict[int, set[Id]] = defaultdict(set)
    for one, number in groups_of([*pairs, *([one] for one in ids)]).items():
        groups[number].add(one)
    return iter(groups.values())
