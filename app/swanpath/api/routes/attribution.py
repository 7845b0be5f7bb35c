from typing import Annotated, Self

from fastapi import APIRouter, Body
from pydantic import Field, model_validator

from swanpath.api import examples
from swanpath.api.parameters import CurrentService, ImpliedDataset
from swanpath.credit.attribution import DEFAULT_PARTS, Part
from swanpath.domain import limits
from swanpath.ingest.journeys import JourneyIn, Strict
from swanpath.ingest.values import Text, TimeIn
from swanpath.services import attribution

router = APIRouter(tags=["attribution"])


class AttributionRequest(Strict):
    model_id: Text | None = Field(default=None, description="By default, the active model.")
    journeys: list[JourneyIn] | None = Field(default=None, max_length=limits.JOURNEYS_PER_REQUEST)
    journey_ids: list[Text] | None = Field(
        default=None,
        max_length=limits.JOURNEYS_PER_REQUEST,
        description="Journeys stored in the model's dataset.",
    )
    include: list[Part] = Field(default=list(DEFAULT_PARTS))
    as_of: TimeIn | None = Field(
        default=None, description="For `pending_probability`. By default, the model's."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.journeys is None) == (self.journey_ids is None):
            raise ValueError("give either journeys or journey_ids, and not both")
        return self


@router.post("/attribute", response_model_exclude_unset=True)
def attribute(
    service: CurrentService,
    request: Annotated[AttributionRequest, Body(openapi_examples=examples.ATTRIBUTION)],
    dataset: ImpliedDataset = None,
) -> attribution.Attribution:
    """Each journey's chance of converting, its touches' credit, and how sure both are."""
    given = None if request.journeys is None else [j.to_journey() for j in request.journeys]
    return attribution.attribute(
        service,
        dataset,
        request.model_id,
        given,
        request.journey_ids or [],
        request.include,
        request.as_of,
    )
