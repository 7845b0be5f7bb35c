"""Which columns are inputs of a model."""

import re
from collections import Counter
from dataclasses import dataclass

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import FeatureKind
from swanpath.ingest.columns import names
from swanpath.ingest.columns.header import Header
from swanpath.ingest.columns.mapping import Mapping, Shape

_PREFIXED = re.compile(r"(features|context)\.(.+)", re.DOTALL)


@dataclass(frozen=True)
class Feature:
    column: int
    group: str  # `features` or `context`
    name: str
    kind: FeatureKind | None  # None leaves it to the values

    @property
    def qualified(self) -> str:
        return f"{self.group}.{self.name}"


def features_of(known: Header, mapping: Mapping, shape: Shape, taken: set[int]) -> list[Feature]:
    """`taken` are the columns that have a role."""

    def places(field: str) -> list[int]:
        return [known.place_of(name, f"mapping.{field}") for name in getattr(mapping, field) or []]

    categories, context = places("categories"), places("context")
    of_touch = [*places("features"), *categories]
    if shape in ("paths", "journeys") and set(of_touch) - set(context):
        raise InvalidInput(
            f"a row of {shape} holds many touches, so its other columns can only be `context`",
            field="mapping.features",
        )
    groups = _usual_groups(known, mapping, shape, taken)
    groups |= dict.fromkeys(of_touch, "features") | dict.fromkeys(context, "context")
    features = [_feature(known, at, groups[at], at in categories) for at in sorted(groups)]
    if len(features) > limits.FEATURES_PER_DATASET:
        raise InvalidInput(f"A dataset can have {limits.FEATURES_PER_DATASET} features.")
    for name, times in Counter(feature.qualified for feature in features).items():
        if times > 1:
            raise InvalidInput(f"Two columns would both be {name!r}. Rename or remove one.")
    return features


def _feature(known: Header, place: int, group: str, is_category: bool) -> Feature:
    name = known.names[place].removeprefix(f"{group}.")
    if len(name) > limits.NAME_LENGTH or "\0" in name:
        raise InvalidInput(
            f"The name of the feature {name[: limits.NAME_LENGTH]!r} holds a NUL, or is longer "
            f"than {limits.NAME_LENGTH} characters. Rename the column."
        )
    if names.USUAL_CATEGORIES.fullmatch(name.lower()):
        return Feature(place, group, name.lower(), "category")
    if is_category:
        return Feature(place, group, name, "category")
    is_quantity = known.plain[place] in names.USUAL_QUANTITIES
    return Feature(place, group, name, "number" if is_quantity else None)


def _usual_groups(known: Header, mapping: Mapping, shape: Shape, taken: set[int]) -> dict[int, str]:
    """Few columns are inputs unasked: an unknown one may well give the outcome away."""
    unsaid = {"context"} if mapping.context is None else set()
    if mapping.features is None and shape not in ("paths", "journeys"):
        unsaid.add("features")
    groups = {}
    for place, (name, plain) in enumerate(zip(known.names, known.plain, strict=True)):
        if (prefixed := _PREFIXED.fullmatch(name)) and not known.is_segment:
            groups[place] = prefixed[1]
        elif names.USUAL_CATEGORIES.fullmatch(plain) or plain in names.USUAL_QUANTITIES:
            groups[place] = "features"
    return {place: g for place, g in groups.items() if g in unsaid and place not in taken}
