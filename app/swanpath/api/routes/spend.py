from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import Discriminator, Tag

from swanpath.api import examples
from swanpath.api.parameters import CurrentService, DatasetQuery
from swanpath.api.problems import FORM_TAG
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.domain.spend import Spend
from swanpath.ingest.columns.mapping import DateOrder, DecimalMark, Mapping
from swanpath.ingest.spend import SpendTable, read_spend
from swanpath.services import spend

router = APIRouter(prefix="/spend", tags=["reports"])

_JSON, _CSV = f"{FORM_TAG}json", f"{FORM_TAG}csv"

# A body that is not marked as JSON arrives as bytes.
JsonOrCsv = Annotated[
    Annotated[SpendTable, Tag(_JSON)] | Annotated[bytes, Tag(_CSV)],
    Discriminator(lambda body: _CSV if isinstance(body, bytes) else _JSON),
]


@dataclass(frozen=True)
class StoredSpend:
    rows: list[Spend]
    warnings: list[str]


@router.put("")
def replace_spend(
    service: CurrentService,
    body: Annotated[JsonOrCsv, Body(openapi_examples=examples.SPEND)],
    dataset: DatasetQuery = DEFAULT_DATASET,
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
) -> StoredSpend:
    """Replace the spend table with these rows, or with a file sent as the body."""
    if isinstance(body, bytes):
        rows, warnings = read_spend(body, Mapping(date_order=date_order, decimal=decimal))
    else:
        rows, warnings = [row.to_spend() for row in body.rows], []
    spend.replace(service, dataset, rows)
    return StoredSpend(rows, warnings)


@router.get("")
def get_spend(service: CurrentService, dataset: DatasetQuery = DEFAULT_DATASET) -> StoredSpend:
    return StoredSpend(spend.get(service, dataset), warnings=[])
