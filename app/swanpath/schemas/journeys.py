"""Journeys as users send and get them."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    Discriminator,
    Field,
    StrictBool,
    Tag,
    model_validator,
)

from swanpath.domain import limits
from swanpath.domain.journey import Journey, Touch
from swanpath.schemas.values import (
    FORM_TAG,
    Amount,
    Count,
    Feature,
    Name,
    Strict,
    Text,
    TimeIn,
    TimeOut,
    fault_at,
    without_nulls,
)

_ONE = f"{FORM_TAG}one"
_BATCH = f"{FORM_TAG}batch"


class TouchIn(Strict):
    channel: Text
    time: TimeIn | None = Field(default=None, description="RFC 3339, or epoch seconds.")
    campaign: Text | None = None
    cost: Amount | None = Field(default=None, description="Spend. No model reads it.")
    features: dict[Name, Feature] | None = Field(
        default=None, description="Strings are categories and numbers are quantities."
    )


class JourneyIn(Strict):
    id: Text | None = Field(default=None, description="Generated if missing.")
    user_id: Text | None = None
    touchpoints: list[TouchIn] = Field(max_length=limits.TOUCHES_PER_JOURNEY)
    context: dict[Name, Feature] | None = Field(
        default=None, description="About the person. It informs the prediction and gets no credit."
    )
    converted: StrictBool | None = Field(
        default=None, description="By default, whether converted_at is given."
    )
    converted_at: TimeIn | None = None
    value: Amount | None = None
    count: Count = Field(default=1, description="How many identical journeys this stands for.")

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        times = [touch.time for touch in self.touchpoints if touch.time is not None]
        if 0 < len(times) < len(self.touchpoints):
            untimed = [touch.time for touch in self.touchpoints].index(None)
            raise fault_at(
                f"touchpoints[{untimed}].time",
                "other touches of this journey have a time; give one to every touch or to none",
            )
        if self.converted_at is None:
            return self
        if self.converted is False:
            raise fault_at("converted", "it is false, yet converted_at is given; drop one of them")
        if times and self.converted_at < min(times):
            raise fault_at(
                "converted_at",
                "the conversion comes before the first touch; check the time zones, "
                "or send the conversion with no touchpoints",
            )
        return self

    def to_journey(self) -> Journey:
        touches = [
            Touch(sent.channel, sent.time, sent.campaign, sent.cost, without_nulls(sent.features))
            for sent in self.touchpoints
        ]
        if touches and touches[0].time is not None:
            # The sort is stable, so touches with the same time keep their order.
            touches.sort(key=attrgetter("time"))
        return Journey(
            touches=touches,
            id=self.id,
            user_id=self.user_id,
            context=without_nulls(self.context),
            converted=self.converted or self.converted_at is not None,
            converted_at=self.converted_at,
            value=self.value,
            count=self.count,
        )


class TouchOut(BaseModel, from_attributes=True):
    channel: str
    time: TimeOut | None
    campaign: str | None
    cost: float | None
    features: dict[str, str | int | float]


class JourneyOut(BaseModel, from_attributes=True):
    id: str
    user_id: str | None
    touchpoints: list[TouchOut] = Field(validation_alias=AliasChoices("touchpoints", "touches"))
    context: dict[str, str | int | float]
    converted: bool
    converted_at: TimeOut | None
    value: float | None
    count: float


class JourneyBatch(Strict):
    journeys: list[JourneyIn] = Field(min_length=1, max_length=limits.JOURNEYS_PER_REQUEST)


class Conversion(Strict):
    converted_at: TimeIn
    value: Amount | None = Field(default=None, description="If missing, the journey keeps its own.")


def _form_of(body: object) -> str:
    return _BATCH if isinstance(body, dict) and "journeys" in body else _ONE


OneOrBatch = Annotated[
    Annotated[JourneyIn, Tag(_ONE)] | Annotated[JourneyBatch, Tag(_BATCH)], Discriminator(_form_of)
]


@dataclass(frozen=True)
class Stored:
    ids: list[str]
    created: int
    updated: int
