"""From a history to the series that the mix model observes, their regressors, and its prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from swanpath.columnar.arrays import Floats
from swanpath.mix.curves import lagged_spend, period_means
from swanpath.mix.history import History, Visits
from swanpath.mix.posterior import Observed, Posterior
from swanpath.mix.priors import INCREMENTALITY, PRIORS
from swanpath.mix.tracking import tracking_shifts

# With more channels times regions times days, the model works in weeks, to bound its time.
_MOST_DAILY_CELLS = 50_000
_YEAR, _YEARLY_WAVES = 365.25, 3
# A flag with no more runs than this, such as promotions, has an effect of its own in each.
_MOST_RUNS, _RUN_SPREAD = 24, 0.15
# At first, earlier spend is unknown and a log's people all look new, which fades in days or weeks.
_START_DAYS = (7, 40)
# A day so many robust standard deviations from its neighbours has a cause that nobody logged.
_SPIKE, _NEIGHBOURS, _MOST_SPIKES = 4, 21, 30
# A standard deviation that leaves a coefficient free, as a share of the mean outcome.
FREE = 3


@dataclass(frozen=True)
class Design:
    posterior: Posterior
    step: int  # the days of a period of the grid
    usual_spend: Floats  # [channels]: on a day on which it runs
    # The daily outcome that a channel's `prompted` share is a share of.
    prompted_of: float
    # [channels]: the daily orders that its clicks are expected to bring.
    clicked: Floats
    # The daily mean of the first observed series, in visitors or the outcome's unit.
    scale: float
    # The day of each change of tracking, and how many times the visits were after it.
    shifts: list[tuple[int, float]]


def design_of(history: History) -> Design:
    spend, visits, outcome, sizes = history.spend, history.visits, history.outcome, history.sizes
    is_weekly = outcome is not None and outcome.step > 1 and visits is None
    step = 7 if is_weekly or spend.size > _MOST_DAILY_CELLS else 1
    national = spend.sum(1)
    # Weighted by spend, so that the pauses between flights do not count.
    usual = (national**2).sum(1) / national.sum(1)
    lagged = lagged_spend(
        spend / usual[:, None, None] / sizes[:, None], step, PRIORS.delivery_elasticity
    )

    observed: list[Observed] = []
    shifts: list[tuple[int, float]] = []
    prompted_of = scale = history.daily_outcome
    clicked: Floats = np.zeros(len(spend))
    appeal: Floats = np.ones(len(spend))
    if visits is not None:
        logged = national[:, visits.start : visits.start + len(visits.orders)]
        shifts = tracking_shifts(visits, logged)
        others = PRIORS.other_ways * visits.other_orders / len(visits.orders)
        prompted_of = (float(visits.their_orders.mean()) + others) * (1 + visits.unseen)
        incremental = INCREMENTALITY["prospecting"].a / sum(INCREMENTALITY["prospecting"])
        yields = incremental * visits.clicked_orders / logged.sum(1).clip(1e-9)
        clicked = np.where(logged.any(1), yields, 0) * national.mean(1)
        # Those who click and would have come anyway are missing from the arrivals.
        displaced = clicked * (1 / incremental - 1) / max(visits.their_orders.mean(), 1e-9)
        scale, observed = _of_visits(history, visits, shifts, step, displaced)
        appeal = _appeal(visits, logged.sum(1))
    if outcome is not None:
        of_orders = prompted_of / history.daily_outcome
        known = clicked * (1 + (visits.unseen if visits else 0)) / history.daily_outcome
        values, every = outcome.amounts / history.daily_outcome, max(outcome.step, step)
        observed += _series(
            history, values, outcome.start, step, every, of_orders=of_orders, known=known
        )

    total = PRIORS.total_share
    if history.worth:
        returned = PRIORS.iroas * national.sum(0).mean() / history.worth / history.daily_outcome
        total = np.sqrt(total * min(returned, PRIORS.largest_share))
    weights = national.sum(1) * appeal
    # Returns are alike with the clicks' orders in them, or a channel with no clicks would lag.
    whole = (total + clicked.sum() / prompted_of) * weights / weights.sum()
    shares = np.maximum(whole - clicked / prompted_of, whole / 2)
    posterior = Posterior(lagged, sizes, observed, shares)
    shifts = [(day + (visits.start if visits else 0), times) for day, times in shifts]
    return Design(posterior, step, usual, prompted_of, clicked, scale, shifts)


def with_spikes_allowed(posterior: Posterior, point: Floats) -> Posterior:
    """Gives a regressor of its own to each period that is far off the fit at that point."""
    variances, observed = posterior.parameters(point[None]).variances[..., 0], []
    for one, media, own in zip(posterior.observed, posterior.media(point), variances, strict=True):
        if one.sizes is None:
            left = (one.values - media - one.regressors @ one.coefficients(media, own)[0])[0]
            gaps = np.abs(left - ndimage.median_filter(left, _NEIGHBOURS, mode="mirror"))
            worst = np.argsort(-gaps)[:_MOST_SPIKES]
            one = with_free_periods(one, worst[gaps[worst] > _SPIKE * 1.48 * np.median(gaps)])
        observed.append(one)
    return replace(posterior, observed=observed)


def with_free_periods(one: Observed, periods: np.ndarray) -> Observed:
    """Returns the nation's series with a free regressor for each of those periods."""
    marks = FREE * (np.arange(one.values.shape[1])[:, None] == periods)
    return replace(one, regressors=np.concatenate([one.regressors, marks[None]], -1))


