"""Events as users send and get them."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from swanpath.domain import limits
from swanpath.domain.event import Event, EventType
from swanpath.schemas.values import (
    Amount,
    Feature,
    Name,
    Strict,
    Text,
    TimeIn,
    TimeOut,
    fault_at,
    without_nulls,
)


class EventIn(Strict):
    id: Text | None = Field(default=None, description="If missing, made from the event's content.")
    user_id: Text
    type: Literal["touch", "conversion"]
    time: TimeIn = Field(description="RFC 3339, or epoch seconds.")
    channel: Text | None = Field(default=None, description="Or else give source and medium.")
    source: Text | None = None
    medium: Text | None = None
    campaign: Text | None = None
    cost: Amount | None = None
    features: dict[Name, Feature] | None = None
    context: dict[Name, Feature] | None = Field(
        default=None, description="About the person. Only that of touches is kept."
    )
    value: Amount | None = Field(default=None, description="Of a conversion.")
    order_id: Text | None = Field(default=None, description="Conversions that share it count once.")

    @model_validator(mode="after")
    def _suits_its_type(self) -> Self:
        if self.type == "touch" and not (self.channel or self.source or self.medium):
            raise fault_at("channel", "a touch needs a channel, or a source or medium")
        if self.type == "touch" and (self.value or self.order_id):
            raise fault_at(
                "value" if self.value else "order_id",
                "a touch has none; send the sale as a second event, of type conversion",
            )
        return self

    def to_event(self) -> Event:
        event = Event("", self.user_id, self.type, float(self.time))
        if self.type == "conversion":
            # Whatever else it carries is known only of buyers, and would give the label away.
            event.value, event.order_id = self.value, self.order_id
        else:
            event.channel, event.source, event.medium = self.channel, self.source, self.medium
            event.campaign, event.cost = self.campaign, self.cost
            event.features, event.context = map(without_nulls, (self.features, self.context))
        event.id = self.id or event.generated_id(_details(event))
        return event


def _details(event: Event) -> object:
    """Events that differ at all must both stay, or their order of arrival would decide."""
    inputs = [sorted(values.items()) for values in (event.features, event.context)]
    details = (event.campaign, event.cost, event.value, *inputs)
    return None if all(one in (None, []) for one in details) else details


class EventOut(BaseModel, from_attributes=True):
    id: str
    user_id: str
    type: EventType
    time: TimeOut
    channel: str | None
    source: str | None
    medium: str | None
    campaign: str | None
    cost: float | None
    features: dict[str, str | int | float]
    context: dict[str, str | int | float]
    value: float | None
    order_id: str | None


class EventBatch(Strict):
    events: list[EventIn] = Field(min_length=1, max_length=limits.EVENTS_PER_REQUEST)


@dataclass(frozen=True)
class StoredEvents:
    ids: list[str]
    created: int
    updated: int
