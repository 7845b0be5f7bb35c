"""A journey as a user sends it."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator
from pydantic_core import PydanticCustomError

from swanpath.domain import limits
from swanpath.domain.journey import FeatureValue, Journey, Touch
from swanpath.ingest.values import Amount, Count, Feature, Name, Text, TimeIn


class Strict(BaseModel):
    """A misspelt field is refused: ignoring `convertd` would store a wrong label."""

    model_config = ConfigDict(extra="forbid")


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


def without_nulls(features: Mapping[str, FeatureValue | None] | None) -> dict[str, FeatureValue]:
    if not features:
        return {}
    return {name: value for name, value in features.items() if value is not None}


def fault_at(field: str, message: str) -> PydanticCustomError:
    """An error of a whole record that still points at one field, through its context."""
    return PydanticCustomError("journey", "{message}", {"field": field, "message": message})


def explain(steps: Iterable[int | str], fault: Mapping[str, Any]) -> tuple[str, str]:
    """The field at the end of the steps, and what pydantic found wrong with it."""
    if "field" in (context := fault.get("ctx", {})):
        steps = [*steps, context["field"]]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        message = "there is no such field; /docs lists the fields"
    return path.removeprefix("."), message
