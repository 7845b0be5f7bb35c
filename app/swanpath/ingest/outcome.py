"""What a user is told about a file."""

from pydantic import BaseModel, Field

from swanpath.domain.journey import FeatureKind
from swanpath.domain.training import Status
from swanpath.ingest.columns.layout import Layout
from swanpath.ingest.columns.mapping import Role, Shape
from swanpath.ingest.files.table import Rejection, Table
from swanpath.ingest.findings import MOST_LISTED, Findings
from swanpath.ingest.options import Mode, OnError
from swanpath.ingest.shown import JourneyOut
from swanpath.ingest.values import TimeOut


class Understanding(BaseModel):
    """How the file was read. What was not reached before an error is null or empty."""

    format: str
    encoding: str | None
    separator: str | None
    header: list[str]
    shape: Shape | None = None
    columns: dict[Role, str] = Field(default={}, description="The column that has each role.")
    features: dict[str, FeatureKind] = {}
    unused_columns: list[str] = []

    @classmethod
    def of(cls, table: Table) -> "Understanding":
        return cls(
            format=table.format,
            encoding=table.encoding,
            separator=table.separator,
            header=table.header,
        )

    def take(self, layout: Layout, kinds: dict[str, FeatureKind]) -> None:
        self.shape, self.features, self.unused_columns = layout.shape, kinds, layout.unused
        self.columns = {role: layout.header[place] for role, place in layout.columns.items()}


class Outcome(BaseModel):
    understood: Understanding | None = None
    rows: int = Field(default=0, description="In the file, without the header and empty rows.")
    events: int = 0
    journeys: int | float = Field(
        default=0, description="The sum of the counts. For events, all that their users now have."
    )
    conversions: int | float = 0
    rejected_rows: int = 0
    rejected: list[Rejection] = Field(default=[], description=f"The first {MOST_LISTED:,}.")
    warnings: list[str] = []

    def take(self, findings: Findings) -> None:
        self.rows, self.warnings = findings.rows, findings.warnings
        self.rejected_rows, self.rejected = findings.rejected_rows, findings.rejected


class Preview(Outcome):
    error: str | None = Field(default=None, description="Why it cannot be imported as it stands.")
    examples: list[JourneyOut] = Field(default=[], description="Some that converted, and some not.")


class ImportInfo(Outcome):
    id: str
    dataset: str
    filename: str | None
    mode: Mode
    on_error: OnError
    status: Status
    progress: float = Field(description="From 0 to 1.")
    error: str | None
    replaced: bool = Field(description="Whether a later import has replaced the dataset.")
    being_undone: bool
    created_at: TimeOut
    finished_at: TimeOut | None
