"""Puts the pages together, as an application that the API mounts."""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from swanpath.domain.errors import SwanpathError
from swanpath.http import problems
from swanpath.services.service import Service
from swanpath.storage import disks
from swanpath.web import pages, rendering
from swanpath.web.guard import Guard
from swanpath.web.rendering import NoData, error_page, first_fault

PAGES = [import_module(f"{pages.__name__}.{one.name}") for one in iter_modules(pages.__path__)]


def create_pages(service: Service) -> ASGIApp:
    app = FastAPI(openapi_url=None)
    app.state.service = service
    for page in PAGES:
        app.include_router(page.router)
    app.get("/static/plotly.js")(_plotly)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    expected = (SwanpathError, RequestValidationError, ValidationError, HTTPException)
    for error in (*expected, NoData, ClientDisconnect, Exception):
        app.exception_handler(error)(_on_error)
    return Guard(app, service.keyring)


def _plotly() -> FileResponse:
    # Pages ask for it by its version, so it can be kept.
    lasting = {"Cache-Control": "max-age=31536000, immutable"}
    path = rendering.plotly_bundle().path
    return FileResponse(path, headers=lasting, media_type="text/javascript")


def _on_error(request: Request, error: Exception) -> Response:
    match error:
        case NoData():
            return error.page
        case RequestValidationError() | ValidationError():
            status, message = 422, first_fault(error)
        case SwanpathError():
            status, message = problems.status_of(error), error.worded("pages")
        case HTTPException():
            status = error.status_code
            message = "There is no such page." if status in (404, 405) else error.detail
        case ClientDisconnect():
            status, message = 400, "The upload was cut short. Send the file again."
        case _ if full := disks.cause_of(error):
            status, message = problems.status_of(full), str(full)
        case _ if isinstance(error, problems.OUTAGES):
            status, message = 503, "The database did not answer. Reload the page shortly."
        case _:
            status, message = 500, problems.BUG
    is_gone = isinstance(error, SwanpathError) and error.code == "no-dataset"
    return error_page(request, status, message, keeps_dataset=not is_gone)
