from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from swanpath.api.parameters import CurrentService
from swanpath.credit.report.document import Report
from swanpath.credit.report.query import ReportQuery
from swanpath.credit.report.spreadsheet import to_csv
from swanpath.ingest.values import DatasetName, Text
from swanpath.services import reports

router = APIRouter(prefix="/reports", tags=["reports"])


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
    responses={
        200: {"content": {"text/csv": {}}},
        202: {"description": "It is being computed: ask again"},
    },
)
def attribution_report(
    service: CurrentService, request: Annotated[ReportRequest, Query()]
) -> Report | Response:
    """Conversions, value and spend by channel or anything else, under one method or several."""
    report = reports.attribution_report(service, request.dataset, request.model_id, request)
    if report is None:
        return JSONResponse({"status": "running"}, 202, headers={"Retry-After": "1"})
    if request.format == "csv":
        download = {"Content-Disposition": 'attachment; filename="attribution.csv"'}
        # The byte order mark tells Excel that the file is UTF-8.
        return Response(to_csv(report).encode("utf-8-sig"), headers=download, media_type="text/csv")
    return report
