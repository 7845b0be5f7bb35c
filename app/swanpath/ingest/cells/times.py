"""Dates and times as people write them."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from swanpath.ingest.columns.mapping import DateOrder
from swanpath.ingest.values import known_time_zone

# As numbers these would be seconds in 1970, or milliseconds in 1976 or after the year 2600.
COMPACT = r"^20\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(([01]\d|2[0-3])[0-5]\d([0-5]\d)?)?$"
WITHOUT_CLOCK = r"^\d{8}$|^[^:]*[-/. ][^:]*$"

_MONTHS = (
    "january february march april may june july august september october november december"
).split()
_DATES = [
    re.compile(form, re.ASCII)
    for form in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<year>20\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<first>\d\d?)([-/.]) ?(?P<second>\d\d?)\2 ?(?P<year>\d{4}|\d\d)\b",
        r"(?P<day>\d\d?)(st|nd|rd|th|\.)?[- ]?(?P<name>[A-Za-z]{3,9})[.,]?[- ]?"
        r"(?P<year>\d{4}|\d\d)\b",
        r"(?P<name>[A-Za-z]{3,9})\.? (?P<day>\d\d?)(st|nd|rd|th)?,? (?P<year>\d{4})",
    )
]
_WEEKDAY = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?:(?:[Tt]|,? +(?:at )?)?(?P<hour>\d\d?(?=:)|\d\d):?(?P<minute>\d\d)"
    r"(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>[AaPp]\.?[Mm]\.?)?)? ?(?P<zone>.*)",
    re.ASCII | re.DOTALL,
)
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?)(?::?(\d\d))?(?: UTC)?", re.ASCII)
_UNREADABLE = "it is not a time; write it as 2025-03-01 09:30:00, or as epoch seconds"


def parse_moment(text: str, date_order: Callable[[], DateOrder], zone: tzinfo) -> datetime:
    """`date_order` is asked only about a date such as 02/03/2025."""
    text = text.replace("\u202f", " ")
    date = _date_in(text)
    clock = date and _CLOCK.fullmatch(date.string, date.end())
    if not date or not clock:
        raise ValueError(_UNREADABLE)
    day, hour, zone = _day(date, date_order), _hour(clock), _zone(clock["zone"]) or zone
    microsecond = int((clock["fraction"] or "").ljust(6, "0")[:6])
    minute, second = int(clock["minute"] or 0), int(clock["second"] or 0)
    try:
        moment = datetime(*day, hour, minute, second, microsecond, tzinfo=zone)
    except ValueError:
        raise ValueError("there is no such date or time") from None
    # In the hour that clocks skip, the later reading of a time is the earlier instant.
    if clock["hour"] and moment.replace(fold=1).timestamp() < moment.timestamp():
        raise ValueError(f"clocks in {zone} skipped this time; check `timezone`")
    return moment


def order_shown_by(text: str) -> DateOrder | None:
    date = _date_in(text)
    if date is None or "first" not in date.groupdict():
        return None
    first, second = int(date["first"]), int(date["second"])
    if second <= 12 < first <= 31:
        return "day-first"
    return "month-first" if first <= 12 < second <= 31 else None


def _date_in(text: str) -> re.Match[str] | None:
    if weekday := _WEEKDAY.match(text):
        text = text[weekday.end() :]
    for form in _DATES:
        if date := form.match(text):
            return date
    return None


def _day(date: re.Match[str], date_order: Callable[[], DateOrder]) -> tuple[int, int, int]:
    parts = date.groupdict()
    year = int(parts["year"]) + (2000 if len(parts["year"]) == 2 else 0)
    if "month" in parts:
        return year, int(parts["month"]), int(parts["day"])
    if "name" in parts:
        for month, name in enumerate(_MONTHS, 1):
            if name.startswith(parts["name"].lower()):
                return year, month, int(parts["day"])
        raise ValueError(_UNREADABLE)
    if re.fullmatch(r"\d\d-\d\d-\d\d", date[0]):
        raise ValueError("its year may come first or last; write it with four digits")
    first, second = int(parts["first"]), int(parts["second"])
    either_way = first == second or min(first, second) > 12
    if either_way or date_order() == "month-first":
        return year, first, second
    return year, second, first


def _hour(clock: re.Match[str]) -> int:
    hour = int(clock["hour"] or 0)
    if clock["half"] is None:
        return hour
    if not 1 <= hour <= 12:
        raise ValueError("there is no such date or time")
    return hour % 12 + (12 if clock["half"][0] in "Pp" else 0)


def _zone(text: str) -> tzinfo | None:
    if not text:
        return None
    if text.upper() in ("Z", "UTC", "GMT"):
        return UTC
    if (offset := _OFFSET.fullmatch(text)) and int(offset[2]) <= 14:
        shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-shift if offset[1] == "-" else shift)
    if text.isalpha():
        raise ValueError("the name of its zone can mean several; write an offset such as -05:00")
    try:
        return ZoneInfo(known_time_zone(text))
    except ValueError:
        raise ValueError(_UNREADABLE) from None
