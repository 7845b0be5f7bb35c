"""A path as analytics tools write it: `A > B`, `A->B`, `["A", "B"]`, and `A × 3` for repeats."""

import re

from pydantic_core import from_json

from swanpath.domain import limits
from swanpath.ingest.values import storable

_ARROW = re.compile(r"[-=]?>+|[→»›]")  # noqa: RUF001
_REPEATED = re.compile(r"(.*?\S)(?: ?× ?| x ?| ?\([xX×] ?)(\d{1,9})\)?", re.DOTALL)
# A banner's size, such as 300 x 250, is no repeat.
_SIZE = re.compile(r"\b\d{2,4} ?[xX×] ?\d{2,4}$")
_AS_PYTHON_WRITES_IT = re.compile(r"\[\s*'[^'\\]*'(\s*,\s*'[^'\\]*')*\s*\]")
_TOO_MANY = f"it has more than {limits.TOUCHES_PER_JOURNEY:,} touches"


def parse_path(text: str, separator: str | None) -> list[str]:
    channels: list[str] = []
    for step in map(str.strip, _steps(text, separator)):
        if not 0 < len(step) <= limits.TEXT_LENGTH:
            raise ValueError(
                f"a channel in it is empty, or longer than {limits.TEXT_LENGTH} characters"
            )
        repeated = None if _SIZE.search(step) else _REPEATED.fullmatch(step)
        channel, times = (repeated[1], int(repeated[2])) if repeated else (step, 1)
        if times == 0:
            raise ValueError("a channel in it is repeated zero times")
        if len(channels) + times > limits.TOUCHES_PER_JOURNEY:
            raise ValueError(_TOO_MANY)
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
    return re.split(r" [-=]?>+ ", text) if _is_spaced(text) else _ARROW.split(text)


def _is_spaced(text: str) -> bool:
    return " > " in text and re.search(r"<|>[\d=]", text) is not None
