"""From the source and medium of a visit to its channel."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from swanpath.domain import limits
from swanpath.schemas.datasets import ChannelRule

ChannelOf = Callable[[str | None, str | None], str]


def _sites(names: str) -> list[str]:
    return [form.format(name) for name in names.split() for form in ("{}", "{}.*", "*.{}.*")]


_NOTHING = ["", "(direct)", "direct", "(none)", "none", "(not set)", "null"]
_PAID = ["cpc", "ppc", "paid*", "sem"]
_SEARCH = _sites("google bing yahoo duckduckgo baidu yandex ecosia")
_SOCIAL = _sites("facebook instagram linkedin pinterest reddit snapchat tiktok twitter")
_SOCIAL += ["fb", "ig", "meta", "x", "x.com", "t.co"]
_VIDEO = _sites("youtube vimeo twitch")

# Stored events are cut by these unless their dataset has its own, so a change moves old numbers.
DEFAULT_RULES = [
    ChannelRule(channel="Direct", source=_NOTHING, medium=_NOTHING),
    ChannelRule(channel="Email", medium=["email", "e-mail", "e_mail", "newsletter"]),
    ChannelRule(channel="Email", source=["email", "newsletter", "mail.*"]),
    ChannelRule(channel="Paid Social", medium=["paid*social*", "social*paid"]),
    ChannelRule(channel="Paid Social", source=_SOCIAL, medium=[*_PAID, "cpm"]),
    ChannelRule(channel="Paid Video", medium=["cpv", "paid*video"]),
    ChannelRule(channel="Paid Video", source=_VIDEO, medium=[*_PAID, "cpm"]),
    ChannelRule(channel="Paid Search", medium=["sem", "paid*search"]),
    ChannelRule(channel="Paid Search", source=[*_SEARCH, "adwords", "google*ads"], medium=_PAID),
    ChannelRule(channel="Display", medium=["display", "banner", "cpm", "programmatic"]),
    ChannelRule(channel="Paid Other", medium=_PAID),
    ChannelRule(channel="Affiliates", medium=["affiliate", "affiliates"]),
    ChannelRule(channel="Organic Social", medium=["social*", "organic*social"]),
    ChannelRule(channel="Organic Social", source=_SOCIAL, medium=["", "organic", "referral"]),
    ChannelRule(channel="Organic Video", source=_VIDEO, medium=["", "organic", "referral"]),
    ChannelRule(channel="Organic Search", medium=["organic", "search"]),
    ChannelRule(channel="Referral", medium=["referral"]),
    ChannelRule(channel="SMS", medium=["sms"]),
    ChannelRule(channel="Push", medium=["push", "*notification"]),
]


def rules_from(stored: list[Any] | None) -> list[ChannelRule]:
    return DEFAULT_RULES if stored is None else [ChannelRule(**rule) for rule in stored]


def channel_finder(rules: Sequence[ChannelRule]) -> ChannelOf:
    """The first rule that fits decides. If none does, the pair is a channel of its own."""

    @lru_cache(50_000)
    def channel_of(source: str | None, medium: str | None) -> str:
        for rule in rules:
            if _fits(source, *rule.source) and _fits(medium, *rule.medium):
                return rule.channel
        return unmatched(source, medium)

    return channel_of


def unmatched(source: str | None, medium: str | None) -> str:
    return f"{source or '(none)'} / {medium or '(none)'}"[: limits.TEXT_LENGTH]


def _fits(text: str | None, *patterns: str) -> bool:
    return not patterns or _compiled(*patterns).match((text or "").strip().casefold()) is not None


@lru_cache(2 * limits.CHANNEL_RULES)
def _compiled(*patterns: str) -> re.Pattern[str]:
    # Brackets and question marks are text here. fnmatch's form of `*` cannot backtrack for long.
    escaped = (re.sub(r"[?[]", r"[\g<0>]", pattern.casefold()) for pattern in patterns)
    return re.compile("|".join(map(fnmatch.translate, escaped)))
