"""A stored journey with touches added or removed. Nothing of this is stored."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from swanpath.credit.attribution import Result
from swanpath.credit.uncertainty import INTERVAL
from swanpath.domain.journey import Journey, Touch
from swanpath.ingest.values import Text

MOST_ADDED = 50


@dataclass(frozen=True)
class Step:
    touch: Touch
    # The edits that would leave it out.
    without: "Edits"
    # Among the stored touches. None if it was added.
    place: int | None


class Edits(BaseModel):
    """As a query holds them. Places are those of the stored touches, from 0."""

    remove: list[int] = []
    # One of each for every added touch. An empty campaign is none.
    channel: list[Text] = Field(default=[], max_length=MOST_ADDED)
    campaign: list[str] = []
    before: list[int] = []

    @model_validator(mode="after")
    def _line_up(self) -> Self:
        if not len(self.channel) == len(self.campaign) == len(self.before):
            raise ValueError("each added touch needs a channel, a campaign and a place")
        return self

    def query(self) -> dict[str, list[int] | list[str]]:
        return {name: getattr(self, name) for name in Edits.model_fields if getattr(self, name)}

    def steps(self, journey: Journey) -> list[Step]:
        """An added touch takes its neighbour's time, so that the others keep their ages."""
        stored, end = journey.touches, len(journey.eligible_touches())
        placed = [
            ((place, 1), Step(touch, self._changed(remove=[*self.remove, place]), place))
            for place, touch in enumerate(stored)
            if place not in self.remove
        ]
        kept = [place for place in range(end) if place not in self.remove]
        for number, before in enumerate(self.before):
            place = min(max(before, 0), end)
            neighbour = next((p for p in kept if p >= place), kept[-1] if kept else 0)
            time = stored[neighbour].time if stored else None
            touch = Touch(self.channel[number], time, self.campaign[number] or None)
            placed.append(((place, 0), Step(touch, self._without_added(number), None)))
        return [step for _, step in sorted(placed, key=lambda one: one[0])]

    def applied_to(self, journey: Journey) -> Journey:
        return replace(journey, touches=[step.touch for step in self.steps(journey)])

    def _without_added(self, number: int) -> Self:
        lists = self.model_dump(include={"channel", "campaign", "before"})
        return self._changed(**{k: v[:number] + v[number + 1 :] for k, v in lists.items()})

    def _changed(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class Movement:
    before: float
    after: float
    # Of each member's own change. None for a model of one member.
    interval: tuple[float, float] | None

    @classmethod
    def between(cls, stored: Result, edited: Result) -> Self:
        assert stored.distributions is not None
        assert edited.distributions is not None
        changes = np.subtract(edited.distributions.ensemble, stored.distributions.ensemble)
        low, high = np.quantile(changes, INTERVAL).tolist()
        return cls(
            stored.probability, edited.probability, (low, high) if len(changes) > 1 else None
        )

    @property
    def is_disputed(self) -> bool:
        return self.interval is not None and self.interval[0] < 0 < self.interval[1]
