"""The queries that decide whether a dataset needs a mix model."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from swanpath.domain.journey import Journey
from swanpath.mix import roles
from swanpath.storage import datasets, journeys
from swanpath.storage.database import any_row
from swanpath.storage.tables import DatasetRow, JourneyRow, LoadRow, SeriesRow, SpendRow

# A log is judged by so many runs of so many journeys, spread evenly through it.
_RUNS, _RUN_LENGTH = 20, 75


def is_series(session: Session, dataset_pk: int) -> bool:
    """Returns whether the outcome is the series', as it is when no journey has converted."""
    outcomes = datasets.series_summary(session, dataset_pk).outcomes
    return bool(outcomes) and not has_conversions(session, dataset_pk)


def has_conversions(session: Session, dataset_pk: int) -> bool:
    return bool(journeys.count_up_to(session, dataset_pk, True, (0, 2**31), 1))


def is_visit_log(session: Session, dataset_pk: int) -> bool:
    """Returns whether the dataset's touches are visits, judging by a sample of its journeys."""
    if not any_row(session, LoadRow.dataset_pk == dataset_pk, LoadRow.kind == "stitched"):
        return False
    first, last = (
        session.scalar(select(end(JourneyRow.pk)).filter_by(dataset_pk=dataset_pk)) or 0
        for end in (func.min, func.max)
    )
    starts = {first - 1 + (last - first) * run // _RUNS for run in range(_RUNS)}
    sample: dict[int, Journey] = {}
    for start in sorted(starts):
        sample |= dict(journeys.page(session, dataset_pk, max([start, *sample]), _RUN_LENGTH))
        if last in sample:
            break
    return roles.is_visit_log(list(sample.values()))


def may_need_one(session: Session, dataset: DatasetRow) -> bool:
    """Returns whether the dataset may have channels that only a mix model can measure."""
    keys = {dataset.pk, dataset.events_pk or dataset.pk}
    has_spend = any(any_row(session, one.dataset_pk.in_(keys)) for one in (SpendRow, SeriesRow))
    return has_spend or bool(dataset.channel_roles) or is_visit_log(session, dataset.pk)
