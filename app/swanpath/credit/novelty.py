"""Where a journey differs from everything that a model was trained on."""

from collections.abc import Iterator, Mapping

from swanpath.domain.journey import FeatureValue, Journey, Touch
from swanpath.learning.encoding import Encoder
from swanpath.learning.fields import CategoryField, NumberField

Field = CategoryField | NumberField

_MOST_WARNINGS = 20


def warnings_for(encoder: Encoder, journey: Journey) -> list[str]:
    """The journey's features must be of the kinds that `input_kinds` gives."""
    return list(dict.fromkeys(_warnings(encoder, journey)))[:_MOST_WARNINGS]


def _warnings(encoder: Encoder, journey: Journey) -> Iterator[str]:
    touches = journey.eligible_touches()
    if late := len(journey.touches) - len(touches):
        yield f"{late} of the touches came after the conversion, and so get no credit."
    if not encoder.shortest <= len(touches) <= encoder.longest:
        yield (
            f"The model was trained on journeys of {encoder.shortest} to {encoder.longest} "
            f"touches, and this one has {len(touches)}: the answer is an extrapolation."
        )
    touch_fields = {field.name: field for field in encoder.touch.all}
    for touch in touches:
        inputs = _inputs_of(touch)
        if "time" not in touch_fields:
            inputs.pop("time", None)
        yield from _compare(touch_fields, inputs)
    yield from _compare(
        {field.name: field for field in encoder.context.all},
        {f"context.{name}": value for name, value in journey.context.items()},
    )
    for age in encoder.age.numbers if touches and not encoder.ages_in_touches else ():
        first, last = touches[0].time, touches[-1].time
        if first is None or last is None:
            yield from _compare({"time": age}, {})
        elif last - first > age.knots[-1]:
            yield "The journey spans more time than any in training: its first touches are capped."


def _inputs_of(touch: Touch) -> dict[str, FeatureValue]:
    plain = {"channel": touch.channel, "campaign": touch.campaign, "time": touch.time}
    given = {name: value for name, value in plain.items() if value is not None}
    return given | {f"features.{name}": value for name, value in touch.features.items()}


def _compare(fields: Mapping[str, Field], inputs: Mapping[str, FeatureValue]) -> Iterator[str]:
    for name, field in fields.items():
        value = inputs.get(name)
        if value is None:
            if not field.often_missing:
                yield f"{name} is missing, unlike in training: a typical one is assumed."
        elif isinstance(field, CategoryField):
            if value not in field.token_of:
                yield (
                    f"{name} {value!r} was never seen in training, or too rarely to learn: "
                    "its effect is a guess from the others."
                )
        elif not field.knots[0] <= float(value) <= field.knots[-1]:
            yield f"{name} lies outside the range seen in training: the nearest end is used."
    for name in sorted(inputs.keys() - fields.keys()):
        yield f"{name} is not an input of this model, and is ignored."
