"""Journey: one journey's credit, attention and uncertainty, and what a change to it would do."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from swanpath.credit.attribution import Part
from swanpath.domain.errors import NotFound, SwanpathError
from swanpath.domain.journey import Journey
from swanpath.ingest.values import Text
from swanpath.services import attribution, browsing, journeys, profiles
from swanpath.services.models import ModelInfo
from swanpath.web.plots import journey as plots
from swanpath.web.visit import CurrentVisit, Visit
from swanpath.web.what_if import MOST_ADDED, Edits, Movement

router = APIRouter()

_EXAMPLES = 5
_PARTS: tuple[Part, ...] = ("incremental", "ensemble", "mc_dropout", "distributions", "neurons")


class Asked(Edits):
    id: Text | None = None
    model: Text | None = None


@router.get("/journey")
def journey_page(visit: CurrentVisit, asked: Annotated[Asked, Query()]) -> Response:
    if visit.dataset is None:
        return visit.render("no_data.html", page="journey")
    model = visit.model(asked.model)
    examples = browsing.example_journeys(visit.service, visit.dataset, _EXAMPLES)
    stored = next(iter(examples), None)
    context: dict[str, Any] = {"error": None, "result": None}
    try:
        if asked.id is not None:
            stored = journeys.get(visit.service, visit.dataset, asked.id)
    except NotFound as error:
        stored, context["error"] = None, str(error)
    try:
        if stored is not None and model is not None:
            context |= _answer(visit, model, stored, asked)
    except SwanpathError as error:
        context["error"] = str(error)
    return visit.render(
        "journey.html",
        asked=asked,
        examples=examples,
        journey=stored,
        steps=asked.steps(stored) if stored else [],
        zone=browsing.time_zone(visit.service, visit.dataset),
        model=model,
        versions=visit.versions(),
        **context,
    )


def _answer(visit: Visit, model: ModelInfo, stored: Journey, edits: Edits) -> dict[str, Any]:
    service, edited = visit.service, edits.applied_to(stored)
    both = [edited, stored] if edits.query() else [stored]
    answer = attribution.attribute(service, model.dataset, model.id, both, [], _PARTS)
    result = answer.results[0]
    return {
        "result": result,
        "threshold": answer.threshold,
        "movement": Movement.between(answer.results[1], result) if edits.query() else None,
        "scale": plots.Scale.of(result, with_intervals=model.config.members > 1),
        "heatmap": plots.heatmap(result),
        "histograms": plots.histograms(result, answer.threshold),
        "channels": profiles.known_labels(service, model.id, "channel"),
        "campaigns": profiles.known_labels(service, model.id, "campaign"),
        "can_add": len(edits.channel) < MOST_ADDED,
    }
