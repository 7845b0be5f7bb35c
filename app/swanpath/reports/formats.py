"""Numbers and times in forms that a reader can take in."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

from swanpath.domain.journey import DAY

UNKNOWN = "\N{EN DASH}"

_UNITS = (("day", DAY), ("hour", 3600), ("minute", 60), ("second", 1))


def amount(number: float | None) -> str:
    if number is None:
        return UNKNOWN
    is_whole = math.isclose(number, round(number), abs_tol=1e-9)
    return _fixed(number, 0 if is_whole or abs(number) >= 9.95 else 1)


def counted(number: float, one: str, many: str | None = None) -> str:
    shown = amount(number)
    return f"{shown} {one if shown == '1' else many or one + 's'}"


def ratio(number: float | None) -> str:
    if number is None:
        return UNKNOWN
    return _fixed(number, 0 if abs(number) >= 99.95 else 1 if abs(number) >= 9.995 else 2) + "×"


def percent(share: float, decimals: int | None = None) -> str:
    """Unless `decimals` is given, a small chance keeps its digits and is never shown as none."""
    if decimals is None:
        if 0 < share < 1e-5:
            return "<0.001%"
        if 0.9995 <= share < 1:
            return ">99.9%"
        decimals = 3 if 0 < share < 0.001 else 2 if 0 < share < 0.01 else 1
    return _fixed(100 * share, decimals) + "%"


def duration(seconds: float) -> str:
    unit, size = next((one for one in _UNITS if seconds >= one[1]), _UNITS[-1])
    return counted(round(seconds / size, 1), unit)


def moment(seconds: float, zone: str = "UTC") -> str:
    time = datetime.fromtimestamp(seconds, ZoneInfo(zone))
    return f"{time.day} {time:%b %Y, %H:%M %Z}"


def _fixed(number: float, decimals: int) -> str:
    return f"{number:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")
