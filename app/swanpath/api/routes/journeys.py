from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import Discriminator, Field, Tag

from swanpath.api import examples
from swanpath.api.parameters import CurrentService, Cursor, DatasetQuery, JourneyPath, PageSize
from swanpath.api.problems import FORM_TAG
from swanpath.api.retries import BodyAttempt
from swanpath.domain import limits
from swanpath.domain.journey import DEFAULT_DATASET, Journey
from swanpath.ingest.journeys import JourneyIn, Strict
from swanpath.ingest.shown import JourneyOut
from swanpath.ingest.values import Amount, TimeIn
from swanpath.services import journeys
from swanpath.services.service import Page

router = APIRouter(prefix="/journeys", tags=["journeys"])

_ONE, _BATCH = f"{FORM_TAG}one", f"{FORM_TAG}batch"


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


@router.post("", status_code=201)
def store_journeys(
    service: CurrentService,
    body: Annotated[OneOrBatch, Body(openapi_examples=examples.JOURNEYS)],
    attempt: BodyAttempt,
    dataset: DatasetQuery = DEFAULT_DATASET,
) -> journeys.Stored:
    """Store one journey or a batch, all or nothing. The same `id` replaces."""
    if isinstance(body, JourneyIn):
        return journeys.store(service, dataset, [body.to_journey()], path="", attempt=attempt)
    sent = [journey.to_journey() for journey in body.journeys]
    return journeys.store(service, dataset, sent, path="journeys[{}].", attempt=attempt)


@router.get("")
def list_journeys(
    service: CurrentService,
    dataset: DatasetQuery = DEFAULT_DATASET,
    cursor: Cursor = None,
    limit: PageSize = 100,
) -> Page[JourneyOut]:
    """In the order in which they were stored."""
    page = journeys.page(service, dataset, cursor, limit)
    return Page([JourneyOut.model_validate(journey) for journey in page.items], page.next_cursor)


@router.get("/{id:text}", response_model=JourneyOut)
def get_journey(
    service: CurrentService, id: JourneyPath, dataset: DatasetQuery = DEFAULT_DATASET
) -> Journey:
    return journeys.get(service, dataset, id)


@router.post("/{id:text}/conversion", response_model=JourneyOut)
def record_conversion(
    service: CurrentService,
    id: JourneyPath,
    conversion: Annotated[Conversion, Body(openapi_examples=examples.CONVERSION)],
    dataset: DatasetQuery = DEFAULT_DATASET,
) -> Journey:
    """Record that a stored journey has converted, or correct its conversion."""
    return journeys.convert(service, dataset, id, conversion.converted_at, conversion.value)


@router.delete("/{id:text}", status_code=204)
def delete_journey(
    service: CurrentService, id: JourneyPath, dataset: DatasetQuery = DEFAULT_DATASET
) -> None:
    journeys.delete(service, dataset, id)
