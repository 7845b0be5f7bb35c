"""Finds the days from which a log holds more or fewer of the visits, as after a consent banner.

Demand and ads move arrivals too. But they leave alone the share of orders that have a visit, the
clicks that the money buys, and the orders for each arrival. So an abrupt change of arrivals is
one of tracking if one of those ratios changes with it, and stays so.
"""

import numpy as np
from scipy import ndimage

from swanpath.columnar.arrays import Floats
from swanpath.mix.history import Visits

# A log ratio, and a count: smaller or further shifts are left to the baseline.
_LEAST_SHIFT, _MOST_SHIFTS = 0.1, 4
# The windows on each side of a day, in whole weeks so that weekdays cancel.
_ABRUPT_DAYS, _CLICK_DAYS, _LASTING_DAYS = 7, 14, 56
# In a log's first days, journeys that began earlier look like arrivals that order at once.
_FIRST_DAYS = 28
_LEAST_CLICKS = 20  # A day. Fewer are too noisy to show a price.
# Standard errors. Every day of the log is tried, so a few would be passed by chance.
_CLEAR = 4.5


def tracking_shifts(visits: Visits, spend: Floats) -> list[tuple[int, float]]:
    """Returns each day on which tracking changed, with the factor on the logged visits. `spend` is
    by channel and day."""
    arrivals, orders = visits.arrivals.sum(0), visits.orders
    abrupt = _shifts(arrivals, np.ones(len(arrivals)), _ABRUPT_DAYS)
    chance = np.sqrt(2 / (orders.mean() * _LASTING_DAYS))
    later = arrivals[_FIRST_DAYS:], visits.their_orders[_FIRST_DAYS:]
    witnesses = [
        (_shifts(orders - visits.untracked_orders, orders, _LASTING_DAYS), chance / 2),
        # Seasons and promotions move this one a little as well.
        (np.append(np.zeros(_FIRST_DAYS), _shifts(*later, _LASTING_DAYS)), np.hypot(chance, 0.05)),
    ]
    witnesses.append((_of_all_prices(visits.clicks, spend, np.sign(abrupt)), 0.04))

    found: list[tuple[int, float]] = []
    days = np.arange(len(arrivals))
    for shifts, error in witnesses:
        least = max(_LEAST_SHIFT, _CLEAR * error)
        sizes = np.abs(shifts) * (abrupt * np.sign(shifts) > np.abs(shifts) / 2)
        while len(found) < _MOST_SHIFTS:
            for day, _ in found:
                sizes[np.abs(days - day) < _LASTING_DAYS] = 0
            if sizes[peak := int(sizes.argmax())] < least:
                break
            is_near = np.abs(days - peak) <= _ABRUPT_DAYS
            day = int(np.where(is_near, abrupt * np.sign(shifts[peak]), 0).argmax())
            found.append((day, float(np.exp(shifts[peak]))))
    return sorted(found)


def _of_all_prices(clicks: Floats, spend: Floats, signs: Floats) -> Floats:
    """Returns, for each day, how far every channel's clicks for the money moved in the direction of
    `signs`. One channel's price may change, but not that of all on one day."""
    each = np.array([_shifts(*pair, _CLICK_DAYS) for pair in zip(clicks, spend, strict=True)])
    # A channel counts where it runs on both sides of the day, with clicks enough to tell.
    runs = (spend > 0) & (ndimage.uniform_filter1d(clicks, _ABRUPT_DAYS) >= _LEAST_CLICKS)
    counts = ndimage.minimum_filter1d(runs, 2 * _CLICK_DAYS)
    least = np.where(counts, each * signs, np.inf).min(0).clip(0)
    return np.asarray(signs * np.where(counts.sum(0) > 1, least, 0))


def _shifts(counts: Floats, against: Floats, days: int) -> Floats:
    """Returns, for each day, the log ratio in the `days` from it, less that in the `days`
    before."""
    shifts, inner = np.zeros(len(counts)), np.arange(_CLICK_DAYS, len(counts) - _CLICK_DAYS)
    for sums, sign in ((np.append(0, counts.cumsum()), 1), (np.append(0, against.cumsum()), -1)):
        after = sums[(inner + days).clip(max=len(counts))] - sums[inner]
        before = sums[inner] - sums[(inner - days).clip(0)]
        shifts[inner] += sign * np.log((after + 1) / (before + 1))
    return shifts
