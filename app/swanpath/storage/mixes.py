"""The queries that decide whether a dataset needs a mix model."""

from sqlalchemy.orm import Session

from swanpath.columnar.summary import Summary
from swanpath.ingest.frames import journeys_in
from swanpath.mix import roles
from swanpath.storage import datasets, journeys
from swanpath.storage.database import any_row
from swanpath.storage.partitions import Store
from swanpath.storage.tables import DatasetRow, SeriesRow, SpendRow

# A log is judged by so many.
_PEOPLE = 1_500


def is_series(session: Session, dataset_pk: int) -> bool:
    """Returns whether the outcome is the series', as it is when no journey has converted."""
    outcomes = datasets.series_summary(session, dataset_pk).outcomes
    return bool(outcomes) and not has_conversions(session, dataset_pk)


def has_conversions(session: Session, dataset_pk: int) -> bool:
    summary = journeys.summary(session, dataset_pk, exact=False)
    if summary.is_stale and not summary.totals().conversions:
        summary = journeys.summary(session, dataset_pk)
    return summary.totals().conversions > 0


def is_visit_log(store: Store, summary: Summary | None = None) -> bool:
    """Returns whether the dataset's touches are visits, judging by a sample of its people."""
    summary = summary or store.summary(exact=False)
    if 2 * summary.totals(only_stitched=True).rows < summary.totals().rows:
        return False
    return roles.is_visit_log(journeys_in(store.stitched(store.sample(_PEOPLE), False).journeys))


def may_need_one(session: Session, dataset: DatasetRow) -> bool:
    """Returns whether the dataset may have channels that only a mix model can measure."""
    keys = {dataset.pk, dataset.events_pk or dataset.pk}
    has_spend = any(any_row(session, one.dataset_pk.in_(keys)) for one in (SpendRow, SeriesRow))
    return has_spend or bool(dataset.channel_roles) or is_visit_log(Store(session, dataset.pk))
