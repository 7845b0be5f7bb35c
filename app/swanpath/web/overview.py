"""What a report says of the data itself, for the pages that put data in order."""

from dataclasses import dataclass
from functools import partial

from swanpath.schemas.reports import Report, ReportQuery
from swanpath.services import reports
from swanpath.services.answers import StillRunning
from swanpath.web.forms import attempted
from swanpath.web.rendering import View


@dataclass(frozen=True)
class Overview:
    """A report, or that it is not ready, or why it was refused."""

    report: Report | None
    running: StillRunning | None
    error: str | None

    def warnings(self, of_spend: bool) -> list[str]:
        every = self.report.warnings if self.report else []
        return [text for text in every if text.startswith("The spend") == of_spend]


def overview(view: View, revision: int | None) -> Overview:
    """Asks for a last-touch report, which needs no model."""
    query = ReportQuery(method=["last-touch"], top_paths=0)
    ask = partial(reports.attribution_report, view.service, view.dataset, None, query, revision)
    return Overview(*attempted(ask))
