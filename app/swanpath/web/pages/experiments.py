"""Experiments: what each one found beside the model, and forms to record and to design one."""

from typing import Annotated, Any, get_args

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import FormData, UploadFile

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.http.downloads import Download
from swanpath.http.requests import CurrentService
from swanpath.schemas.experiments import Definition, DesignRequest, FileOptions
from swanpath.schemas.values import Text
from swanpath.services import experiments
from swanpath.services.experiments import FileKind
from swanpath.web.forms import FieldsAndFile, attempted, filled, numbers, why_refused
from swanpath.web.plots.experiments import against_the_model
from swanpath.web.rendering import CurrentView, View, redirect

FORMS = {
    "stated": "A result from a platform or an agency",
    "counts": "The counts of two groups",
    "assignments": "A file of who was in which group",
    "regions": "A file of conversions by region and day",
    "assign": "A new test, with groups that Swanpath assigns",
}

router = APIRouter()

_MOST_PLOTTED = 30
_FILES: dict[str, FileKind] = {kind: kind for kind in get_args(FileKind)}


class Asked(BaseModel):
    """The page's query. With `days`, the page designs a test."""

    channel: str = ""
    percent: float = Field(default=20, ge=0.1, le=99.9)
    days: int | None = Field(default=None, ge=1, le=730)


@router.get("/experiments")
def experiments_page(view: CurrentView, asked: Annotated[Asked, Query()]) -> Response:
    return _page(view, asked, FormData(), refusal=None)


@router.post("/experiments/record")
def record(view: CurrentView, form: FieldsAndFile) -> Response:
    try:
        definition, file = _definition(form), None
        if kind := _FILES.get(str(form.get("kind"))):
            if not isinstance(sent := form.get("file"), UploadFile) or not sent.size:
                raise InvalidInput("Choose a file that has rows.")
            options = FileOptions.model_validate(filled(form, *FileOptions.model_fields))
            file = (kind, sent.file, options)
        id = experiments.store(view.service, view.destination, definition, file=file)
    except (ValidationError, InvalidInput) as error:
        return _page(view, Asked(), form, why_refused(error))
    return redirect(view.request, "experiments", f"#{id}", dataset=view.dataset)


@router.post("/experiments/delete")
def delete(request: Request, service: CurrentService, id: Text) -> Response:
    return redirect(request, "experiments", dataset=experiments.delete(service, id))


@router.get("/experiments/groups")
def groups(service: CurrentService, id: Text) -> Response:
    return Download("groups", "csv", experiments.assignments_file(service, id, "csv"))


def _definition(form: FormData) -> Definition:
    given: dict[str, Any] = filled(form, "name", "start", "end", "conversions_until")
    given |= numbers(form, "spend") | {"channels": form.getlist("channel")}
    if campaigns := filled(form, "campaigns"):
        given["campaigns"] = [name.strip() for name in campaigns["campaigns"].split(",")]
    if percent := numbers(form, "percent"):
        given["holdout_share"] = percent["percent"] / 100
    if holdout := filled(form, "holdout"):
        given["arms"] = [{"name": holdout["holdout"], "role": "holdout"}]
    match form.get("kind"):
        case "stated":
            given["lift"] = numbers(form, "conversions", "standard_error", "confidence", "value")
            if ends := numbers(form, "low", "high"):
                given["lift"]["interval"] = list(ends.values())
        case "counts":
            given["arms"] = [
                {"role": role, **numbers(form, "users", "conversions", "value", prefix=f"{role}_")}
                for role in ("treated", "holdout")
            ]
        case "assign":
            given["assign"] = True
    return Definition.model_validate(given)


def _page(view: View, asked: Asked, chosen: FormData, refusal: str | None) -> Response:
    service, design, no_design = view.service, None, None
    tests = experiments.page(service, view.name, None, limits.EXPERIMENTS).items
    if asked.days is not None:
        channels = [asked.channel] if asked.channel.strip() else []
        share = asked.percent / 100
        request = DesignRequest(channels=channels, holdout_share=share, days=asked.days)
        design, _, no_design = attempted(lambda: experiments.design(service, view.name, request))
    arms = [
        (str(test.name) if len(test.result.arms) == 1 else f"{test.name}: {arm.name}", arm)
        for test in tests
        if test.result
        for arm in test.result.arms
    ]
    return view.render(
        "experiments.html",
        tests=tests,
        plot=against_the_model(arms[:_MOST_PLOTTED]) if arms else None,
        outline=experiments.outline_if_ready(service, view.name),
        asked=asked,
        design=design,
        no_design=no_design,
        chosen=chosen,
        refusal=refusal,
        FORMS=FORMS,
    )
