from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from swanpath.api.parameters import CurrentService
from swanpath.credit.report.document import Report
from swanpath.credit.report.query import ReportQuery
from swanpath.credit.report.spreadsheet import to_csv
from swanpath.credit.standings import Comparison
from swanpath.ingest.values import DatasetName, Text
from swanpath.services import comparison, reports

router = APIRouter(prefix="/reports", tags=["reports"])

_BEING_COMPUTED: dict[int | str, dict[str, Any]] = {
    202: {"description": "It is being computed: ask again"}
}


class ReportRequest(ReportQuery):
    # Excluded from dumps, so that another spelling of one report finds it in the cache.
    dataset: DatasetName | None = Field(default=None, exclude=True)
    model_id: Text | None = Field(
        default=None, exclude=True, description="The active one by default."
    )
    format: Literal["json", "csv"] = Field(default="json", exclude=True)


@router.get(
    "/attribution",
    response_model=Report,
    responses={200: {"content": {"text/csv": {}}}, **_BEING_COMPUTED},
)
def attribution_report(
    service: CurrentService, request: Annotated[ReportRequest, Query()]
) -> Report | Response:
    """Conversions, value and spend by channel or anything else, under one method or several."""
    report = reports.attribution_report(service, request.dataset, request.model_id, request)
    if report is None:
        return _ask_again()
    if request.format == "csv":
        download = {"Content-Disposition": 'attachment; filename="attribution.csv"'}
        # The byte order mark tells Excel that the file is UTF-8.
        return Response(to_csv(report).encode("utf-8-sig"), headers=download, media_type="text/csv")
    return report


@router.get("/comparison", response_model=Comparison, responses=_BEING_COMPUTED)
def compare_models(
    service: CurrentService,
    models: Annotated[Text, Query(description="Ids of one dataset's models, with commas.")],
    days: Annotated[
        float | None, Query(gt=0, le=36_500, description="How recent. By default, the lookback.")
    ] = None,
) -> Comparison | Response:
    """How well each model predicts the same recent held-out journeys."""
    ids = list(dict.fromkeys(name.strip() for name in models.split(",")))
    return comparison.compare(service, ids, days) or _ask_again()


def _ask_again() -> Response:
    return JSONResponse({"status": "running"}, 202, headers={"Retry-After": "1"})
