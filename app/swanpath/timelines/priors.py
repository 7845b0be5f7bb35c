"""All that the timelines estimator assumes before it sees the log. docs/timelines.md has more.

No published figures exist for these. They are judgements, tried on the simulated shops.
"""

from typing import NamedTuple


class Priors(NamedTuple):
    # Each of a channel's two parts has a spike-and-slab prior. The spike is the chance that it
    # does nothing: most channels work, and few need a second part.
    spike: tuple[float, float] = (0.1, 0.7)
    # Impressions are many, so a slow effect of theirs looks like a trait of the person, and the
    # data says little of it. Beside their channel's clicks they must show that they work.
    spike_of_views: tuple[float, float] = (0.9, 0.98)
    # The slab is of the mean lift over people's time, which is as likely slight as strong: Lomax
    # distributions with medians of 0.01 and 0.12. No ad does harm.
    lift_scales: tuple[float, float] = (0.025, 0.3)

    # The adstock's half-life is log-normal, and within 12 hours to 18 days in nine cases of ten.
    half_life_days: float = 3
    half_life_spread: float = 1.1
    # The share of effects that take days to peak.
    delayed_peaks: float = 0.1
    # The chance of each of HALF_SATURATIONS. The second touch seldom adds next to nothing.
    half_saturations: tuple[float, float, float] = (0.4, 0.4, 0.2)

    # The standard deviation of a campaign's effect, as a multiple of its channel's.
    campaign_spread: float = 0.6
    # Times the mean rate. A touch that seems to do more is far likelier a sign than a cause.
    most_lift: float = 10
    # No real effect has quite one of our shapes, and more data does not fix that.
    error_of_form: float = 0.08
    # Where a buyer orders only once, an ad may also just have brought the order forward.
    error_looking_back: float = 0.18


PRIORS = Priors()
