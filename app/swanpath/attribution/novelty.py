"""Warnings of what a journey has that the model's training did not."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from swanpath.columnar.arrays import Bools
from swanpath.columnar.table import MISSING, Column, JourneyTable
from swanpath.domain.journey import FeatureValue, Journey, Touch
from swanpath.model.encoder import FIRST_LABEL_TOKEN, CategoryField, Encoder, NumberField

_MOST_WARNINGS = 20
# From so many journeys on, it is quicker to screen them as columns first.
_SCREENED_FROM = 20

_Field = CategoryField | NumberField


class Novelty:
    """A finder of inputs that training did not have. Touches repeat, so it caches by kind."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._touch = {field.name: field for field in encoder.touch.all}
        self._context = {field.name: field for field in encoder.context.all}
        self._ages = [] if encoder.ages_in_touches else encoder.age.numbers
        self._reads_times = "time" in self._touch
        self._of_kind: dict[tuple[object, ...], list[str]] = {}

    def of_each(self, journeys: Sequence[Journey], table: JourneyTable) -> list[list[str]]:
        """Returns each journey's warnings. `table` holds the same journeys."""
        if len(journeys) < _SCREENED_FROM:
            return [self.warnings(one) for one in journeys]
        return [
            self.warnings(one) if is_odd or len(one.touches) > length else []
            for one, is_odd, length in zip(
                journeys, self._may_be_odd(table).tolist(), table.lengths.tolist(), strict=True
            )
        ]

    def _may_be_odd(self, table: JourneyTable) -> Bools:
        """Returns a mask that holds every journey whose inputs call for a warning."""
        encoder, columns = self._encoder, dict(table.touch_columns)
        for name in {"time", "kind"}.difference(self._touch):
            columns.pop(name, None)
        of_touches = _odd_cells(self._touch, columns, len(table.owners))
        for age in self._ages:
            of_touches |= ~(table.ages() <= age.knots[-1])
        is_odd = _odd_cells(self._context, table.context_columns, len(table))
        is_odd[table.owners[of_touches]] = True
        return is_odd | (table.lengths < encoder.shortest) | (table.lengths > encoder.longest)

    def warnings(self, journey: Journey) -> list[str]:
        """Returns the journey's warnings. Its features must be of the kinds of `input_kinds`."""
        encoder, touches, found = self._encoder, journey.eligible_touches(), []
        if late := len(journey.touches) - len(touches):
            found.append(f"{late} of the touches came after the conversion, and so get no credit.")
        if not encoder.shortest <= len(touches) <= encoder.longest:
            found.append(
                f"The model was trained on journeys of {encoder.shortest} to {encoder.longest} "
                f"touches, and this one has {len(touches)}: the answer is an extrapolation."
            )
        for touch in touches:
            time = touch.time if self._reads_times else None
            kind = (touch.channel, touch.campaign, touch.kind, time, *touch.features.items())
            if (own := self._of_kind.get(kind)) is None:
                inputs = _inputs_of(touch, time)
                inputs |= {"kind": touch.kind} if touch.kind and "kind" in self._touch else {}
                own = self._of_kind[kind] = list(_compare(self._touch, inputs))
            found += own
        if self._context or journey.context:
            context = {f"context.{name}": value for name, value in journey.context.items()}
            found += _compare(self._context, context)
        for age in self._ages if touches else ():
            first, last = touches[0].time, touches[-1].time
            if first is None or last is None:
                found += _compare({"time": age}, {})
            elif last - first > age.knots[-1]:
                found.append(
                    "The journey spans more time than any in training: its first touches are "
                    "capped."
                )
        return found and list(dict.fromkeys(found))[:_MOST_WARNINGS]


def _odd_cells(fields: Mapping[str, _Field], columns: Mapping[str, Column], size: int) -> Bools:
    """Returns a mask of the rows that `_compare` has something to say of."""
    lacking = (field for name, field in fields.items() if name not in columns)
    is_odd = np.full(size, not all(field.often_missing for field in lacking))
    for name, column in columns.items():
        field, values = fields.get(name), column.values
        is_missing = np.isnan(values) if column.labels is None else values == MISSING
        is_usual = is_missing & (field is None or field.often_missing)
        if isinstance(field, CategoryField):
            is_usual |= field.tokens(column, size) >= FIRST_LABEL_TOKEN
        elif field is not None:
            is_usual |= (field.knots[0] <= values) & (values <= field.knots[-1])
        is_odd |= ~is_usual
    return is_odd


def _inputs_of(touch: Touch, time: float | None) -> dict[str, FeatureValue]:
    plain = {"channel": touch.channel, "campaign": touch.campaign, "time": time}
    given = {name: value for name, value in plain.items() if value is not None}
    return given | {f"features.{name}": value for name, value in touch.features.items()}


def _compare(fields: Mapping[str, _Field], inputs: Mapping[str, FeatureValue]) -> Iterator[str]:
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
