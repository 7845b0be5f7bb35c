"""Keeps each feature of a dataset to one kind: a number or a category."""

from collections.abc import Container, Iterable, Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.domain import limits
from swanpath.ingest.batches import FeatureUse, clashes, kind_clash, too_many_features
from swanpath.storage import journeys
from swanpath.storage.tables import FeatureRow


def register(
    session: Session, dataset_pk: int, uses: Mapping[str, FeatureUse], replaced_ids: Container[str]
) -> None:
    """Record the kinds, or refuse them. A feature that no remaining journey has starts afresh."""
    query = select(FeatureRow).where(FeatureRow.dataset_pk == dataset_pk)
    known = {row.name: row for row in session.scalars(query)}

    clashing = clashes(uses, {name: row.kind for name, row in known.items()})
    for name, holder in _holders(session, dataset_pk, set(clashing), replaced_ids):
        raise kind_clash(uses[name], f"in the stored journey {holder!r}")

    new = [name for name in uses if name not in known]
    if len(known) + len(new) > limits.FEATURES_PER_DATASET:
        others = known.keys() - uses.keys()
        in_use = {name for name, _ in _holders(session, dataset_pk, others, replaced_ids)}
        if len(in_use) + len(uses) > limits.FEATURES_PER_DATASET:
            raise too_many_features(uses[new[-1]])
        for name in others - in_use:
            session.delete(known[name])

    for name in clashing:
        known[name].kind = uses[name].kind
    session.add_all(FeatureRow(dataset_pk=dataset_pk, name=n, kind=uses[n].kind) for n in new)


def _holders(
    session: Session, dataset_pk: int, names: set[str], ignored_ids: Container[str]
) -> Iterable[tuple[str, str]]:
    """Each of the names that is in use, with the id of a journey that has it."""
    wanted = set(names)
    stored = journeys.stream(session, dataset_pk)
    while wanted and (journey := next(stored, None)):
        if journey.id is not None and journey.id not in ignored_ids:
            for name in wanted.intersection(name for _, name, _ in journey.feature_values()):
                wanted.remove(name)
                yield name, journey.id
