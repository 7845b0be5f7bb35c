"""The series: a table by date, and perhaps region, of the outcome, spend and controls."""

import datetime
from dataclasses import dataclass
from typing import Annotated, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, Field

from swanpath.domain import limits
from swanpath.schemas.imports import (
    DateOrder,
    DecimalMark,
    Encoding,
    Mapping,
    Separator,
    from_json_text,
)
from swanpath.schemas.values import Strict, Text

# Shaped [regions, periods], with one row if the table has no regions. It holds no NaN.
Grid = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Series:
    """A table by period and region, with no gaps. One of controls alone is 0 at other times."""

    first_day: datetime.date
    # The days in a period: 1 or 7.
    step: int
    regions: list[str]
    conversions: Grid | None
    revenue: Grid | None
    # By channel.
    spend: dict[str, Grid]
    controls: dict[str, Grid]

    @property
    def outcomes(self) -> dict[str, Grid]:
        both = {"conversions": self.conversions, "revenue": self.revenue}
        return {name: grid for name, grid in both.items() if grid is not None}

    @property
    def grids(self) -> list[Grid]:
        """The outcomes that it has, then the spend, then the controls."""
        return [*self.outcomes.values(), *self.spend.values(), *self.controls.values()]

    @property
    def periods(self) -> int:
        return int(self.grids[0].shape[1])

    @property
    def last_day(self) -> datetime.date:
        """The last day of its last period."""
        return self.first_day + datetime.timedelta(self.periods * self.step - 1)


Period = Literal["day", "week"]
SeriesRole = Literal[
    "date", "region", "conversions", "revenue", "revenue_per_conversion", "currency"
]
ColumnUse = Literal[SeriesRole, "spend", "control", "unused"]

_OF_THE_FORMAT = {"date_order", "decimal", "separator", "encoding", "sheet"}
_Columns = Annotated[list[Text], Field(max_length=limits.COLUMNS)]


def _by_own_names(given: object) -> object:
    if isinstance(given, list) and all(isinstance(name, str) for name in given):
        return {name: name for name in given}
    return given


class SeriesMapping(Strict):
    """The columns of a series' file. Those that it does not name are recognised as usual."""

    columns: dict[SeriesRole, Text | None] = Field(
        default={}, description="The column for each role. Null leaves the role unfilled."
    )
    spend: Annotated[
        dict[Text, Text], BeforeValidator(_by_own_names), Field(max_length=limits.COLUMNS)
    ] = Field(default={}, description="The column of each channel, or a list of columns.")
    controls: _Columns = Field(default=[], description="Controls, whatever they are called.")
    ignore: _Columns = Field(default=[], description="Columns to leave out.")
    period: Period | None = Field(default=None, description="What one row covers.")
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    separator: Separator | None = None
    encoding: Encoding | None = None
    sheet: Text | None = None

    @classmethod
    def like(cls, other: Mapping) -> Self:
        """Returns a mapping with an import mapping's file format, and the roles that they share."""
        roles = {r: name for r, name in other.columns.items() if r in get_args(SeriesRole)}
        return cls.model_validate(other.model_dump(include=_OF_THE_FORMAT) | {"columns": roles})

    @property
    def file_format(self) -> Mapping:
        return Mapping.model_validate(self.model_dump(include=_OF_THE_FORMAT))


def parse_series_mapping(
    text: str | None, date_order: str | None = None, decimal: str | None = None
) -> SeriesMapping:
    """Returns the mapping written as JSON, with the settings that were given beside it."""
    given = {"date_order": date_order, "decimal": decimal}
    mapping = from_json_text(SeriesMapping, text)
    return mapping.model_copy(update={name: one for name, one in given.items() if one})


class SeriesColumn(BaseModel):
    column: str = Field(description="As the file has it.")
    use: ColumnUse
    names: list[str] = Field(default=[], description="Its channel, or the controls made from it.")
    total: float | None = Field(default=None, description="Of an outcome, or of spend.")
    reason: str | None = Field(default=None, description="Why it was left out.")


class SeriesSummary(BaseModel):
    """A description of the series, which is empty or null if the dataset has none."""

    period: Period | None = None
    periods: int = 0
    first_day: datetime.date | None = None
    last_day: datetime.date | None = Field(default=None, description="Of the last period.")
    regions: list[str] = []
    outcomes: list[str] = Field(default=[], description="Conversions, revenue, both or neither.")
    channels: list[str] = []
    controls: list[str] = []
    columns: list[SeriesColumn] = Field(default=[], description="What each was taken for.")
    warnings: list[str] = []


class SeriesTable(SeriesSummary):
    rows: list[dict[str, str | float]] = Field(
        default=[], description="By date and region, in a form that PUT takes."
    )
