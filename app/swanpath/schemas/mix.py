"""What a model's media mix model found, and what it is made from."""

from datetime import date
from typing import Literal

from pydantic import BaseModel, Field

from swanpath.schemas.datasets import ChannelRole
from swanpath.schemas.reports import Evidence, Interval, Unit


class MixInfo(BaseModel):
    is_visit_log: bool = Field(description="Whether the log holds visits, and not ad exposures.")
    roles: dict[str, ChannelRole] = Field(description="Of each channel, when it was trained.")
    channels: list[str] = Field(default=[], description="Those with a fitted curve.")
    note: str | None = Field(default=None, description="Why none has one, and what would help.")
    seconds: float = Field(default=0, description="The processor time of the fit.")
    spend_revision: int = Field(description="How often spend or the series had been changed.")


class Banded(BaseModel):
    x: list[float]
    mean: list[float]
    low: list[float] = Field(description="With `high`, a 90% band.")
    high: list[float]


class Densities(BaseModel):
    """The densities of the logarithm of a channel's effect."""

    effect: list[float]
    prior: list[float]
    posterior: list[float]


class MixChannel(BaseModel):
    channel: str
    evidence: Evidence
    evidence_note: str
    spend: float
    effect: float = Field(description="What it caused in the model's days, before experiments.")
    effect_interval: Interval
    prior_interval: Interval
    rests_on_prior: bool
    mean_lag_days: float
    mean_lag_interval: Interval
    usual_spend: float = Field(description="On a day on which it runs.")
    by_week: list[float] = Field(description="Its effect in each of the `weeks`.")
    adstock: Banded = Field(description="The share of the effect, by the days since the spend.")
    response: Banded = Field(description="The daily effect of a steady daily spend.")
    densities: Densities


class Holdout(BaseModel):
    """The last weeks, as predicted by a fit that has not seen them."""

    of: Literal["arrivals", "conversions", "value"]
    weeks: list[date]
    actual: list[float]
    predicted: list[float]
    low: list[float] = Field(description="With `high`, a 90% band.")
    high: list[float]
    error: float = Field(description="The summed absolute error, as a share of the actual sum.")


class TrackingChange(BaseModel):
    day: date
    factor: float = Field(description="The logged visits from then on, over those before.")


class MixFit(BaseModel):
    unit: Unit = Field(description="Of the outcome and the effects.")
    first_day: date
    last_day: date
    regions: list[str] = Field(description="Empty if it was fitted to the nation alone.")
    controls: list[str]
    weeks: list[date] = Field(description="The first day of each whole week with an outcome.")
    outcome: list[float]
    baseline: list[float] = Field(description="The outcome, less the effects of these channels.")
    channels: list[MixChannel]
    holdout: Holdout
    tracking_changes: list[TrackingChange]
    r_hat: float = Field(description="The worst of the channels' effects. 1 is perfect.")
    effective_draws: float
