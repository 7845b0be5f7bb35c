from typing import Annotated

from fastapi import APIRouter, Body, Query
from pydantic import Field

from swanpath.api import examples
from swanpath.api.parameters import CurrentService, Cursor, DatasetQuery, EventPath, PageSize
from swanpath.api.retries import BodyAttempt
from swanpath.domain import limits
from swanpath.domain.event import Event
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.ingest.events import EventIn
from swanpath.ingest.journeys import Strict
from swanpath.ingest.shown import EventOut
from swanpath.ingest.values import Text
from swanpath.services import events
from swanpath.services.service import Page

router = APIRouter(prefix="/events", tags=["events"])


class EventBatch(Strict):
    events: list[EventIn] = Field(min_length=1, max_length=limits.EVENTS_PER_REQUEST)


@router.post("", status_code=201)
def store_events(
    service: CurrentService,
    body: Annotated[EventBatch, Body(openapi_examples=examples.EVENTS)],
    attempt: BodyAttempt,
    dataset: DatasetQuery = DEFAULT_DATASET,
) -> events.StoredEvents:
    """Store them and stitch their users' journeys, all or nothing. The same `id` replaces."""
    return events.store(service, dataset, [event.to_event() for event in body.events], attempt)


@router.get("")
def list_events(
    service: CurrentService,
    user_id: Annotated[Text, Query()],
    dataset: DatasetQuery = DEFAULT_DATASET,
    cursor: Cursor = None,
    limit: PageSize = 100,
) -> Page[EventOut]:
    """One user's, in the order in which they were stored."""
    page = events.page(service, dataset, user_id, cursor, limit)
    return Page([EventOut.model_validate(event) for event in page.items], page.next_cursor)


@router.get("/{id:text}", response_model=EventOut)
def get_event(
    service: CurrentService, id: EventPath, dataset: DatasetQuery = DEFAULT_DATASET
) -> Event:
    return events.get(service, dataset, id)


@router.delete("/{id:text}", status_code=204)
def delete_event(
    service: CurrentService, id: EventPath, dataset: DatasetQuery = DEFAULT_DATASET
) -> None:
    """Take it back. Its user's journeys are stitched again."""
    events.delete(service, dataset, id)
