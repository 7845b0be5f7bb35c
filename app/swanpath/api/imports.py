"""Routes of imports. A file comes as the body of a request, or as a part of a form."""

import hashlib
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from typing import Annotated, Any, BinaryIO

from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from swanpath.api.parameters import (
    Cursor,
    DatasetQuery,
    IdempotencyKey,
    ImportPath,
    PageSize,
    attempt_of,
)
from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.http.requests import CurrentService, file_label
from swanpath.schemas.imports import ImportInfo, ImportOptions, ImportQuery, Preview, parse_mapping
from swanpath.schemas.values import Page
from swanpath.services import background, imports
from swanpath.storage.receipts import Attempt

_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BINARY, "mapping": {"type": "string"}}}
_UPLOAD_DESCRIPTION: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": _FORM | {"required": ["file"]}},
            "application/octet-stream": {"schema": _BINARY},
        },
    }
}

router = APIRouter(prefix="/imports", tags=["imports"])


class Upload:
    def __init__(
        self, file: BinaryIO, query: ImportQuery, filename: str | None, mapping: str | None
    ) -> None:
        self.file, self.dataset = file, query.dataset
        self.options = ImportOptions(
            parse_mapping(mapping, query), query.filename or filename, query.mode, query.on_error
        )


async def _upload(
    request: Request, query: Annotated[ImportQuery, Query()]
) -> AsyncIterator[Upload]:
    try:
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            async with _from_form(request, query) as upload:
                yield upload
        else:
            with tempfile.TemporaryFile() as file:
                upload = Upload(file, query, None, query.mapping)
                async for data in request.stream():
                    await run_in_threadpool(file.write, data)
                yield upload
    except ClientDisconnect:
        raise InvalidInput("The upload was cut short. Send the file again.") from None


@asynccontextmanager
async def _from_form(request: Request, query: ImportQuery) -> AsyncIterator[Upload]:
    try:
        form = await request.form(max_files=2, max_fields=10)
    except HTTPException as error:
        if error.status_code != 400:
            raise
        raise InvalidInput(f"The form cannot be read: {error.detail}") from None
    try:
        others = [(name, part) for name, part in form.multi_items() if name != "mapping"]
        if len(others) != 1 or not isinstance(file := others[0][1], UploadFile):
            raise InvalidInput(
                "A form takes one file, as in curl -F file=@FILE, and perhaps `mapping`. "
                "Put the other options in the URL."
            )
        mapping = form.get("mapping") or query.mapping
        if isinstance(mapping, UploadFile):
            mapping = (await mapping.read(2**20)).decode("utf-8-sig", errors="replace")
        name = file_label(file.filename)
        yield Upload(file.file, query, name, mapping)
    finally:
        await form.close()


CurrentUpload = Annotated[Upload, Depends(_upload)]


def _room(service: CurrentService, key: IdempotencyKey) -> None:
    """Before gigabytes are received for nothing."""
    background.require_room_unless_repeated(service.database, key)


def _of_upload(
    request: Request, key: IdempotencyKey, _: Annotated[None, Depends(_room)], upload: CurrentUpload
) -> Attempt | None:
    """By the file and not by the body, since a form's boundary differs each time it is sent."""
    if key is None:
        return None
    upload.file.seek(0)
    content = hashlib.sha256()
    while data := upload.file.read(2**20):
        content.update(data)
    options = asdict(upload.options) | {"mapping": upload.options.mapping.model_dump(mode="json")}
    return attempt_of(request, key, upload.dataset, options, content.hexdigest())


UploadAttempt = Annotated[Attempt | None, Depends(_of_upload)]


@router.post("", status_code=202, openapi_extra=_UPLOAD_DESCRIPTION)
def start_import(
    service: CurrentService, attempt: UploadAttempt, upload: CurrentUpload
) -> ImportInfo:
    """Import CSV, TSV, JSON, JSON Lines, Parquet or xlsx, gzipped or not. Ask `GET /imports/{id}`
    until the status is `ready` or `failed`."""
    return imports.start(service, upload.dataset, upload.file, upload.options, attempt)


@router.post("/preview", openapi_extra=_UPLOAD_DESCRIPTION)
def preview_import(service: CurrentService, upload: CurrentUpload) -> Preview:
    """What an import would make of the file's first rows. Nothing is stored."""
    return imports.preview(service, upload.dataset, upload.file, upload.options)


@router.get("")
def list_imports(
    service: CurrentService,
    dataset: DatasetQuery = DEFAULT_DATASET,
    cursor: Cursor = None,
    limit: PageSize = 100,
) -> Page[ImportInfo]:
    """The newest first."""
    return imports.page(service, dataset, cursor, limit)


@router.get("/{id}")
def get_import(service: CurrentService, id: ImportPath) -> ImportInfo:
    return imports.get(service, id)


@router.delete(
    "/{id}",
    status_code=204,
    responses={
        202: {"model": ImportInfo, "description": "It is being undone, and will then be 404"}
    },
)
def undo_import(service: CurrentService, id: ImportPath) -> Response:
    """Stop it; or take back what it stored, and bring back what it replaced."""
    if (info := imports.delete(service, id)) is None:
        return Response(status_code=204)
    return Response(info.model_dump_json(), 202, media_type="application/json")
