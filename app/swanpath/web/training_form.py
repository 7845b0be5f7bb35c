"""The form that starts training. What a user leaves open takes the kind's default."""

from typing import get_args

from pydantic import BaseModel, Field

from swanpath.domain import limits
from swanpath.domain.training import Kind, Loss, Preset, TrainingConfig, config_for

CHOICES = {
    "kind": get_args(Kind),
    "preset": get_args(Preset),
    "loss": get_args(Loss),
    "interactions": ("yes", "no"),
}


class TrainingForm(BaseModel):
    kind: Kind = TrainingConfig.kind
    preset: Preset | None = None
    loss: Loss | None = None
    interactions: bool | None = None
    members: int | None = Field(default=None, ge=1, le=limits.MEMBERS)
    epochs: int | None = Field(default=None, ge=1, le=limits.EPOCHS)
    seed: int | None = Field(default=None, ge=0, lt=2**63)

    def config(self) -> TrainingConfig:
        return config_for(self.kind, **self.model_dump(exclude_none=True, exclude={"kind"}))