def _of_visits(
    history: History, visits: Visits, shifts: list[tuple[int, float]], step: int, displaced: Floats
) -> tuple[float, list[Observed]]:
    """Returns the daily arrivals, and the series that visits give. Arrivals follow spend. Their
    orders, beyond what their number explains, then show whether the visitors whom a channel prompts
    buy as often as the others."""
    days = np.arange(len(visits.orders))
    tracked = np.prod([np.ones(len(days)), *(np.where(days < d, 1, by) for d, by in shifts)], 0)
    arrivals, orders = visits.arrivals / tracked, visits.their_orders / tracked
    scale = float(arrivals.sum(0).mean())
    own = [0.1 * (days >= day) for day, _ in shifts]
    observed = _series(
        history, arrivals / scale, visits.start, step, step, own, of_visits=1, known=-displaced
    )
    # The latest arrivals have had less time to order.
    matured = np.append(visits.delays.cumsum(), np.ones(len(days)))[days[::-1]].clip(0.05)
    excess = orders / (orders.sum() / (arrivals.sum(0) @ matured)) - arrivals.sum(0) * matured
    of_orders = _series(
        history, excess[None] / scale, visits.start, step, step, own, of_visits=-1, of_orders=1
    )
    return scale, [*observed, *of_orders]


def _appeal(visits: Visits, spend: Floats) -> Floats:
    """Returns each channel's prior return relative to the others', judged by its clicks' orders."""
    has_clicks = (visits.clicks.sum(1) > 0) & (spend > 0)
    if not has_clicks.any():
        return np.ones(len(spend))
    usual = (visits.clicked_orders[has_clicks].sum() + 1) / spend[has_clicks].sum()
    # So that a few orders more or less do not count for much.
    relative = (visits.clicked_orders + 5) / (usual * spend + 5)
    return np.where(has_clicks, relative**PRIORS.click_weight, 1)


def _series(
    history: History,
    daily: Floats,
    start: int,
    step: int,
    days: int,
    own_regressors: Sequence[Floats] = (),
    *,
    of_visits: float = 0,
    of_orders: float = 0,
    known: Floats | float = 0,
) -> list[Observed]:
    """Returns the nation's series in periods of `days`, and its regions' departures from that."""
    skipped = -start % step
    length = (daily.shape[1] - skipped) // days * days
    window, first = slice(start + skipped, start + skipped + length), (start + skipped) // step
    values, sizes = period_means(daily[:, skipped : skipped + length], days), history.sizes
    controls = [_scaled(one[:, window]) for one in history.controls.values()]
    national = [
        *_calendar(history.first_day + np.arange(window.start, window.stop), days),
        *(column for one in controls for column in _with_runs(sizes @ one)),
        *(0.2 * np.exp(-np.arange(length) / fading) for fading in _START_DAYS),
        *(one[skipped : skipped + length] for one in own_regressors),
    ]
    regressors = period_means(np.array(national), days).T[None]
    nation = Observed(
        values.sum(0)[None], first, days // step, days, regressors, of_visits, of_orders, known
    )
    outages = np.unique((np.array(history.outages, np.int64) - window.start) // days)
    nation = with_free_periods(nation, outages[(outages >= 0) & (outages < values.shape[1])])
    if len(daily) == 1:
        return [nation]
    local = [sizes[:, None] * (one - sizes @ one) for one in controls if np.ptp(one, 0).any()]
    regressors = period_means(np.reshape(local, (-1, len(sizes), length)), days).transpose(1, 2, 0)
    departures = values - sizes[:, None] * values.sum(0)
    return [nation, replace(nation, values=departures, regressors=regressors, sizes=sizes)]


def _calendar(ordinals: np.ndarray, days: int) -> list[Floats]:
    """Returns a trend, yearly waves, and weekdays if periods are days."""
    columns = [0.3 * (ordinals - ordinals.mean()) / _YEAR]
    for wave in range(1, _YEARLY_WAVES + 1):
        angles = 2 * np.pi * wave * ordinals / _YEAR
        columns += [PRIORS.yearly_wave / wave * form(angles) for form in (np.sin, np.cos)]
    return columns + [0.15 * (ordinals % 7 == weekday) for weekday in range(7) if days == 1]


def _scaled(control: Floats) -> Floats:
    return np.asarray(PRIORS.control * (control - control.min()) / (np.ptp(control) or 1))


def _with_runs(control: Floats) -> list[Floats]:
    """Returns a control's regressors. A flag also gets one for each run, and one for the week after
    the runs, in which people have already bought."""
    runs, count = ndimage.label(control > 0)
    if not count:
        return []
    if len(np.unique(control)) > 2 or count > _MOST_RUNS:
        return [control]
    after = (np.convolve(control, np.ones(8))[: len(control)] > 0) & (control == 0)
    each = [_RUN_SPREAD * (runs == number) for number in range(1, count + 1)]
    return [control, _RUN_SPREAD * after, *each]
