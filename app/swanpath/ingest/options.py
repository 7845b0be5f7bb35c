"""What a user chooses about a dataset, and about one import into it."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, StrictBool

from swanpath.domain import limits
from swanpath.ingest.channels import ChannelRules
from swanpath.ingest.columns.mapping import Mapping
from swanpath.ingest.journeys import Strict
from swanpath.ingest.values import TimeZone

Mode = Literal["append", "replace"]
OnError = Literal["fail", "skip"]


@dataclass(frozen=True)
class ImportOptions:
    mapping: Mapping
    filename: str | None = None
    mode: Mode = "append"
    on_error: OnError = "fail"


class DatasetChanges(Strict):
    lookback_days: float | None = Field(
        default=None, gt=0, le=3650, strict=True, allow_inf_nan=False
    )
    timezone: TimeZone | None = None
    channel_rules: ChannelRules | None = Field(
        default=None, description="The whole list. Null brings back the default rules."
    )
    pinned: StrictBool | None = None
    update_every_hours: float | None = Field(
        default=None, ge=1e-4, le=24 * 366, strict=True, description="Null stops the schedule."
    )
    keep_models: int | None = Field(
        default=None,
        ge=1,
        le=limits.KEPT_MODELS,
        strict=True,
        description="Prune to so many whenever a model becomes ready. Null keeps them all.",
    )

    def given(self) -> dict[str, Any]:
        changes = self.model_dump(exclude_none=True)
        for name in self.model_fields_set & {"channel_rules", "update_every_hours", "keep_models"}:
            changes.setdefault(name, None)
        return changes
