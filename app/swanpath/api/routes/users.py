from typing import Annotated

from fastapi import APIRouter, Path

from swanpath.api.parameters import CurrentService, DatasetQuery
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.ingest.values import Text
from swanpath.services import erasure

router = APIRouter(prefix="/users", tags=["users"])


@router.delete("/{id:text}")
def erase_user(
    service: CurrentService,
    id: Annotated[Text, Path(description="A `user_id`.")],
    dataset: DatasetQuery = DEFAULT_DATASET,
) -> erasure.Erased:
    """Remove a user's events and journeys from the dataset for good. Running trainings restart."""
    return erasure.erase(service, dataset, id)
