import itertools
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import Field
from starlette.types import Receive, Scope, Send

from swanpath.api.parameters import CurrentService, DatasetQuery
from swanpath.credit.export.formats import MEDIA_TYPES, Format
from swanpath.credit.report.query import Method, RuleOptions
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.ingest.values import DatasetName, Text
from swanpath.services import exports

router = APIRouter(
    prefix="/exports",
    tags=["exports"],
    default_response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
)


class CreditRequest(RuleOptions):
    dataset: DatasetName | None = None
    model_id: Text | None = Field(default=None, description="The active one by default.")
    method: Method = "incremental"
    format: Format = "csv"


class Download(StreamingResponse):
    def __init__(self, name: str, kind: Format, pieces: exports.Pieces) -> None:
        # Taken now, so that a refusal is still an error and not a file that is cut short.
        first = next(pieces)
        headers = {"Content-Disposition": f'attachment; filename="{name}.{kind}"'}
        super().__init__(
            itertools.chain([first], pieces), headers=headers, media_type=MEDIA_TYPES[kind]
        )
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            # A client that leaves must not keep a transaction open.
            self._pieces.close()


@router.get("/journeys")
def export_journeys(
    service: CurrentService, dataset: DatasetQuery = DEFAULT_DATASET, format: Format = "csv"
) -> StreamingResponse:
    """Every journey, in a form that `POST /imports` reads back."""
    return Download("journeys", format, exports.of_journeys(service, dataset, format))


@router.get("/credit")
def export_credit(
    service: CurrentService, asked: Annotated[CreditRequest, Query()]
) -> StreamingResponse:
    """The credit of each touch of each conversion, under one method."""
    pieces = exports.of_credit(
        service, asked.dataset, asked.model_id, asked.method, asked, asked.format
    )
    return Download("credit", asked.format, pieces)
