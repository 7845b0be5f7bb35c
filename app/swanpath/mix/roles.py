"""Whether a log holds visits or ad exposures, and which evidence can speak for each channel."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from swanpath.columnar.arrays import Floats
from swanpath.domain.journey import CLOSING_SECONDS, Journey
from swanpath.mix.priors import ClickKind
from swanpath.schemas.datasets import ChannelRole

EXPOSURES = ("impression", "open")


def _words(patterns: str) -> re.Pattern[str]:
    return re.compile(r"\b(" + "|".join(patterns.split()).replace("_", " ?") + r")\b")


_WAY_IN = re.compile(
    r"(direct|none|not set|unassigned|unknown|typed in|bookmarks?|seo|organic|natural)"
    r"( (none|search|traffic|visits?|entry|load|(non ?)?brand(ed)?))*"
    r"|(search|google|bing|yahoo|duckduckgo|ecosia|baidu|yandex) organic|(unpaid|free) search"
)
_RETARGETING = _words(r"re_targeting retarget\w* re_marketing rtg rmkt criteo adroll")
_UNPAID = _words(r"organic owned earned referrals?")
_MESSAGES = _words(r"e?_mails? newsletters? sms push crm klaviyo mailchimp")
_AFFILIATES = _words(r"affiliates? affiliation coupons? vouchers? cashback awin rakuten")
_SEARCH = _words(r"search sem sea ppc adwords shopping pmax performance_max cross_network")
_ENGINES = _words(r"google gads bing microsoft yahoo baidu yandex naver")
_GENERIC = _words(r"non_brand\w* unbranded generic")
_BRAND = _words(r"brand branded trademark")
_OFFLINE = _words(
    r"tv ctv television radio audio podcasts? print press ooh outdoor billboards? cinema "
    r"direct_mail catalog\w* sponsorships?"
)
_ONLINE = _words(
    r"social video display gdn dv_360 demand_gen native programmatic prospecting awareness "
    r"influencers? creators? meta facebook instagram tiktok youtube snapchat pinterest linkedin "
    r"reddit twitter"
)
_BUDGETED = re.compile(f"{_OFFLINE.pattern}|{_ONLINE.pattern}")


@dataclass(frozen=True)
class Facts:
    """What the log and the spend show of one channel."""

    touches: float = 0
    exposures: float = 0
    # Its touches of people who had been there before, and how many people it touched.
    returning: float = 0
    people: float = 0
    # Both are by day, over the same days.
    clicks: Floats = field(default_factory=lambda: np.zeros(0))
    spend: Floats = field(default_factory=lambda: np.zeros(0))


def is_visit_log(journeys: Sequence[Journey]) -> bool:
    """Returns whether a sample is from a log of visits. In a log of visits most people are seen
    once, many come directly or by an organic search, and an order is placed in a visit. An ad
    server's log has none of that."""
    stitched = [one for one in journeys if one.lookback is not None]
    visits = [[t for t in one.eligible_touches() if t.kind not in EXPOSURES] for one in stitched]
    every = [touch for own in visits for touch in own]
    if not every or 2 * len(stitched) < len(journeys):
        return False
    by_person, closed = Counter[str | None](), []
    for journey, own in zip(stitched, visits, strict=True):
        by_person[journey.user_id] += len(own)
        if own and journey.converted_at is not None:
            closed.append(journey.converted_at - (own[-1].time or 0) < CLOSING_SECONDS)
    counts = [count for count in by_person.values() if count]
    seen_once = counts.count(1) / len(counts)
    ways_in = sum(is_way_in(touch.channel) for touch in every) / len(every)
    is_closed = 2 * sum(closed) > len(closed)
    are_called_so = 2 * sum(touch.kind == "visit" for touch in every) > len(every)
    signs = [seen_once >= 0.4, ways_in >= 0.1, is_closed or are_called_so]
    # An ad server's log with the closing visit added has the last two signs, and few such visits.
    return sum(signs) >= 2 and (signs[0] or ways_in >= 0.2 or are_called_so)


