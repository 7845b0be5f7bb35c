"""Series: what each column of the stored table was taken for, and the file that replaces it."""

from collections.abc import Sequence
from typing import BinaryIO

from fastapi import APIRouter, Response
from starlette.datastructures import FormData, UploadFile

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.schemas.series import SeriesMapping, SeriesSummary
from swanpath.services import datasets, series
from swanpath.web.forms import REFUSALS, FieldsAndFile, filled, parsed_json, why_refused
from swanpath.web.rendering import CurrentView, View, redirect

router = APIRouter()


@router.get("/series")
def series_page(view: CurrentView) -> Response:
    return _page(view, FormData())


@router.post("/series")
def store(view: CurrentView, form: FieldsAndFile) -> Response:
    name, file = view.destination, form.get("file")
    try:
        if not (isinstance(file, UploadFile) and file.filename):
            raise InvalidInput("Choose a file first.")
        said = SeriesMapping.model_validate(parsed_json(form, "mapping").get("mapping", {}))
        chosen = filled(form, "period", "date_order", "decimal")
        mapping = SeriesMapping.model_validate(said.model_dump() | chosen)
        stored = series.store(view.service, name, content_of(file.file), mapping)
    except REFUSALS as error:
        return _page(view, form, refusal=why_refused(error))
    # What it replaced is kept nowhere, so that warning cannot follow a redirect.
    if view.dataset and stored.warnings != series.summary(view.service, name).warnings:
        return _page(view, FormData(), warnings=stored.warnings)
    return redirect(view.request, "series", "#main", dataset=name)


@router.post("/series/clear")
def clear(view: CurrentView) -> Response:
    series.clear(view.service, view.destination)
    return redirect(view.request, "series", dataset=view.dataset)


def content_of(file: BinaryIO, what: str = "a series") -> bytes:
    file.seek(0)
    if len(content := file.read(limits.BODY_BYTES + 1)) > limits.BODY_BYTES:
        raise InvalidInput(f"A file of {what} can have {limits.BODY_BYTES // 2**20} MiB.")
    return content


def _page(
    view: View, typed: FormData, refusal: str | None = None, warnings: Sequence[str] = ()
) -> Response:
    """Renders the page, even with no dataset, since a series can be the first data."""
    name = view.dataset
    stored = series.summary(view.service, name) if name else SeriesSummary()
    return view.render(
        "series.html",
        stored=stored,
        events_of=name and datasets.settings(view.service, name).events_of,
        typed=typed,
        refusal=refusal,
        warnings=warnings or stored.warnings,
        is_posted=bool(warnings),
    )
