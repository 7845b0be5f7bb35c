"""All that the mix model assumes before it sees the data. docs/mix-model.md has the sources."""

from typing import Literal, NamedTuple

# What a channel's clicks are, where only the log can bound its effect.
ClickKind = Literal["prospecting", "brand", "search", "retargeting", "other"]


class LogNormal(NamedTuple):
    median: float
    # The standard deviation of the logarithm.
    spread: float


class Beta(NamedTuple):
    a: float
    b: float


class Priors(NamedTuple):
    # All budgeted channels together cause this share of the outcome, or return this much value
    # for each unit of spend. The prior lies midway between the two. Meridian's defaults are a
    # share of 40% (standard deviation 20%) and a return with a median of 1.2 and a mean of 1.8.
    total_share: float = 0.3
    iroas: float = 1.5
    total_spread: float = 0.38
    # How far one channel's return may be from the others'. Meridian's spread is 0.9. Ours has
    # heavier tails, and is wider below than above, since more channels do nothing than wonders.
    channel_spread: float = 0.7
    channel_skew: float = 0.3
    degrees_of_freedom: float = 4
    # A channel whose clicks bring twice the orders for the money is expected to prompt 2 ** 0.6
    # times the visits too: returns vary somewhat more than the share of them that is clicked.
    click_weight: float = 0.6
    # The baseline cannot be negative, so a larger total share is penalised.
    largest_share: float = 0.9

    # Nine channels in ten have a mean lag of 2 to 35 days, and six in ten peak after the first day.
    mean_lag: LogNormal = LogNormal(8, 0.9)
    shape: LogNormal = LogNormal(1.15, 0.7)
    # A day's impressions rise with its spend to this power, since auction prices rise (rising CPM).
    delivery_elasticity: float = 0.85
    # 1% more spend then brings 0.5% to 1% more. A wider slope lets the timing of flights pass for
    # an S-shape, and plans then promise more than they earn.
    half_saturation: LogNormal = LogNormal(2.8, 0.6)
    slope: LogNormal = LogNormal(1.15, 0.15)

    # Generic search, mail and referrals have their own ups and downs, and are not fitted. Ads are
    # taken to prompt this share as much of them as of direct visits.
    other_ways: float = 0.15

    # How often prompted visitors buy, over how often others do: of all channels, and of each.
    quality_spread: float = 0.15
    channel_quality_spread: float = 0.2

    # The baseline's standard deviations, as shares of the mean outcome. Any may be next to none.
    noise: LogNormal = LogNormal(0.015, 2)
    yearly_wave: float = 0.15
    control: float = 0.5

    # No real channel has quite these curves, and more data does not fix that.
    error_of_form: float = 0.1
    # Regions' departures assume that a channel works alike in all of them, which none quite does.
    error_of_pooling: float = 0.17
    # The error of form in what a change of spend would do, on which a plan rests.
    error_of_slope: float = 0.15


PRIORS = Priors()

# The share that is incremental, of the orders that a channel's clicks began or touched.
INCREMENTALITY: dict[ClickKind, Beta] = {
    # The mix model sees the visitors who would have come anyway go missing from the other ways in.
    "prospecting": Beta(6, 1.5),
    # eBay found no effect (Blake, Nosko and Tadelis). On Bing it was 1 to 4% of a brand's clicks,
    # or 18 to 42% where rivals bid on its name (Simonov, Nosko and Rao).
    "brand": Beta(0.7, 5),
    # From nearly nothing at eBay, through 63% of customers (Golden and Horton), to 89% of clicks
    # (Chan, Yuan, Koehler and Kumar). It reaches 100%, since the log misses the orders that the
    # visitors whom it brought place under another cookie.
    "search": Beta(1.6, 0.9),
    # It raised the purchases of all who saw it by 10.5% (Johnson, Lewis and Nubbemeyer), and only
    # some of those click.
    "retargeting": Beta(1.1, 4),
    # Affiliates, mail and referrals. With no published test to go by, it spans the three above.
    "other": Beta(0.8, 2.4),
}
