"""Money spent, as an ad platform reports it."""

import datetime
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Spend:
    date: datetime.date
    channel: str
    campaign: str | None
    cost: float
