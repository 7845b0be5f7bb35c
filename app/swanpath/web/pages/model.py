"""Model: whether to trust a version, and which version answers."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response

from swanpath.domain.errors import Conflict, UnreadableModel
from swanpath.http.requests import CurrentService
from swanpath.schemas.models import ChannelEffect, ModelInfo
from swanpath.schemas.values import Text
from swanpath.services import attribution, datasets, models, profiles
from swanpath.services.service import Service
from swanpath.web.plots import model as plots
from swanpath.web.rendering import CurrentView, redirect

router = APIRouter()


@router.get("/model")
def model_page(
    view: CurrentView, model: Text | None = None, channel: Text | None = None
) -> Response:
    if view.dataset is None:
        return view.render("no_data.html", page="model")
    versions = view.versions()
    shown = view.model(model) or next(iter(versions), None)
    return view.render(
        "model.html",
        model=shown,
        versions=versions,
        zone=datasets.time_zone(view.service, view.dataset),
        **_evidence(view.service, shown, channel) if shown and shown.status == "ready" else {},
    )


@router.post("/activate")
def activate(request: Request, service: CurrentService, id: Text) -> Response:
    return redirect(request, "model", dataset=models.activate(service, id).dataset)


@router.post("/cancel")
def cancel(request: Request, service: CurrentService, id: Text) -> Response:
    return redirect(request, "", "#train", dataset=models.cancel(service, id).dataset)


def _evidence(service: Service, model: ModelInfo, channel: str | None) -> dict[str, Any]:
    metrics, overview, delays, damage = model.metrics, None, None, None
    effects: list[ChannelEffect] = []
    # With no user held out, there is none.
    with suppress(Conflict):
        overview = attribution.uncertainty(service, model.id, None)
    try:
        delays = profiles.delays(service, model.id)
        if model.config.controls == "own-timeline":
            effects = profiles.effects(service, model.id).channels
    except UnreadableModel as error:
        damage = error.worded("pages")
    effect = next((one for one in effects if one.channel == channel), next(iter(effects), None))
    return {
        "effects": effects,
        "effect": effect,
        "overview": overview,
        "damage": damage,
        "delays": delays,
        "plots": {
            "learning": plots.learning(profiles.loss_curves(service, model.id)),
            "roc": metrics and metrics.roc_curve and plots.roc(metrics.roc_curve),
            "pr": metrics and metrics.pr_curve and plots.precision_recall(metrics.pr_curve),
            "calibration": metrics and plots.calibration(metrics.calibration),
            "delays": delays and plots.delays(delays),
            "fading": effect and plots.lift(effect.fading, "Days since the touch"),
            "saturation": effect and plots.lift(effect.saturation, "Touches at once"),
        },
    }
