"""Routes of the health of tracking, of notes and outages, and of the change log."""

from typing import Annotated

from fastapi import APIRouter, Body, Path, Query, Response

from swanpath.api import examples
from swanpath.api.parameters import BodyAttempt, Cursor, DatasetQuery, PageSize
from swanpath.api.reports import BEING_COMPUTED, ask_again
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.http.requests import CurrentService
from swanpath.schemas.reports import Revision, Running
from swanpath.schemas.tracking import LoggedChange, Note, NoteRequest, Tracking
from swanpath.schemas.values import Page, Text
from swanpath.services import notes, tracking

router = APIRouter(tags=["tracking"])


@router.get("/tracking", response_model=Tracking, responses=BEING_COMPUTED)
def get_tracking(
    service: CurrentService,
    dataset: DatasetQuery = DEFAULT_DATASET,
    revision: Annotated[Revision, Query()] = None,
) -> Tracking | Response:
    """Touches, orders and spend by day, and where they stopped, fell or jumped."""
    answer = tracking.get(service, dataset, revision)
    return ask_again(answer) if isinstance(answer, Running) else answer


@router.post("/notes", status_code=201)
def add_note(
    service: CurrentService,
    attempt: BodyAttempt,
    request: Annotated[NoteRequest, Body(openapi_examples=examples.NOTE)],
    dataset: DatasetQuery = DEFAULT_DATASET,
) -> Note:
    """The charts show it. Plans and new trainings leave out the days of an outage."""
    return notes.add(service, dataset, request, attempt)


@router.get("/notes")
def list_notes(
    service: CurrentService,
    dataset: DatasetQuery = DEFAULT_DATASET,
    cursor: Cursor = None,
    limit: PageSize = 100,
) -> Page[Note]:
    """By date."""
    return notes.page(service, dataset, cursor, limit)


@router.delete("/notes/{id}", status_code=204)
def delete_note(
    service: CurrentService, id: Annotated[Text, Path(description="The id that POST /notes gave.")]
) -> None:
    notes.delete(service, id)


@router.get("/changes")
def list_changes(
    service: CurrentService,
    dataset: DatasetQuery = DEFAULT_DATASET,
    cursor: Cursor = None,
    limit: PageSize = 100,
) -> Page[LoggedChange]:
    """Which key changed what, and when. The newest first."""
    return notes.changes(service, dataset, cursor, limit)
