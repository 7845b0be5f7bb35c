"""Problem documents, the server's health, and its keys."""

from typing import Any

from pydantic import BaseModel, Field

from swanpath import __version__
from swanpath.domain.keys import Scope
from swanpath.schemas.values import TimeOut


class FieldError(BaseModel):
    field: str
    message: str


class Failure(BaseModel):
    code: str = Field(description="Names the kind of error, and stays the same in later releases.")
    cause: str = Field(description="Without any remedy that names a route.")
    parameters: dict[str, Any] = {}


class Problem(Failure):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []


class Health(BaseModel):
    status: str = "ok"
    version: str = __version__


class KeyInfo(BaseModel, from_attributes=True):
    id: str
    name: str
    scopes: list[Scope]
    created_at: TimeOut
    revoked_at: TimeOut | None
