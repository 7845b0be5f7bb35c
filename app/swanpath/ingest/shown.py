"""Journeys and events as answers show them."""

from pydantic import AliasChoices, BaseModel, Field

from swanpath.domain.event import EventType
from swanpath.ingest.values import TimeOut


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
