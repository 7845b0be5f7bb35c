"""Problem documents, the server's health, and its keys."""

from pydantic import BaseModel

from swanpath import __version__
from swanpath.domain.keys import Scope
from swanpath.schemas.values import TimeOut


class FieldError(BaseModel):
    field: str
    message: str


class Problem(BaseModel):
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
