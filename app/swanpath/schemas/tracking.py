"""The health of tracking: daily series, alarms, notes and outages, and the change log."""

from datetime import date
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from swanpath.domain.keys import Way
from swanpath.schemas.values import IsoDate, Strict, Text, TimeOut, fault_at

Watched = Literal["touches", "spend", "orders", "matched"]
Turn = Literal["stopped", "fell", "jumped"]

_FIRST_DAY, _LAST_DAY = date(1970, 1, 1), date(2200, 1, 1)


class NoteRequest(Strict):
    text: Text
    first_day: IsoDate = Field(description="In the dataset's time zone.")
    last_day: IsoDate | None = Field(default=None, description="Inclusive; the first by default.")
    channel: Text | None = Field(default=None, description="Null for everything.")
    outage: bool = Field(
        default=False, strict=True, description="Whether training and plans leave the days out."
    )

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        for name in ("first_day", "last_day"):
            if not _FIRST_DAY <= (getattr(self, name) or _FIRST_DAY) < _LAST_DAY:
                raise fault_at(name, "give a date from 1970 to 2199")
        if self.last_day and self.last_day < self.first_day:
            raise fault_at("last_day", "it cannot be before the first day")
        return self


class Note(BaseModel, from_attributes=True):
    id: str
    text: str
    first_day: date
    last_day: date
    channel: str | None
    outage: bool
    created_at: TimeOut


class Alarm(BaseModel):
    series: Watched
    channel: str | None = Field(description="Null for orders, and for all touches together.")
    what: Turn
    first_day: date
    last_day: date
    ongoing: bool = Field(description="Whether it had not come back by `last_day`.")
    seen: float = Field(description="In those days together.")
    expected: float
    note_id: str | None = Field(default=None, description="Of an outage that covers it.")
    message: str = ""


class ChannelDays(BaseModel):
    channel: str
    touches: list[float]
    spend: list[float | None] | None = Field(description="The spend table's, where it has any.")


class Health(BaseModel):
    """The daily series and their alarms. Each series has a number for each of `days`."""

    alarms: list[Alarm] = []
    days: list[date] = []
    channels: list[ChannelDays] = Field(default=[], description="The largest first.")
    orders: list[float] = []
    matched: list[float] = Field(default=[], description="The orders whose person has a touch.")


class Tracking(Health):
    dataset: str
    timezone: str
    notes: list[Note]
    warnings: list[str]
    complete_to: TimeOut


class LoggedChange(BaseModel, from_attributes=True):
    action: str
    subject: str | None
    key_name: str | None = Field(description="Null if no key was needed.")
    key_id: str | None = Field(description="Of a stored key.")
    through: Way
    times: int = Field(description="Writes that come often share one entry a day.")
    first_at: TimeOut
    last_at: TimeOut
