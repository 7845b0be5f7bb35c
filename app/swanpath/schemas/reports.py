"""What a report or an export is asked for, and a finished report."""

from datetime import date
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from swanpath.domain.training import Controls
from swanpath.schemas.values import DatasetName, IsoDate, Text, TimeOut, TimeZone

LearnedMethod = Literal["incremental", "attention"]
Rule = Literal[
    "first-touch",
    "last-touch",
    "last-non-direct",
    "linear",
    "time-decay",
    "position",
    "markov",
    "shapley",
]
Method = Literal[LearnedMethod, Rule]
LEARNED: tuple[LearnedMethod, ...] = ("incremental", "attention")
PERIODS = ("day", "week")


METHOD_NAMES: dict[str, str] = {
    "incremental": "Incremental",
    "attention": "Attention",
    "last-touch": "Last touch",
    "last-non-direct": "Last non-direct",
    "first-touch": "First touch",
    "linear": "Linear",
    "time-decay": "Time decay",
    "position": "Position",
    "markov": "Markov",
    "shapley": "Shapley",
}

Format = Literal["csv", "jsonl", "parquet"]

Interval = tuple[float, float]
Evidence = Literal["observed", "doubtful", "unchecked", "experiment"]
Calibrated = Annotated[bool, Field(description="Whether experiments correct incremental credit.")]


def _comma_separated(given: object) -> object:
    parts = [given] if isinstance(given, str) else given
    if not isinstance(parts, list | tuple):
        return given
    return list(dict.fromkeys(name.strip() for part in parts for name in part.split(",")))


class RuleOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    half_life_days: float = Field(default=7, ge=0.001, description="For time-decay.")
    first_weight: float = Field(default=0.4, ge=0, le=1, description="For position.")
    last_weight: float = Field(default=0.4, ge=0, le=1, description="For position.")
    direct: list[Text] = Field(
        default=["direct", "(direct)", "(none)", "(direct) / (none)"],
        description="The channels that last-non-direct passes over, in any letter case.",
    )
    merge_repeats: bool = Field(
        default=False,
        description="For the rules: a channel's consecutive touches count as its last.",
    )

    @model_validator(mode="after")
    def _weights_fit(self) -> Self:
        if self.first_weight + self.last_weight > 1 + 1e-9:
            raise ValueError("first_weight and last_weight add up to more than 1")
        return self


class ReportQuery(RuleOptions):
    method: Annotated[list[Method], BeforeValidator(_comma_separated)] = Field(
        default=["incremental"], description="Several, repeated or with commas, come side by side."
    )
    by: Text = Field(default="channel", description="Or campaign, day, week or a touch feature.")
    start: IsoDate | None = Field(default=None, alias="from", description="The first day.")
    end: IsoDate | None = Field(default=None, alias="to", description="The last day.")
    timezone: TimeZone | None = Field(default=None, description="The dataset's by default.")
    top_paths: int = Field(default=10, ge=0, le=1000)
    order: int = Field(default=1, ge=1, le=3, description="For markov.")
    compare: Rule = Field(
        default="last-touch", description="The rule that the finding sets incremental beside."
    )
    calibrated: Calibrated = True
    customers: Literal["all", "new", "returning"] = Field(
        default="all", description="Only people's first conversions, or their later ones."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.start and self.end and self.start > self.end:
            raise PydanticCustomError("dates-reversed", "`from` is after `to`")
        if self.by in PERIODS and {"markov", "shapley"}.intersection([*self.method, self.compare]):
            raise ValueError(
                f"markov and shapley share credit among players, and a {self.by} is none; "
                "group by channel, and narrow the dates with `from` and `to`"
            )
        return self


Revision = Annotated[
    int | None,
    Field(ge=0, description="From an answer of 202. The report then need hold no later writes."),
]


class ReportRequest(ReportQuery):
    # Excluded from dumps, so that another spelling of one report finds the stored one.
    revision: Revision = Field(default=None, exclude=True)
    dataset: DatasetName | None = Field(default=None, exclude=True)
    model_id: Text | None = Field(
        default=None, exclude=True, description="The active one by default."
    )
    format: Literal["json", "csv", "html"] = Field(default="json", exclude=True)


class CreditRequest(RuleOptions):
    dataset: DatasetName | None = None
    model_id: Text | None = Field(default=None, description="The active one by default.")
    method: Method = "incremental"
    format: Format = "csv"
    calibrated: Calibrated = True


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
    evidence: Evidence | None = Field(default=None, description="For incremental credit.")
    evidence_note: str | None = Field(default=None, description="Why, and what would settle it.")
    uncalibrated_conversions: float | None = Field(
        default=None, description="The model's own figure, where experiments have corrected it."
    )


class Tested(BaseModel):
    """One comparison of an experiment, beside what the model claims for it."""

    id: str
    name: str
    channels: list[str]
    start: date
    end: date
    conversions: float
    conversions_interval: Interval
    model_conversions: float | None
    model_conversions_interval: Interval | None
    weight: float = Field(description="From 0 to 1: how far the credit in its dates follows it.")


class Path(Amounts):
    path: list[str]
    journeys: float
    conversion_rate: float


class MethodReport(BaseModel):
    """The rows, the baseline and the unattributed add up to the total."""

    method: str
    model_id: str | None
    controls: Controls | None = Field(default=None, description="For incremental credit.")
    warnings: list[str]
    rows: list[Row]
    baseline: Estimate = Field(description="What would have happened with no ad.")
    unattributed: Amounts = Field(description="Conversions with no touch.")
    total: Amounts
    still_expected: Amounts | None = Field(
        description="From open journeys, and no part of the total. It needs a model with delays."
    )
    experiments: list[Tested] = Field(default=[], description="For calibrated incremental credit.")


class Finding(BaseModel):
    """What the first method shows. It claims no more than the intervals support."""

    headline: str
    evidence: str
    key: str | None = Field(description="Of the row that it names, if it names one.")


class Running(BaseModel):
    """It is being computed: ask again."""

    status: Literal["running"] = "running"
    revision: int = Field(
        description="Send it along, so that later writes do not delay the answer."
    )


class Report(MethodReport):
    """The first method asked for, and then the others."""

    by: str
    timezone: str
    other_methods: list[MethodReport] = Field(description="Their rows are in the same order.")
    top_paths: list[Path]
    currency: str | None = Field(default=None, description="Of values and spend, if it is known.")
    matched_conversions: float | None = Field(
        default=None, description="Those whose person has a touch at any time."
    )
    finding: Finding
    complete_to: TimeOut = Field(description="It holds every write acknowledged by then.")
