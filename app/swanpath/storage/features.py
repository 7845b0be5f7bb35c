"""Keeps each feature of a dataset to one kind: a number or a category."""

from collections.abc import Collection, Iterator, Mapping

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from swanpath.domain import limits
from swanpath.domain.journey import FeatureKind
from swanpath.ingest.features import FeatureUse, clashes, kind_clash, too_many_features
from swanpath.ingest.frames import filled
from swanpath.storage.partitions import Store
from swanpath.storage.pieces import is_in
from swanpath.storage.placing import is_of_journeys
from swanpath.storage.tables import FeatureRow


def register(
    session: Session, dataset_pk: int, uses: Mapping[str, FeatureUse], replaced_ids: Collection[str]
) -> None:
    """Record the kinds, or refuse them. A feature that nothing stored has starts afresh."""
    if not uses:
        return
    query = select(FeatureRow).where(FeatureRow.dataset_pk == dataset_pk)
    known = {row.name: row for row in session.scalars(query)}

    clashing = changing_kinds(session, dataset_pk, uses, replaced_ids)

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


def changing_kinds(
    session: Session, dataset_pk: int, uses: Mapping[str, FeatureUse], replaced_ids: Collection[str]
) -> list[str]:
    """Returns the features that would change their kind. Refuses one that is still in use."""
    clashing = clashes(uses, kinds(session, dataset_pk))
    for name, holder in _holders(session, dataset_pk, set(clashing), replaced_ids):
        raise kind_clash(uses[name], f"in the stored {holder}")
    return clashing


def kinds(session: Session, dataset_pk: int) -> dict[str, FeatureKind]:
    query = select(FeatureRow.name, FeatureRow.kind).where(FeatureRow.dataset_pk == dataset_pk)
    return dict(session.execute(query).all())


def reset(session: Session, dataset_pk: int, to: Mapping[str, FeatureKind]) -> None:
    session.execute(delete(FeatureRow).where(FeatureRow.dataset_pk == dataset_pk))
    session.add_all(FeatureRow(dataset_pk=dataset_pk, name=n, kind=kind) for n, kind in to.items())


def _holders(
    session: Session, dataset_pk: int, names: set[str], ignored_ids: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yields each of the names that is in use, with a journey or an event that has it."""
    if not (wanted := set(names)):
        return
    store = Store(session, dataset_pk)
    for stored in store.partitions:
        rows = store.versions(stored).remove(is_in("id", ignored_ids))
        for name in sorted(wanted.intersection(filled(rows).columns)):
            wanted.remove(name)
            noun = "journey" if is_of_journeys(rows) else "event"
            yield name, f"{noun} {rows.drop_nulls(name)['id'][0]!r}"
        if not wanted:
            return
