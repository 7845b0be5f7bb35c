"""Templates, and the addresses of pages."""

from functools import partial
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from swanpath.services.profiles import is_unsound
from swanpath.web import formats, plotly_bundle, wording

_templates = Environment(
    loader=PackageLoader("swanpath.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "amount": formats.amount,
    "breakable": formats.breakable,
    "counted": formats.counted,
    "duration": formats.duration,
    "moment": formats.moment,
    "percent": formats.percent,
    "ratio": formats.ratio,
    "for_pages": wording.for_pages,
}
_templates.tests |= {"unsound": is_unsound}
_templates.globals |= {"plotly": plotly_bundle.find, "METHODS": wording.METHODS}


def page_path(request: Request) -> str:
    """The part of the path that follows the one at which the pages are mounted."""
    path: str = request.scope["path"]
    return path.removeprefix(request.scope["root_path"]).removeprefix("/")


def address(request: Request, page: str, /, **query: object) -> str:
    """Relative, so that it holds behind a proxy that serves Swanpath under a path of its own."""
    root = "../" * page_path(request).count("/") or "./"
    given = urlencode({k: v for k, v in query.items() if v not in (None, "")}, doseq=True)
    return f"{root}{page}?{given}" if given else f"{root}{page}"


def redirect(request: Request, page: str, anchor: str = "", **query: object) -> Response:
    return RedirectResponse(address(request, page, **query) + anchor, 303)


def render(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    text = _templates.get_template(template).render(address=partial(address, request), **context)
    return HTMLResponse(text, status)


def error_page(request: Request, status: int, message: str) -> Response:
    dataset = None if status == 404 else request.query_params.get("dataset")
    return render(request, "error.html", status, message=message, dataset=dataset)
