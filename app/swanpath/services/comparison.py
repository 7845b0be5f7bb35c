"""Compares models on the same recent held-out journeys, as promotion does."""

from collections.abc import Sequence

from swanpath.credit.standings import Comparison, compare_on
from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import DAY
from swanpath.domain.training import TrainingConfig
from swanpath.learning.snapshot import Snapshot
from swanpath.services import models
from swanpath.services.reports import WAIT_SECONDS
from swanpath.services.service import Service
from swanpath.storage import journeys


def compare(service: Service, model_ids: Sequence[str], days: float | None) -> Comparison | None:
    """None while it is being computed."""
    with service.database.read() as session:
        rows = [models.ready_model(session, None, model_id) for model_id in model_ids]
    dataset = rows[0].dataset
    if stranger := next((row for row in rows if row.dataset_pk != dataset.pk), None):
        raise InvalidInput(f"{stranger.id} and {rows[0].id} are of different datasets", "models")
    seconds = (days or dataset.lookback_days) * DAY
    key = (dataset.pk, dataset.revision, tuple(model_ids), seconds)
    return service.comparisons.get_within(
        WAIT_SECONDS, key, lambda: _compare(service, dataset.pk, model_ids, seconds)
    )


def _compare(
    service: Service, dataset_pk: int, model_ids: Sequence[str], seconds: float
) -> Comparison:
    with service.database.read() as session:
        config = TrainingConfig(as_of=journeys.latest_time(session, dataset_pk))
        snapshot = Snapshot.freeze(journeys.stream(session, dataset_pk), config)
    return compare_on(snapshot, {one: service.load_model(one) for one in model_ids}, seconds)
