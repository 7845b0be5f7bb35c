"""The parameters that several routes share."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request
from starlette.convertors import PathConvertor, register_url_convertor

from swanpath.domain import limits
from swanpath.ingest.values import DatasetName, Text
from swanpath.services.service import Service


class _AnyText(PathConvertor):
    # The built-in `path` stops at a line break, and an id may hold one.
    regex = r"[\s\S]+"


register_url_convertor("text", _AnyText())


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service)]
DatasetQuery = Annotated[DatasetName, Query(description="One for each brand or conversion goal.")]
ImpliedDataset = Annotated[
    DatasetName | None, Query(description="The model's, if one is named; else `default`.")
]
DatasetPath = Annotated[DatasetName, Path(openapi_examples={"default": {"value": "default"}})]
JourneyPath = Annotated[Text, Path(openapi_examples={"stored": {"value": "j-1"}})]
EventPath = Annotated[Text, Path(openapi_examples={"stored": {"value": "e-1"}})]
ImportPath = Annotated[Text, Path(description="The id that POST /imports gave.")]
ModelPath = Annotated[Text, Path(description="The id that POST /models gave.")]
Cursor = Annotated[int | None, Query(ge=0, lt=2**63, description="The last page's next_cursor.")]
PageSize = Annotated[int, Query(ge=1, le=limits.PAGE_SIZE)]
