"""What a user can say about a file, where its names and values do not tell."""

import codecs
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationError

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.ingest.journeys import Strict, explain
from swanpath.ingest.values import Text, TimeZone

Shape = Literal["events", "touches", "journeys", "paths", "criteo"]
Role = Literal[
    "journey_id",
    "user_id",
    "event_id",
    "order_id",
    "time",
    "date",
    "position",
    "event",
    "type",
    "channel",
    "source",
    "medium",
    "source_medium",
    "other_source",
    "other_medium",
    "click_id",
    "campaign",
    "cost",
    "converted",
    "converted_at",
    "conversion_delay",
    "value",
    "currency",
    "count",
    "path",
    "conversions",
    "nulls",
    "touchpoints",
    "context",
]
DateOrder = Literal["day-first", "month-first"]
DecimalMark = Literal["point", "comma"]
TimeUnit = Literal["seconds", "milliseconds", "microseconds", "spreadsheet-days"]

_Names = Annotated[list[Text], Field(max_length=limits.COLUMNS)]


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("give a text encoding, such as utf-8 or windows-1250") from None
    return codecs.lookup(name).name


class Habits(Strict):
    """How dates and numbers are written. Each is needed only if the file leaves it open."""

    date_order: DateOrder | None = None
    decimal: DecimalMark | None = Field(default=None, description="The mark before the decimals.")
    timezone: TimeZone | None = Field(default=None, description="Of times that have no offset.")


class Mapping(Habits):
    shape: Shape | None = None
    columns: dict[Role, Text | None] = Field(
        default={}, description="The column for each role. Null leaves the role unfilled."
    )
    features: _Names | None = Field(default=None, description="Columns about the touch.")
    context: _Names | None = Field(default=None, description="Columns about the person.")
    categories: _Names = Field(
        default=[], description="Labels, even if they look like numbers. Features unless context."
    )
    default_channel: Text | None = Field(default=None, description="For touches that have none.")
    touch_events: _Names | None = Field(default=None, description="Names in the type column.")
    conversion_events: _Names | None = None
    path_separator: Text | None = None
    time_unit: TimeUnit | None = Field(default=None, description="Of times that are numbers.")
    separator: Annotated[str, Field(pattern=r"^[\t!#-/:-@\[-`{-~]$")] | None = None
    encoding: Annotated[Text, AfterValidator(_known_encoding)] | None = None
    sheet: Text | None = None


def parse_mapping(text: str | None, habits: Habits) -> Mapping:
    """The mapping written as JSON, with the habits that were given beside it."""
    try:
        mapping = Mapping.model_validate_json(text or "{}")
    except ValidationError as error:
        fault = error.errors()[0]
        field, message = explain(["mapping", *(s for s in fault["loc"] if s != "[key]")], fault)
        if fault["type"] == "extra_forbidden":
            message = f"there is no such field; a mapping has {', '.join(Mapping.model_fields)}"
        raise InvalidInput(message, field) from None
    given = {name: value for name in Habits.model_fields if (value := getattr(habits, name))}
    return mapping.model_copy(update=given)
