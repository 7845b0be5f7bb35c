from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import Field, StrictBool

from swanpath.api import examples
from swanpath.api.parameters import CurrentService, Cursor, DatasetPath, PageSize
from swanpath.ingest.journeys import Strict
from swanpath.ingest.values import TimeZone
from swanpath.services import datasets
from swanpath.services.datasets import Dataset
from swanpath.services.service import Page

router = APIRouter(prefix="/datasets", tags=["datasets"])


class DatasetChanges(Strict):
    lookback_days: float | None = Field(
        default=None, gt=0, le=3650, strict=True, allow_inf_nan=False
    )
    timezone: TimeZone | None = None
    pinned: StrictBool | None = None


@router.get("")
def list_datasets(
    service: CurrentService, cursor: Cursor = None, limit: PageSize = 100
) -> Page[Dataset]:
    return datasets.page(service, cursor, limit)


@router.get("/{name}")
def get_dataset(service: CurrentService, name: DatasetPath) -> Dataset:
    return datasets.get(service, name)


@router.patch("/{name}")
def change_dataset(
    service: CurrentService,
    name: DatasetPath,
    changes: Annotated[DatasetChanges, Body(openapi_examples=examples.DATASET)],
) -> Dataset:
    """Change the fields that are given. Like any write, it creates the dataset."""
    return datasets.change(service, name, changes.model_dump(exclude_none=True))


@router.delete("/{name}", status_code=204)
def delete_dataset(service: CurrentService, name: DatasetPath) -> None:
    """Delete it with its journeys and models, and stop its training."""
    datasets.delete(service, name)
