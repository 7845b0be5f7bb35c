"""Numbers, times and paths as people and analytics tools write them."""

import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from iso4217 import Currency
from pydantic_core import from_json

from swanpath.domain import limits
from swanpath.schemas.imports import DateOrder, DecimalMark
from swanpath.schemas.values import known_time_zone, storable

# Could be a little over one, or over a thousand.
AMBIGUOUS_NUMBER = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"

# Older exports still hold the lev and the kuna, which have left ISO 4217's list.
CURRENCY_CODES = sorted({currency.code for currency in Currency} | {"BGN", "HRK"})

# Beside a feature's number, another code is as likely a label: `AMD 64`, `TOP 10`, `5 KGS`.
_MAJOR_CODES = "USD EUR GBP CHF CAD AUD NZD JPY CNY INR BRL MXN SEK NOK DKK PLN CZK HUF RON TRY"
_MAJOR_CODES += " ZAR SGD HKD KRW AED ILS"

_SIGN = r"(?:US|CA?|AU?|NZ|HK|MX|R|S)?\$|[€£¥₹₩₽₺₪฿₫₱₴]|kr\.?|zł|Kč|Ft|Fr\.|Rs\.?"
_CURRENCY = rf"{_SIGN}|(?=[A-Z]{{3}})(?:{'|'.join(CURRENCY_CODES)})"
_AMOUNT = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-])?\s*(?P<before>{_CURRENCY})?\s*(?P<inner_sign>-)?"
    r"(?P<digits>[\d.,](?:[\d.,'\s]{0,40}[\d.,])?)(?P<exponent>[eE][+-]?\d{1,3})?"
    # Ledgers write a negative as 12.25-, while 12.- is a price tag's whole 12.
    r"(?P<ledger_sign>(?<=[.,]\d\d)-)?"
    rf"\s*(?P<after>{_CURRENCY})?(?(open)\))",
    re.ASCII,
)
_WITH_POINT = re.compile(
    r"(\d+|[1-9]\d{0,2}([,' ])\d{3}(\2\d{3})*|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?|\.\d+"
)
_PLAIN_SIGNS = str.maketrans("\u2212\u2019\xa0\u202f\u2009", "-'   ")
_SWAP = str.maketrans(".,", ",.")

# As numbers these would be seconds in 1970, or milliseconds in 1976 or after the year 2600.
COMPACT_TIME = r"^20\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(([01]\d|2[0-3])[0-5]\d([0-5]\d)?)?$"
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

_ODD_SPACES = re.compile(r" ?[\xa0\u2000-\u200a\u202f\u205f\u3000]+ ?")
_INVISIBLE = re.compile(r"[\xad\u200b\u200e\u200f\u2060\ufeff]")

_ARROW = re.compile(r"[-=]?>+|[→»›]")  # noqa: RUF001
_REPEATED = re.compile(r"(.*?\S)(?: ?× ?| x ?| ?\([xX×] ?)(\d{1,9})\)?", re.DOTALL)
# A banner's size, such as 300 x 250, is no repeat.
_SIZE = re.compile(r"\b\d{2,4} ?[xX×] ?\d{2,4}$")
_AS_PYTHON_WRITES_IT = re.compile(r"\[\s*'[^'\\]*'(\s*,\s*'[^'\\]*')*\s*\]")
TOO_MANY_TOUCHES = f"it has more than {limits.TOUCHES_PER_JOURNEY:,} touches"


def parse_number(text: str, decimal_mark: Callable[[], DecimalMark]) -> float:
    """Returns the number. Calls `decimal_mark` only if it can be read in both ways."""
    possible = number_readings(text)
    if not possible:
        raise ValueError("it is not a number")
    distinct = set(possible.values())
    return distinct.pop() if len(distinct) == 1 else possible[decimal_mark()]


def is_quantity(text: str) -> bool:
    """Returns whether a feature's value is a number, and no label."""
    codes = re.findall("[A-Z]{3}", text)
    return bool(number_readings(text)) and set(codes).issubset(_MAJOR_CODES.split())


def number_readings(text: str) -> dict[DecimalMark, float]:
    """Returns the text's value under each decimal mark that makes sense of it."""
    parts = _amount_parts(text)
    if parts is None:
        return {}
    negative = parts["open"] or "-" in parts.group("sign", "inner_sign", "ledger_sign")
    sign = -1 if negative else 1
    spellings: dict[DecimalMark, str] = {
        "point": parts["digits"],
        "comma": parts["digits"].translate(_SWAP),
    }
    return {
        mark: sign * float(re.sub("[,' ]", "", digits) + (parts["exponent"] or ""))
        for mark, digits in spellings.items()
        if _WITH_POINT.fullmatch(digits)
    }


def currency_of(text: str) -> str | None:
    parts = _amount_parts(text)
    return (parts["before"] or parts["after"]) if parts else None


def _amount_parts(text: str) -> re.Match[str] | None:
    return _AMOUNT.fullmatch(text.translate(_PLAIN_SIGNS)) if len(text) < 64 else None


def parse_moment(text: str, date_order: Callable[[], DateOrder], zone: tzinfo) -> datetime:
    """Returns the time. Calls `date_order` only for a date such as 02/03/2025."""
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


def order_shown_by(first: int, second: int) -> DateOrder | None:
    """Returns the order that the first two numbers of a date prove, as in 13/03/2025."""
    if second <= 12 < first <= 31:
        return "day-first"
    return "month-first" if first <= 12 < second <= 31 else None


def _date_in(text: str) -> re.Match[str] | None:
    if weekday := _WEEKDAY.match(text):
        text = text[weekday.end() :]
    return next(filter(None, (form.match(text) for form in _DATES)), None)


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


def tidy_name(text: str) -> str:
    """Normalises spaces and accents, so that names which look the same are the same."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", _ODD_SPACES.sub(" ", _INVISIBLE.sub("", text))).strip()


def parse_path(text: str, separator: str | None) -> list[str]:
    channels: list[str] = []
    for step in map(tidy_name, _steps(_ODD_SPACES.sub(" ", text), separator)):
        if not 0 < len(step) <= limits.TEXT_LENGTH:
            raise ValueError(
                f"a channel in it is empty, or longer than {limits.TEXT_LENGTH} characters"
            )
        repeated = None if _SIZE.search(step) else _REPEATED.fullmatch(step)
        channel, times = (repeated[1], int(repeated[2])) if repeated else (step, 1)
        if times == 0:
            raise ValueError("a channel in it is repeated zero times")
        if len(channels) + times > limits.TOUCHES_PER_JOURNEY:
            raise ValueError(TOO_MANY_TOUCHES)
        channels += [storable(channel)] * times
    return channels


def _steps(text: str, separator: str | None) -> list[str]:
    if _AS_PYTHON_WRITES_IT.fullmatch(text):
        return re.findall(r"'([^']*)'", text)
    if re.match(r'\[\s*(["\[{]|\]$|\d+\s*(,|\]$))', text):
        try:
            steps = from_json(text)
        except ValueError:
            raise ValueError("it starts like a JSON array, but is none") from None
        if not all(type(step) in (str, int) for step in steps):
            raise ValueError("a JSON array must hold the names of channels")
        return list(map(str, steps))
    if separator is not None:
        return text.split(separator)
    # With spaced arrows, a bare one is part of a name, as in `Age>30 > Email`.
    is_spaced = " > " in text and re.search(r"<|>[\d=]", text)
    return re.split(r" [-=]?>+ ", text) if is_spaced else _ARROW.split(text)
