"""What a report's passes depend on, besides one partition and the model."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import BaseModel

from swanpath.columnar.partition import Partition
from swanpath.columnar.scope import revalued
from swanpath.columnar.slicing import Slicer
from swanpath.credit.calibration import Calibration
from swanpath.mix.sharing import Sharing
from swanpath.schemas.datasets import OrderRule
from swanpath.schemas.reports import LEARNED, LearnedMethod, ReportQuery

if TYPE_CHECKING:
    from swanpath.attribution.scoring import Scorer


class Terms(BaseModel, ser_json_inf_nan="constants"):
    """Stored subtotals are kept by these, so none of them should change with every event."""

    # As `scoped` leaves it. The next two are what that takes out of it.
    query: ReportQuery
    amount: str
    repeat_days: float | None
    column: str
    left_out: list[tuple[int, int]]
    in_spend_table: list[str]
    order_rules: list[OrderRule]
    calibration: Calibration | None
    sharing: Sharing | None
    # The share of the users whose open journeys are judged. It is 0 if none are.
    judged: float

    @property
    def slicer(self) -> Slicer:
        return Slicer(self.query, self.column, left_out=[range(*days) for days in self.left_out])

    @property
    def learned(self) -> list[LearnedMethod]:
        return [method for method in LEARNED if method in self.query.method]

    def applied(
        self, partition: Partition, scorer: "Scorer | None"
    ) -> tuple[Partition, "Scorer | None"]:
        """Returns the partition as the report sees it, and the scorer with its corrections."""
        partition = revalued(partition, self.amount, self.repeat_days)
        if scorer is None:
            return partition, None
        scorer = scorer.with_sharing(self.sharing).with_calibration(self.calibration)
        return replace(partition, ads=scorer.ads), scorer
