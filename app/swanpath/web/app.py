"""Puts the pages together, as an application that the API mounts."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from pydantic import ValidationError
from sqlalchemy.exc import InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from swanpath.domain.errors import InvalidInput, NotFound, SwanpathError, TooBusy
from swanpath.services.service import Service
from swanpath.web import rendering
from swanpath.web.guard import Guard
from swanpath.web.pages import channels, journey, model, sign_in, start, upload
from swanpath.web.rendering import error_page, first_fault


def create_pages(service: Service) -> ASGIApp:
    app = FastAPI(openapi_url=None)
    app.state.service = service
    for page in (start, upload, channels, journey, model, sign_in):
        app.include_router(page.router)
    app.get("/static/plotly.js")(_plotly)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    expected = (SwanpathError, RequestValidationError, ValidationError, HTTPException)
    for error in (*expected, ClientDisconnect, Exception):
        app.exception_handler(error)(_on_error)
    return Guard(app, service.keyring)


def _plotly() -> FileResponse:
    # Pages ask for it by its version, so it can be kept.
    lasting = {"Cache-Control": "max-age=31536000, immutable"}
    return FileResponse(
        rendering.plotly_bundle().path, headers=lasting, media_type="text/javascript"
    )


def _on_error(request: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError() | ValidationError():
            status, message = 422, first_fault(error)
        case InvalidInput():
            status, message = 422, str(error)
        case TooBusy():
            status, message = 429, str(error)
        case SwanpathError():
            status, message = 404 if isinstance(error, NotFound) else 409, str(error)
        case HTTPException():
            status = error.status_code
            message = "There is no such page." if status in (404, 405) else error.detail
        case ClientDisconnect():
            status, message = 400, "The upload was cut short. Send the file again."
        case OperationalError() | InterfaceError() | PoolTimeout():
            status, message = 503, "The database did not answer. Reload the page shortly."
        case _:
            status = 500
            message = "Swanpath met an unexpected error. The server's log has the details."
    return error_page(request, status, message)
