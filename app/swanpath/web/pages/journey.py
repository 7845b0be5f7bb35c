"""Journey: one journey's credit, attention and uncertainty, and what a change to it would do."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field, model_validator

from swanpath.attribution.uncertainty import INTERVAL
from swanpath.domain.errors import NotFound, SwanpathError
from swanpath.domain.journey import Journey, Touch
from swanpath.schemas.attribution import Part, Result
from swanpath.schemas.models import ModelInfo
from swanpath.schemas.values import Text
from swanpath.services import attribution, datasets, journeys, profiles
from swanpath.web.plots import journey as plots
from swanpath.web.rendering import CurrentView, View

MOST_ADDED = 50

router = APIRouter()

_EXAMPLES = 5
_PARTS: tuple[Part, ...] = ("incremental", "ensemble", "mc_dropout", "distributions", "neurons")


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


class Asked(Edits):
    id: Text | None = None
    model: Text | None = None


@router.get("/journey")
def journey_page(view: CurrentView, asked: Annotated[Asked, Query()]) -> Response:
    if view.dataset is None:
        return view.render("no_data.html", page="journey")
    model = view.model(asked.model)
    examples = journeys.example_journeys(view.service, view.dataset, _EXAMPLES)
    stored = next(iter(examples), None)
    context: dict[str, Any] = {"error": None, "result": None}
    try:
        if asked.id is not None:
            stored = journeys.get(view.service, view.dataset, asked.id)
    except NotFound as error:
        stored, context["error"] = None, error.worded("pages")
    try:
        if stored is not None and model is not None:
            context |= _answer(view, model, stored, asked)
    except SwanpathError as error:
        context["error"] = error.worded("pages")
    return view.render(
        "journey.html",
        asked=asked,
        examples=examples,
        journey=stored,
        steps=asked.steps(stored) if stored else [],
        zone=datasets.time_zone(view.service, view.dataset),
        model=model,
        versions=view.versions(),
        **context,
    )


def _answer(view: View, model: ModelInfo, stored: Journey, edits: Edits) -> dict[str, Any]:
    service, edited = view.service, edits.applied_to(stored)
    both = [edited, stored] if edits.query() else [stored]
    answer = attribution.attribute(service, model.dataset, model.id, both, [], _PARTS, path="")
    result = answer.results[0]
    return {
        "result": result,
        "threshold": answer.threshold,
        "movement": Movement.between(answer.results[1], result) if edits.query() else None,
        "scale": plots.Scale.of(result, with_intervals=model.config.members > 1),
        "heatmap": plots.heatmap(result),
        "histograms": plots.histograms(result, answer.threshold),
        "channels": profiles.known_labels(service, model.id, "channel"),
        "campaigns": profiles.known_labels(service, model.id, "campaign"),
        "can_add": len(edits.channel) < MOST_ADDED,
    }
