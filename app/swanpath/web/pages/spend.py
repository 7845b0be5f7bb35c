"""Spend: what the table holds, and the files that fill it."""

import datetime
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel
from starlette.datastructures import FormData, UploadFile

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.domain.money import Exchange
from swanpath.http.requests import file_label
from swanpath.ingest.spend import SpendFile, read_spend
from swanpath.schemas.datasets import Spend, SpendMode
from swanpath.schemas.imports import Mapping
from swanpath.schemas.reports import Revision
from swanpath.services import datasets
from swanpath.web.forms import REFUSALS, filled, why_refused
from swanpath.web.overview import overview
from swanpath.web.rendering import CurrentView, View, redirect

# The first is the one that sending a file twice does not double.
MODES: dict[SpendMode, str] = {
    "correct": "Replace the same days",
    "add": "Add to it",
    "replace": "Replace all of it",
}

router = APIRouter()

_MOST_FILES = 50
_LISTED = 200


@dataclass(frozen=True)
class Line:
    name: str
    first: datetime.date
    last: datetime.date
    days: int
    cost: float


class _Chosen(BaseModel):
    mode: SpendMode = "correct"


@router.get("/spend")
def spend_page(view: CurrentView, revision: Annotated[Revision, Query()] = None) -> Response:
    return _page(view, FormData(), revision=revision)


async def _form(request: Request) -> AsyncIterator[FormData]:
    async with request.form(max_files=_MOST_FILES) as form:
        yield form


@router.post("/spend")
def store(view: CurrentView, form: Annotated[FormData, Depends(_form)]) -> Response:
    name = view.dataset or DEFAULT_DATASET
    try:
        mode = _Chosen.model_validate(filled(form, "mode")).mode
        sent = _added_up(form, datasets.exchange(view.service, name))
        stored = datasets.store_spend(view.service, name, sent, mode)
    except REFUSALS as error:
        return _page(view, form, refusal=why_refused(error))
    # A file's warnings are kept nowhere, so they cannot follow a redirect.
    if stored.warnings:
        return _page(view, FormData(), warnings=stored.warnings)
    return redirect(view.request, "spend", "#main", dataset=name)


@router.post("/spend/clear")
def clear(view: CurrentView) -> Response:
    datasets.store_spend(view.service, view.dataset or DEFAULT_DATASET, SpendFile([]), "replace")
    return redirect(view.request, "spend", dataset=view.dataset)


def _added_up(form: FormData, exchange: Exchange) -> SpendFile:
    """One bad file refuses them all."""
    files = [one for one in form.getlist("file") if isinstance(one, UploadFile) and one.filename]
    if not files:
        raise InvalidInput("Choose a file first.")
    if sum(file.size or 0 for file in files) > limits.BODY_BYTES:
        raise InvalidInput(f"Files of spend can have {limits.BODY_BYTES // 2**20} MiB in all.")
    mapping = Mapping.model_validate(filled(form, "date_order", "decimal"))
    rows, warnings = [], []
    for file in files:
        label = file_label(file.filename)
        try:
            one = read_spend(file.file.read(), mapping, exchange)
        except InvalidInput as error:
            raise InvalidInput(error.worded("pages"), label) from None
        exchange = replace(exchange, currency=one.currency)
        rows += one.rows
        warnings += [f"{label}: {text}" for text in one.warnings]
        if len(rows) > limits.SPEND_ROWS:
            raise InvalidInput(f"A spend table can have {limits.SPEND_ROWS:,} rows.")
    return SpendFile(rows, warnings, exchange.currency)


def _line(name: str, rows: Sequence[Spend]) -> Line:
    days = {row.date for row in rows}
    return Line(name, min(days), max(days), len(days), sum(row.cost for row in rows))


def _page(
    view: View,
    typed: FormData,
    refusal: str | None = None,
    warnings: Sequence[str] = (),
    revision: int | None = None,
) -> Response:
    if view.dataset is None:
        return view.render("no_data.html", page="spend")
    rows, by_name = datasets.get_spend(view.service, view.dataset), defaultdict(list)
    for row in rows:
        by_name[row.channel].append(row)
    lines = sorted((_line(name, own) for name, own in by_name.items()), key=lambda one: -one.cost)
    return view.render(
        "spend.html",
        about=datasets.get(view.service, view.dataset),
        overview=overview(view, revision),
        lines=lines[:_LISTED],
        unlisted=len(lines[_LISTED:]),
        total=_line("Total", rows) if rows else None,
        typed=typed,
        refusal=refusal,
        warnings=warnings,
        MODES=MODES,
    )
