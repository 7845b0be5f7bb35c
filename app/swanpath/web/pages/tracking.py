"""Tracking: the daily series with their alarms, notes and outages, and the change log."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from starlette.datastructures import FormData

from swanpath.schemas.reports import Revision
from swanpath.schemas.tracking import Alarm, NoteRequest, Tracking
from swanpath.schemas.values import Text
from swanpath.services import notes, tracking
from swanpath.web.forms import REFUSALS, Cursor, Fields, attempted, filled, why_refused
from swanpath.web.plots import tracking as plots
from swanpath.web.plots.figure import Figure
from swanpath.web.rendering import CurrentView, View, redirect

router = APIRouter()

# Those with an alarm are drawn too.
_DRAWN_CHANNELS = 10
_LISTED_CHANGES = 30


@router.get("/tracking")
def tracking_page(view: CurrentView, revision: Revision = None, older: Cursor = None) -> Response:
    return _page(view, FormData(), revision=revision, older=older)


@router.post("/tracking/note")
def add_note(view: CurrentView, form: Fields) -> Response:
    given = filled(form, "text", "first_day", "last_day", "channel")
    try:
        asked = NoteRequest.model_validate(given | {"outage": "outage" in form})
        notes.add(view.service, view.destination, asked)
    except REFUSALS as error:
        return _page(view, form, refusal=why_refused(error))
    return redirect(view.request, "tracking", dataset=view.dataset)


@router.post("/tracking/delete")
def delete_note(view: CurrentView, note: Text) -> Response:
    notes.delete(view.service, note)
    return redirect(view.request, "tracking", "#notes", dataset=view.dataset)


def _page(
    view: View,
    typed: FormData,
    refusal: str | None = None,
    revision: int | None = None,
    older: int | None = None,
) -> Response:
    name, log = view.name, None
    health, running, error = attempted(lambda: tracking.get(view.service, name, revision))
    # It names the keys, and so is for those who may change things.
    if view.request.state.may("tracking/note"):
        log = notes.changes(view.service, name, older, _LISTED_CHANGES)
    return view.render(
        "tracking.html",
        health=health,
        running=running,
        error=error,
        charts=list(_charts(health, view.is_series)) if health and health.days else [],
        notes=notes.listed(view.service, name),
        log=log,
        typed=typed,
        refusal=refusal,
    )


def _charts(health: Tracking, is_series: bool) -> Iterator[tuple[str, Figure]]:
    days, general = health.days, [one for one in health.notes if one.channel is None]

    def alarms(channel: str | None, *series: str) -> list[Alarm]:
        return [a for a in health.alarms if a.channel in (channel, None) and a.series in series]

    title = "Outcome" if is_series else "Orders"
    yield title, plots.series(days, title, health.orders, alarms(None, "orders"), general)
    if is_series:
        return
    pairs = zip(health.matched, health.orders, strict=True)
    shares = [100 * matched / orders if orders else None for matched, orders in pairs]
    matched = plots.series(days, "Per cent", shares, alarms(None, "matched"), general)
    yield "Orders whose person has a touch", matched
    for place, one in enumerate(health.channels):
        own = alarms(one.channel, "touches", "spend")
        if place < _DRAWN_CHANNELS or any(alarm.channel for alarm in own):
            name = one.channel.casefold()
            marks = [note for note in health.notes if (note.channel or name).casefold() == name]
            yield one.channel, plots.series(days, "Touches", one.touches, own, marks, one.spend)
