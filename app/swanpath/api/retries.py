"""The Idempotency-Key header, and what makes two requests the same one."""

import hashlib
import hmac
import json
from dataclasses import asdict
from typing import Annotated

from fastapi import Depends, Header, Request

from swanpath.api.gate import bearer
from swanpath.api.parameters import CurrentService
from swanpath.api.uploads import CurrentUpload
from swanpath.domain import limits
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.domain.keys import digest
from swanpath.services import backlog
from swanpath.storage.receipts import Attempt

_Header = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=limits.IDEMPOTENCY_KEY_LENGTH,
        description="Makes a retry safe: the same request with it gets the first answer again.",
    ),
]


async def _key(request: Request, given: _Header = None) -> str | None:
    # Each caller has keys of its own.
    return None if given is None else digest(json.dumps([bearer(request.headers), given]))


_Key = Annotated[str | None, Depends(_key)]


async def _of_body(request: Request, key: _Key) -> Attempt | None:
    if key is None:
        return None
    query = {"dataset": DEFAULT_DATASET, **request.query_params}
    return _attempt(request, key, query, hashlib.sha256(await request.body()).hexdigest())


def _room(service: CurrentService, key: _Key) -> None:
    """Before gigabytes are received for nothing."""
    backlog.require_room_unless_repeated(service.database, key)


def _of_upload(
    request: Request, key: _Key, _: Annotated[None, Depends(_room)], upload: CurrentUpload
) -> Attempt | None:
    """By the file and not by the body, since a form's boundary differs each time it is sent."""
    if key is None:
        return None
    upload.file.seek(0)
    content = hashlib.sha256()
    while data := upload.file.read(2**20):
        content.update(data)
    options = asdict(upload.options) | {"mapping": upload.options.mapping.model_dump(mode="json")}
    return _attempt(request, key, upload.dataset, options, content.hexdigest())


def _attempt(request: Request, key: str, *asked: object) -> Attempt:
    described = json.dumps([request.scope["path"], *asked], sort_keys=True)
    # Keyed by what is not stored, so that no guess at a body can be tested against a receipt.
    secret = request.headers["idempotency-key"].encode()
    return Attempt(key, hmac.new(secret, described.encode(), "sha256").hexdigest())


BodyAttempt = Annotated[Attempt | None, Depends(_of_body)]
UploadAttempt = Annotated[Attempt | None, Depends(_of_upload)]
