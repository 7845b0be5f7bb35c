"""What a report says of the data itself, for the pages that put data in order."""

from dataclasses import dataclass

from swanpath.domain.errors import SwanpathError
from swanpath.schemas.reports import Report, ReportQuery, Running
from swanpath.services import reports
from swanpath.web.rendering import View


@dataclass(frozen=True)
class Overview:
    """One of the three is set."""

    report: Report | None = None
    running: Running | None = None
    error: str | None = None

    def warnings(self, of_spend: bool) -> list[str]:
        every = self.report.warnings if self.report else []
        return [text for text in every if text.startswith("The spend") == of_spend]


def overview(view: View, revision: int | None) -> Overview:
    """By a rule, which needs no model. A refusal must not hide the forms that could mend it."""
    query = ReportQuery(method=["last-touch"], top_paths=0)
    try:
        answer = reports.attribution_report(view.service, view.dataset, None, query, revision)
    except SwanpathError as error:
        return Overview(error=error.worded("pages"))
    return Overview(running=answer) if isinstance(answer, Running) else Overview(report=answer)
