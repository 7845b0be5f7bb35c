"""A finished report."""

from pydantic import BaseModel, Field

Interval = tuple[float, float]


class Amounts(BaseModel):
    conversions: float
    value: float


class Estimate(Amounts):
    conversions_interval: Interval | None = Field(default=None, description="90%; learned only.")
    value_interval: Interval | None = None
    still_expected: float | None = Field(
        default=None, description="Conversions, beside those seen."
    )


class Row(Estimate):
    key: str | None = Field(description="Null for what lacks the field that rows go by.")
    spend: float | None
    cost_per_conversion: float | None
    roas: float | None = Field(description="Value for each unit of spend.")
    roas_interval: Interval | None
    too_little_data: bool


class Path(Amounts):
    path: list[str]
    journeys: float
    conversion_rate: float


class MethodReport(BaseModel):
    """The rows, the baseline and the unattributed add up to the total."""

    method: str
    model_id: str | None
    warnings: list[str]
    rows: list[Row]
    baseline: Estimate = Field(description="What would have happened with no ad.")
    unattributed: Amounts = Field(description="Conversions with no touch.")
    total: Amounts
    still_expected: Amounts | None = Field(
        description="From open journeys, and no part of the total. It needs a model with delays."
    )


class Report(MethodReport):
    """The first method asked for, and then the others."""

    by: str
    timezone: str
    other_methods: list[MethodReport] = Field(description="Their rows are in the same order.")
    top_paths: list[Path]