def is_way_in(channel: str) -> bool:
    return _WAY_IN.fullmatch(_plain(channel)) is not None


def is_offline(channel: str) -> bool:
    """Returns whether its ads have no link to click."""
    return _OFFLINE.search(_plain(channel)) is not None


def role_of(channel: str, facts: Facts, in_visit_log: bool) -> ChannelRole:
    name, is_paid = _plain(channel), bool(facts.spend.any())
    if facts.touches and not in_visit_log:
        return "exposure"
    if not facts.touches and is_paid:
        return "demand" if _names_demand(name) and not _has_flights(facts.spend) else "budget"
    # Mail that reaches each person this often was logged as it was sent, not as it was clicked.
    is_sent = _MESSAGES.search(name) and facts.touches > 6 * facts.people
    if 2 * facts.exposures > facts.touches or is_sent:
        return "exposure"
    if is_way_in(channel) and not is_paid:
        return "way-in"
    if _names_demand(name) or _UNPAID.search(name) or 2 * facts.returning > facts.touches:
        return "demand"
    if _BUDGETED.search(name):
        return "budget"
    if not is_paid or _MESSAGES.search(name) or _BRAND.search(name):
        return "demand"
    return "budget" if _has_flights(facts.spend) or _leads_clicks(facts) else "demand"


def click_kind(channel: str, facts: Facts) -> ClickKind:
    """Returns which published tests speak for the clicks of a channel whose spend follows
    demand."""
    name = _plain(channel)
    if _RETARGETING.search(name):
        return "retargeting"
    if _BRAND.search(name) and not _GENERIC.search(name):
        return "brand"
    if _UNPAID.search(name) or _MESSAGES.search(name) or _AFFILIATES.search(name):
        return "other"
    if 2 * facts.returning > facts.touches:
        return "retargeting"
    return "search" if _is_search(name) or _GENERIC.search(name) else "other"


def is_prompted_by_ads(channel: str, role: ChannelRole, facts: Facts) -> bool:
    """Returns whether people who saw an ad elsewhere come this way: by the shop's name, or
    again."""
    is_reminder = role == "demand" and click_kind(channel, facts) in ("brand", "retargeting")
    return role == "way-in" or is_reminder or _AFFILIATES.search(_plain(channel)) is not None


def _plain(channel: str) -> str:
    """Returns a name's words in lower case: `PaidSearch` and `paid_search` are `paid search`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-zA-Z])(?=\d)", " ", channel)
    words = " ".join(re.findall(r"[^\W_]+", spaced.casefold()))
    return words.replace("you tube", "youtube").replace("tik tok", "tiktok")


def _names_demand(name: str) -> bool:
    return bool(_RETARGETING.search(name) or _AFFILIATES.search(name)) or _is_search(name)


def _is_search(name: str) -> bool:
    """Returns whether the name is of search ads. A search engine's display or video ads are not."""
    return bool(_SEARCH.search(name) or (_ENGINES.search(name) and not _BUDGETED.search(name)))


def _has_flights(spend: Floats) -> bool:
    """Returns whether spend often pauses, which demand never does."""
    running = np.trim_zeros(spend)
    return bool((running < running.mean() / 5).mean() > 0.08)


def _leads_clicks(facts: Facts) -> bool:
    """Returns whether spend sets the clicks, and does not follow them. Under a budget, the day's
    clicks scatter around its spend by chance. Where each click is billed and nothing caps them,
    spend takes up that chance, and they scatter less. Spend that is known only by the week shows
    neither."""
    days = (facts.clicks > 0) & (facts.spend > 0)
    if days.sum() < 28 or (np.diff(facts.spend[days]) == 0).mean() > 0.5:
        return False
    changes = np.diff(np.log(facts.clicks[days] / facts.spend[days]))
    return bool(np.mean(changes**2) / 2 > 0.5 * np.mean(1 / facts.clicks[days]))
