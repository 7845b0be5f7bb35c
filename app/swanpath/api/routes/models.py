from typing import Annotated, Literal

from fastapi import APIRouter, Body, Query
from pydantic import Field

from swanpath.api import examples
from swanpath.api.parameters import CurrentService, Cursor, DatasetQuery, ModelPath, PageSize
from swanpath.api.retries import BodyAttempt
from swanpath.credit.overview import Overview
from swanpath.domain import limits
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.domain.training import Kind, Loss, Preset, TrainingConfig, config_for
from swanpath.ingest.journeys import Strict
from swanpath.ingest.values import Text, TimeIn
from swanpath.services import activation, attribution, models
from swanpath.services.models import ModelInfo
from swanpath.services.service import Page

router = APIRouter(prefix="/models", tags=["models"])

_DEFAULT = TrainingConfig()


class UpdateRequest(Strict, strict=True):
    as_of: TimeIn | None = Field(
        default=None,
        description="Learn what was known by then; by default, the latest time in the data.",
    )


class TrainingRequest(UpdateRequest):
    kind: Kind = Field(
        default=_DEFAULT.kind,
        description="`swan` and `arnn` are one network of the `paper` preset, for 7 epochs.",
    )
    preset: Preset = _DEFAULT.preset
    loss: Loss | Literal["auto"] = Field(
        default="auto", description="`auto` is delayed-mixture if conversions have times, else log."
    )
    members: int = Field(default=_DEFAULT.members, ge=1, le=limits.MEMBERS)
    seed: int = Field(default=_DEFAULT.seed, ge=0, lt=2**63)
    epochs: int = Field(
        default=_DEFAULT.epochs, ge=1, le=limits.EPOCHS, description="`tuned` may stop earlier."
    )
    dropout: float = Field(default=_DEFAULT.dropout, gt=0, le=0.9, allow_inf_nan=False)
    dropout_passes: int = Field(default=_DEFAULT.dropout_passes, ge=2, le=limits.DROPOUT_PASSES)
    interactions: bool | None = Field(
        default=None,
        description="Add a layer that learns how inputs combine. By default, a trial decides.",
    )


@router.post("", status_code=202)
def train_model(
    service: CurrentService,
    attempt: BodyAttempt,
    request: Annotated[TrainingRequest | None, Body(openapi_examples=examples.TRAINING)] = None,
    dataset: DatasetQuery = DEFAULT_DATASET,
) -> ModelInfo:
    """Start training. Ask `GET /models/{id}` until the status is `ready`."""
    asked = request or TrainingRequest()
    chosen = asked.model_dump(exclude_unset=True, exclude={"kind"})
    if asked.loss == "auto":
        chosen.pop("loss", None)
    config = config_for(asked.kind, **chosen)
    auto_loss = asked.loss == "auto" and not config.oversamples
    return models.train(service, dataset, config, auto_loss, attempt)


@router.get("")
def list_models(
    service: CurrentService,
    dataset: DatasetQuery = DEFAULT_DATASET,
    cursor: Cursor = None,
    limit: PageSize = 100,
) -> Page[ModelInfo]:
    """The newest first."""
    return models.page(service, dataset, cursor, limit)


@router.get("/{id}")
def get_model(service: CurrentService, id: ModelPath) -> ModelInfo:
    return models.get(service, id)


@router.delete("/{id}", status_code=204)
def delete_model(service: CurrentService, id: ModelPath) -> None:
    models.delete(service, id)


@router.post("/{id}/cancel")
def cancel_training(service: CurrentService, id: ModelPath) -> ModelInfo:
    return models.cancel(service, id)


@router.post("/{id}/activate")
def activate_model(
    service: CurrentService,
    id: ModelPath,
    pin: Annotated[
        bool | None, Query(description="Whether it stays when a new one is ready.")
    ] = None,
) -> ModelInfo:
    """Make it the model that answers when a request names none."""
    return activation.activate(service, id, pin)


@router.post("/{id}/update", status_code=202)
def update_model(
    service: CurrentService,
    id: ModelPath,
    attempt: BodyAttempt,
    request: Annotated[UpdateRequest | None, Body(openapi_examples=examples.UPDATE)] = None,
) -> ModelInfo:
    """Start a new version from this model's weights, which learns what has arrived since."""
    return models.update(service, id, request.as_of if request else None, attempt)


@router.get("/{id}/uncertainty")
def get_uncertainty(
    service: CurrentService,
    id: ModelPath,
    journey_id: Annotated[Text | None, Query(description="A stored journey.")] = None,
) -> Overview:
    """The spread of one journey's predictions, or else of the held-out journeys'."""
    return attribution.uncertainty(service, id, journey_id)
