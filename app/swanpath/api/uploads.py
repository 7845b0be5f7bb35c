"""A file sent as the body of a request, or as a part of a multipart form."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, BinaryIO

from fastapi import Depends, Query, Request
from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.ingest.columns.mapping import Habits, parse_mapping
from swanpath.ingest.options import ImportOptions, Mode, OnError
from swanpath.ingest.values import DatasetName, Text

_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BINARY, "mapping": {"type": "string"}}}
DESCRIPTION: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": _FORM | {"required": ["file"]}},
            "application/octet-stream": {"schema": _BINARY},
        },
    }
}


class ImportQuery(Habits):
    dataset: DatasetName = DEFAULT_DATASET
    filename: Text | None = Field(
        default=None, description="A label. The content tells the format."
    )
    mode: Mode = Field(default="append", description="`replace` swaps the whole dataset at once.")
    on_error: OnError = Field(default="fail", description="`skip` stores all but the bad rows.")
    mapping: str | None = Field(default=None, description="JSON that overrides what is recognised.")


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
        name = "".join(filter(str.isprintable, file.filename or ""))[:255] or None
        yield Upload(file.file, query, name, mapping)
    finally:
        await form.close()


CurrentUpload = Annotated[Upload, Depends(_upload)]
