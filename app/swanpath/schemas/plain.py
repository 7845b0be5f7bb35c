"""A quick way through validation for plain journeys and touch events, which most batches are.

These functions never refuse anything. For what they are not sure of they raise `ValueError`, and
the full model then validates it and words any fault. A test holds the two ways equal.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, cast, get_args

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from swanpath.domain import limits
from swanpath.domain.journey import FeatureValue, Journey, Touch, TouchKind
from swanpath.schemas.values import parse_feature, parse_time

_KINDS = (None, *get_args(TouchKind))
_OF_A_TOUCH = frozenset("channel time campaign cost features kind".split())
_OF_A_JOURNEY = frozenset("id user_id touchpoints context converted converted_at value".split())
_TIME = attrgetter("time")


def first_as(plain: Callable[[Any], object]) -> WrapValidator:
    """Returns a validator that tries `plain` before the annotated type's own validation."""

    def validate(given: Any, fully: ValidatorFunctionWrapHandler) -> object:
        try:
            return plain(given)
        except ValueError:
            return fully(given)

    return WrapValidator(validate)


def plain_journey(given: Any) -> Journey:
    if type(given) is not dict or not _OF_A_JOURNEY.issuperset(given):
        raise ValueError
    get = given.get
    sent, converted, end = get("touchpoints"), get("converted"), get("converted_at")
    if type(sent) is not list or len(sent) > limits.TOUCHES_PER_JOURNEY:
        raise ValueError
    touches = [plain_touch(one, _OF_A_TOUCH) for one in sent]
    times = list(map(_TIME, touches))
    if not (untimed := times.count(None)):
        touches.sort(key=_TIME)
    elif untimed < len(times):
        raise ValueError
    if converted is not None and type(converted) is not bool:
        raise ValueError
    if end is not None:
        end = parse_time(end)
        if converted is False or (len(times) > untimed and end < min(times)):
            raise ValueError
    id, user_id, value = get("id"), get("user_id"), get("value")
    return Journey(
        touches,
        None if id is None else plain_text(id),
        None if user_id is None else plain_text(user_id),
        plain_features(get("context")),
        converted or end is not None,
        end,
        None if value is None else _amount(value),
        1,
    )


def plain_touch(given: Any, allowed: frozenset[str]) -> Touch:
    """Returns the touch. The caller sees to any `allowed` fields that are not a touch's."""
    if type(given) is not dict or not allowed.issuperset(given):
        raise ValueError
    get = given.get
    time, campaign, cost, kind = get("time"), get("campaign"), get("cost"), get("kind")
    if kind not in _KINDS:
        raise ValueError
    return Touch(
        plain_text(get("channel")),
        None if time is None else parse_time(time),
        None if campaign is None else plain_text(campaign),
        None if cost is None else _amount(cost),
        plain_features(given["features"]) if "features" in given else {},
        kind,
        {},
    )


def plain_text(given: Any, longest: int = limits.TEXT_LENGTH) -> str:
    if type(given) is str and len(given) <= longest and given.isprintable() and given.strip():
        return given
    raise ValueError


def plain_features(given: Any) -> dict[str, FeatureValue]:
    if given is None:
        return {}
    if type(given) is not dict or None in given.values():
        raise ValueError
    parsed = {plain_text(n, limits.NAME_LENGTH): parse_feature(one) for n, one in given.items()}
    return cast("dict[str, FeatureValue]", parsed)


def _amount(given: Any) -> float:
    if (type(given) is float or type(given) is int) and 0 <= given <= limits.MAGNITUDE:
        return float(given)
    raise ValueError
