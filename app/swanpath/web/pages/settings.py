"""Settings: how a dataset's journeys are cut, its currency, its goals, and deleting it."""

import json
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData

from swanpath.domain import limits
from swanpath.domain.errors import Conflict, InvalidInput
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.schemas.datasets import Dataset, DatasetChanges, Rate
from swanpath.schemas.values import DatasetName, Name, whole_if_so
from swanpath.services import datasets
from swanpath.web.forms import REFUSALS, Fields, filled, numbers, parsed_json, why_refused
from swanpath.web.rendering import CurrentView, View, first_fault, redirect

router = APIRouter()

_BOTS_SHOWN = 20


class _NewGoal(BaseModel):
    name: DatasetName
    goal: Name


@router.get("/settings")
def settings_page(view: CurrentView) -> Response:
    return _page(view, FormData(), refusals={})


@router.post("/settings/general")
def change_general(view: CurrentView, form: Fields) -> Response:
    return _change(view, form, "general", _general)


@router.post("/settings/money")
def change_money(view: CurrentView, form: Fields) -> Response:
    return _change(view, form, "money", _money)


@router.post("/settings/rules")
def change_rules(view: CurrentView, form: Fields) -> Response:
    return _change(view, form, "rules", _rules)


@router.post("/settings/bots")
def change_bots(view: CurrentView, form: Fields) -> Response:
    return _change(view, form, "bots", lambda sent: {"leave_out_bots": "leave_out_bots" in sent})


@router.post("/settings/keeping")
def change_keeping(view: CurrentView, form: Fields) -> Response:
    stored = datasets.get(view.service, view.dataset or DEFAULT_DATASET).keep_days
    return _change(view, form, "keeping", lambda sent: _keeping(sent, stored))


@router.post("/settings/goals")
def add_goal(view: CurrentView, form: Fields) -> Response:
    try:
        new = _NewGoal.model_validate(filled(form, "name", "goal"))
        if new.name in view.names:
            raise Conflict(f"There is a dataset {new.name!r} already. Give a new name.")
        about = datasets.get(view.service, view.dataset or DEFAULT_DATASET)
        changes = {"goal": new.goal, "events_of": about.events_of or about.name}
        datasets.change(view.service, new.name, changes)
    except REFUSALS as error:
        return _page(view, form, {"goals": why_refused(error)})
    return redirect(view.request, "settings", "#goals", dataset=view.dataset)


@router.post("/settings/delete")
def delete(view: CurrentView, form: Fields) -> Response:
    try:
        if view.dataset is None or filled(form, "name").get("name") != view.dataset:
            raise InvalidInput(f"Type the dataset's name, {view.dataset!r}, to delete it.")
        datasets.delete(view.service, view.dataset)
    except REFUSALS as error:
        return _page(view, form, {"delete": why_refused(error)})
    return redirect(view.request, "")


def _change(
    view: View, form: FormData, part: str, read: Callable[[FormData], dict[str, Any]]
) -> Response:
    """Only what differs is sent, or saving one field would restart the schedule of updates."""
    about = datasets.get(view.service, view.dataset or DEFAULT_DATASET)
    present = about.model_dump(mode="json")
    present["rates"] = [one.model_dump(mode="json", exclude_none=True) for one in about.rates]
    try:
        given = DatasetChanges.model_validate(read(form)).given()
        changes = {name: one for name, one in given.items() if one != present[name]}
        datasets.change(view.service, about.name, changes)
    except REFUSALS as error:
        return _page(view, form, {part: why_refused(error)})
    return redirect(view.request, "settings", f"#{part}", dataset=about.name, saved=part)


def _general(form: FormData) -> dict[str, Any]:
    given: dict[str, Any] = dict.fromkeys(("goal", "update_every_hours", "keep_models"))
    given |= filled(form, "timezone", "goal") | {"pinned": "pinned" in form}
    return given | numbers(form, "lookback_days", "update_every_hours", "keep_models")


def _keeping(form: FormData, keep_days: float | None) -> dict[str, Any]:
    given = {"keep_days": None, "undo_days": None} | numbers(form, "keep_days", "undo_days")
    if given["keep_days"] not in (None, keep_days) and "sure" not in form:
        raise InvalidInput("Tick the box to say that older journeys may be deleted for good.")
    return given


def _money(form: FormData) -> dict[str, Any]:
    lines = enumerate(str(form.get("rates", "")).splitlines(), 1)
    rates = [_rate(number, line) for number, line in lines if line.strip()]
    return {**filled(form, "currency"), "rates": rates}


def _rules(form: FormData) -> dict[str, Any]:
    return {"channel_rules": None} | parsed_json(form, "channel_rules")


def _rate(number: int, line: str) -> Rate:
    place = f"Line {number} of the rates, {line.strip()[:60]!r}"
    try:
        currency, rate, *rest = line.split()
        given = {"currency": currency, "rate": float(rate), "date": " ".join(rest) or None}
        return Rate.model_validate(given)
    except ValidationError as error:
        raise InvalidInput(first_fault(error), place) from None
    except ValueError:
        raise InvalidInput("write it like USD 0.93 2025-04-01, with a point", place) from None


def _as_typed(about: Dataset) -> dict[str, object]:
    rates = (f"{one.currency} {one.rate} {one.date or ''}".strip() for one in about.rates)
    rules = (
        json.dumps(one.model_dump(exclude_defaults=True), ensure_ascii=False)
        for one in about.channel_rules
    )
    return about.model_dump(exclude_none=True) | {
        "update_every_hours": whole_if_so(about.update_every_hours or 0) or "",
        "rates": "\n".join(rates),
        "channel_rules": "[" + ",\n ".join(rules) + "]",
    }


def _page(view: View, form: FormData, refusals: dict[str, str]) -> Response:
    if view.dataset is None:
        return view.render("no_data.html", page="settings")
    about = datasets.get(view.service, view.dataset)
    every = datasets.page(view.service, None, limits.PAGE_SIZE).items
    source = about.events_of or about.name
    return view.render(
        "settings.html",
        about=about,
        goals=[one for one in every if source in (one.name, one.events_of)],
        bots=datasets.bots(view.service, about.name, None, _BOTS_SHOWN).items,
        stored=_as_typed(about),
        form=form,
        refusals=refusals,
        saved=view.request.query_params.get("saved"),
    )
