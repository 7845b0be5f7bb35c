"""Numbers as people write them: with separators of thousands, a decimal comma, or a currency."""

import re
from collections.abc import Callable

from swanpath.ingest.columns.mapping import DecimalMark

# Could be a little over one, or over a thousand.
EITHER_WAY = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"

_CURRENCY = (
    r"(?:US|CA?|AU?|NZ|HK|MX|R|S)?\$|[€£¥₹₩₽₺₪฿₫₱₴]|kr\.?|zł|Kč|Ft|Fr\.|Rs\.?|USD|EUR|GBP|CHF|CAD"
    r"|AUD|NZD|JPY|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RON|TRY|ZAR|SGD|HKD|KRW|AED|ILS"
)
_AMOUNT = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-])?\s*(?P<before>{_CURRENCY})?\s*(?P<inner_sign>-)?"
    r"(?P<digits>[\d.,](?:[\d.,'\s]{0,40}[\d.,])?)(?P<exponent>[eE][+-]?\d{1,3})?"
    rf"\s*(?P<after>{_CURRENCY})?(?(open)\))",
    re.ASCII,
)
_WITH_POINT = re.compile(
    r"(\d+|[1-9]\d{0,2}([,' ])\d{3}(\2\d{3})*|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?|\.\d+"
)
_PLAIN_SIGNS = str.maketrans("\u2212\u2019\xa0\u202f\u2009", "-'   ")
_SWAP = str.maketrans(".,", ",.")


def parse_number(text: str, decimal_mark: Callable[[], DecimalMark]) -> float:
    """`decimal_mark` is asked only about a number that can be read in both ways."""
    possible = readings(text)
    if not possible:
        raise ValueError("it is not a number")
    distinct = set(possible.values())
    return distinct.pop() if len(distinct) == 1 else possible[decimal_mark()]


def readings(text: str) -> dict[DecimalMark, float]:
    """The value under each decimal mark that makes sense of it."""
    parts = _parts(text)
    if parts is None:
        return {}
    sign = -1 if parts["open"] or parts["inner_sign"] or parts["sign"] == "-" else 1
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
    parts = _parts(text)
    return (parts["before"] or parts["after"]) if parts else None


def _parts(text: str) -> re.Match[str] | None:
    return _AMOUNT.fullmatch(text.translate(_PLAIN_SIGNS)) if len(text) < 64 else None
