"""The best spend for each row, within its bounds.

The curves are concave and add up, so a split is the best one exactly when every row that is not
at a bound has the same marginal return (Karush, Kuhn and Tucker). Each question is then one of
finding that return, and the answer depends on no order and no starting point.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from swanpath.columnar.arrays import Floats
from swanpath.planning.curves import share_at, slope_at

_PRECISION = 1e-12


@dataclass(frozen=True)
class Problem:
    """A budget to split among concave curves. Each array has an entry for each row."""

    today: Floats
    credit: Floats
    # What more spend than today's is judged by. It is no more than `credit`.
    sure_credit: Floats
    elasticity: Floats
    price: Floats
    lower: Floats
    upper: Floats
    # Today's true total less the sum of `credit`, which for a fitted curve sets only its slope.
    offset: float = 0

    def earned(self, spend: Floats) -> float:
        today, credit, sure, *shape = self._curves
        changes = share_at(spend / today, *shape) - 1
        return self.offset + float((credit + np.where(spend > today, sure, credit) * changes).sum())

    def at_marginal(self, wanted: float) -> Floats:
        """Returns each row's spend at which its marginal return is `wanted`, within its bounds."""

        def excess(
            spend: Floats, today: Floats, credit: Floats, sure: Floats, *shape: Floats
        ) -> Floats:
            slopes = np.where(spend > today, sure, credit) * slope_at(spend / today, *shape)
            return np.asarray(slopes / today - wanted)

        curves, lower, upper = self._curves, self.lower, self.upper
        spend = np.where(excess(upper, *curves) > 0, upper, lower)
        if (free := (excess(lower, *curves) > 0) & (spend < upper)).any():
            own = tuple(one[free] for one in curves)
            tolerances = {"xrtol": _PRECISION, "fatol": 0}
            from scipy.optimize import elementwise  # Slow to load.

            found = elementwise.find_root(
                excess, (lower[free], upper[free]), args=own, tolerances=tolerances
            )
            spend[free] = found.x
        return spend

    def for_budget(self, budget: float) -> Floats:
        """Returns the best split of a budget, which must lie between the sums of the bounds."""
        return self._largest(lambda spend: budget - spend.sum(), self.lower)

    def for_return(self, target: float, other_spend: float, other_credit: float) -> Floats | None:
        """Returns the largest split whose average return, with the fixed rows, is the target."""

        def surplus(spend: Floats) -> float:
            spent = float(spend.sum()) + other_spend
            return self.earned(spend) + other_credit - target * spent

        # The surplus is largest where the next unit earns just the target.
        best = self.at_marginal(target)
        return None if surplus(best) < 0 else self._largest(surplus, best, target)

    def best_return(self, other_spend: float, other_credit: float) -> float:
        """Returns the highest average return, by Dinkelbach's method."""
        best, spend = 0.0, self.upper
        for _ in range(20):
            spent = max(spend.sum() + other_spend, 1e-12)
            best = max(best, (self.earned(spend) + other_credit) / spent)
            spend = self.at_marginal(best)
        return best

    @property
    def _curves(self) -> tuple[Floats, ...]:
        """The curves' parameters. A harmful row's is a line, which keeps it concave."""
        harms = self.credit <= 0
        sure = np.where(harms, self.credit, self.sure_credit.clip(0, self.credit.clip(0)))
        elasticity = np.where(harms, 1, self.elasticity)
        return self.today, self.credit, sure, elasticity, self.price * ~harms

    def _largest(
        self, slack: Callable[[Floats], float], least: Floats, highest: float | None = None
    ) -> Floats:
        """Returns the best split at which `slack` reaches zero. It is not negative at `least`,
        whose marginal return is `highest`."""
        if slack(self.upper) >= 0:
            return self.upper.copy()
        if slack(least) <= 0:
            return least.copy()
        today, credit, _, *shape = self._curves
        scale = float(np.abs(credit).sum() / today.sum()) or 1
        steepest = credit * slope_at(self.lower / today, *shape) / today
        ends = (min(steepest.min(), 0) - scale, highest or max(steepest.max(), 0) + scale)
        found = scipy.optimize.brentq(
            lambda marginal: slack(self.at_marginal(marginal)),
            *ends,
            xtol=_PRECISION * scale,
            rtol=_PRECISION,
            maxiter=500,
        )
        # Rows whose curves are straight jump at one marginal return, and share what is left.
        step = 10 * _PRECISION * (scale + abs(found))
        less, more = self.at_marginal(min(found + step, ends[1])), self.at_marginal(found - step)
        if not slack(less) > 0 > slack(more):
            return less if abs(slack(less)) <= abs(slack(more)) else more
        share = scipy.optimize.brentq(
            lambda share: slack(less + share * (more - less)), 0, 1, xtol=1e-15
        )
        return np.asarray(less + share * (more - less))
