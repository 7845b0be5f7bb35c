"""Start: from no data to a trained model."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from pydantic import ValidationError

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.domain.training import UNFINISHED
from swanpath.ingest.values import Text
from swanpath.services import datasets, demo, imports, models
from swanpath.web.rendering import redirect
from swanpath.web.training_form import CHOICES, TrainingForm
from swanpath.web.visit import CurrentService, CurrentVisit, Visit
from swanpath.web.wording import first_fault

router = APIRouter()

_IMPORTS = 10


@router.get("/")
def start_page(visit: CurrentVisit) -> Response:
    return _page(visit, chosen={}, refusal=None)


@router.post("/demo")
def load_demo(request: Request, service: CurrentService) -> Response:
    return redirect(request, "", "#progress", dataset=demo.load(service).dataset)


@router.post("/undo")
def undo_import(request: Request, service: CurrentService, id: Text) -> Response:
    dataset = imports.get(service, id).dataset
    imports.delete(service, id)
    return redirect(request, "", "#progress", dataset=dataset)


async def _filled_fields(request: Request) -> dict[str, str]:
    form = await request.form(max_files=0)
    return {name: str(value) for name, value in form.items() if value}


@router.post("/train")
def train(
    visit: CurrentVisit, chosen: Annotated[dict[str, str], Depends(_filled_fields)]
) -> Response:
    dataset = visit.dataset or DEFAULT_DATASET
    try:
        form = TrainingForm.model_validate(chosen)
        config = form.config()
        auto_loss = form.loss is None and not config.oversamples
        models.train(visit.service, dataset, config, auto_loss)
    except ValidationError as error:
        return _page(visit, chosen, first_fault(error))
    except InvalidInput as error:
        return _page(visit, chosen, str(error))
    return redirect(visit.request, "", "#train", dataset=visit.dataset)


def _page(visit: Visit, chosen: dict[str, str], refusal: str | None) -> Response:
    name, service = visit.dataset, visit.service
    recent = imports.page(service, name, None, _IMPORTS).items if name else []
    # Read after the imports, so that the totals hold every import that is shown as done.
    totals = datasets.get(service, name) if name else None
    importing = any(one.status in UNFINISHED or one.being_undone for one in recent)
    is_demo = any(one.filename == demo.FILENAME for one in recent)
    versions = visit.versions()
    return visit.render(
        "start.html",
        destination=name if name and not is_demo else demo.free_name(DEFAULT_DATASET, visit.names),
        is_demo=is_demo,
        imports=recent,
        totals=totals,
        changing=importing or (totals is not None and totals.changing),
        newest=versions[0] if versions else None,
        training=[model for model in versions if model.status in UNFINISHED],
        choices=CHOICES,
        chosen=chosen,
        refusal=refusal,
        limits=limits,
    )
