"""Rules that hold across the journeys of one request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.domain.event import Event
from swanpath.domain.journey import FeatureKind, Journey, kind_of


@dataclass(frozen=True)
class FeatureUse:
    """The kind of a feature, and the field where the request first gives it."""

    kind: FeatureKind
    field: str


def require_distinct_ids(journeys: Sequence[Journey]) -> None:
    first_at: dict[str, int] = {}
    for index, journey in enumerate(journeys):
        if journey.id is not None and first_at.setdefault(journey.id, index) != index:
            raise InvalidInput(
                f"{journey.id!r} is also the id of journeys[{first_at[journey.id]}]; "
                "send each id once in a batch",
                field=f"journeys[{index}].id",
            )


def feature_uses(sent: Sequence[Journey | Event], path: str) -> dict[str, FeatureUse]:
    """Every feature that was sent. `path` formats an index into the prefix of a field."""
    uses: dict[str, FeatureUse] = {}
    for index, holder in enumerate(sent):
        for position, name, value in holder.feature_values():
            first = uses.get(name)
            if first is not None and first.kind == kind_of(value):
                continue
            touch = "" if position is None else f"touchpoints[{position}]."
            use = FeatureUse(kind_of(value), path.format(index) + touch + name)
            if first is not None:
                raise kind_clash(use, f"at {first.field}")
            uses[name] = use
            if len(uses) > limits.FEATURES_PER_DATASET:
                raise too_many_features(use)
    return uses


def clashes(uses: Mapping[str, FeatureUse], kinds: Mapping[str, FeatureKind]) -> list[str]:
    return [name for name, use in uses.items() if kinds.get(name, use.kind) != use.kind]


def kind_clash(use: FeatureUse, elsewhere: str) -> InvalidInput:
    other = "number" if use.kind == "category" else "category"
    return InvalidInput(
        f"it is a {use.kind} here and a {other} {elsewhere}; "
        "send it always as a string or always as a number",
        code="feature-kind-clash",
        field=use.field,
    )


def too_many_features(use: FeatureUse) -> InvalidInput:
    return InvalidInput(
        f"a dataset can have {limits.FEATURES_PER_DATASET} different feature and context names; "
        "put what varies into the value, not the name",
        field=use.field,
    )
