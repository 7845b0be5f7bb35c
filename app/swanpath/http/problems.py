"""Every error leaves as an RFC 9457 problem document. None of them echoes a rejected value."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.exceptions import HTTPException

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput, NotFound, SwanpathError, TooBusy
from swanpath.http.requests import body_limit
from swanpath.schemas.operation import FieldError, Problem
from swanpath.schemas.values import FORM_TAG, explain

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"

_MOST_ERRORS = 20


def problem(
    status: int,
    detail: str,
    errors: Sequence[FieldError] = (),
    headers: Mapping[str, str] | None = None,
) -> Response:
    title = HTTPStatus(status).phrase
    document = Problem(title=title, status=status, detail=detail, errors=list(errors))
    return Response(document.model_dump_json(), status, headers, MEDIA_TYPE)


def install(app: FastAPI) -> None:
    app.exception_handler(SwanpathError)(_on_user_error)
    app.exception_handler(RequestValidationError)(_on_invalid_request)
    app.exception_handler(HTTPException)(_on_http_error)
    for outage in (OperationalError, InterfaceError, PoolTimeout):
        app.exception_handler(outage)(_on_database_outage)
    app.exception_handler(Exception)(_on_bug)


def _on_user_error(request: Request, error: SwanpathError) -> Response:
    if isinstance(error, InvalidInput):
        fields = [FieldError(field=error.field, message=error.message)] if error.field else []
        return problem(422, str(error), fields)
    if isinstance(error, TooBusy):
        return problem(429, str(error), headers={"Retry-After": "30"})
    return problem(404 if isinstance(error, NotFound) else 409, str(error))


def _on_invalid_request(request: Request, error: RequestValidationError) -> Response:
    if isinstance(error.body, bytes) and error.errors()[0]["loc"][0] == "body":
        return problem(415, "Send the body as JSON, with Content-Type: application/json.")
    faults = error.errors()
    fields = [_field_error(fault) for fault in faults[:_MOST_ERRORS]]
    more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
    return problem(422, f"{fields[0].field}: {fields[0].message}{more}", fields)


def _field_error(fault: Mapping[str, Any]) -> FieldError:
    source, *steps = fault["loc"]
    if fault["type"] == "json_invalid":
        message = f"not valid JSON at character {steps[0]}: {fault['ctx']['error']}"
        return FieldError(field="body", message=message)
    field, message = explain((s for s in steps if not str(s).startswith(FORM_TAG)), fault)
    return FieldError(field=field or source, message=message)


def _on_http_error(request: Request, error: HTTPException) -> Response:
    if isinstance(error.__cause__, RecursionError):
        return problem(422, f"body: its depth is over the limit of {limits.NESTING} levels")
    details = {
        400: "The body is not readable JSON: check its encoding (UTF-8).",
        413: body_limit(request.scope["path"])[1],
        404: "There is no such route. /docs lists them.",
    }
    detail = details.get(error.status_code, error.detail)
    return problem(error.status_code, detail, headers=error.headers)


def _on_database_outage(request: Request, error: Exception) -> Response:
    log.warning("The database did not answer: %s", error)
    detail = "The database did not answer. Try again shortly."
    return problem(503, detail, headers={"Retry-After": "2"})


def _on_bug(request: Request, error: Exception) -> Response:
    return problem(500, "Swanpath met an unexpected error. The server's log has the details.")
