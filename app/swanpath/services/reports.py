"""Compares models on the same recent held-out journeys, as promotion does."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from swanpath.attribution.shapley import Shares, learned_shares
from swanpath.domain.errors import Conflict, InvalidInput
from swanpath.domain.journey import DAY, DEFAULT_DATASET
from swanpath.domain.training import KINDS_WITH_ATTENTION, TrainingConfig
from swanpath.model.arrays import Ints
from swanpath.model.encoder import unreadable_input
from swanpath.reports.building import ReportModel, build_report
from swanpath.reports.comparison import compare_on
from swanpath.reports.pending import Pending
from swanpath.reports.segment import Segment
from swanpath.schemas.models import Comparison
from swanpath.schemas.reports import LEARNED, LearnedMethod, Method, Report, ReportQuery
from swanpath.services import models
from swanpath.services.service import Service
from swanpath.storage import datasets, journeys
from swanpath.storage.tables import DatasetRow, ModelRow
from swanpath.training.snapshot import Snapshot

WAIT_SECONDS = 4.0


def attribution_report(
    service: Service, dataset_name: str | None, model_id: str | None, query: ReportQuery
) -> Report | None:
    """None while it is being computed."""
    needs_model = any(method in LEARNED for method in query.method)
    with service.database.read() as session:
        dataset, model = subject(session, dataset_name, model_id, query.method)
    version, zone = (dataset.pk, dataset.revision), query.timezone or dataset.timezone

    def compute() -> Report:
        segment = service.segments.get(version, lambda: _read_segment(service, dataset.pk))
        learned = _learned(service, model, segment) if model and needs_model else None
        return build_report(segment, query, zone, learned)

    key = (version, zone, model.id if model else None, query.model_dump_json())
    return service.reports.get_within(WAIT_SECONDS, key, compute)


def subject(
    session: Session, dataset_name: str | None, model_id: str | None, methods: Sequence[Method]
) -> tuple[DatasetRow, ModelRow | None]:
    """The dataset to credit, and the model if one is named or needed."""
    if model_id is None and not set(methods).intersection(LEARNED):
        return datasets.get(session, dataset_name or DEFAULT_DATASET), None
    model = models.ready_model(session, dataset_name, model_id)
    models.require_own_dataset(model, dataset_name)
    if "incremental" in methods and not TrainingConfig(**model.config).recipe.scores_empty_journeys:
        raise InvalidInput(
            f"a model of the {model.config['preset']} preset cannot score a journey with no touch, "
            "so it has no incremental credit",
            code="no-incremental-credit",
            field="method",
        )
    if "attention" in methods and model.config["kind"] not in KINDS_WITH_ATTENTION:
        raise InvalidInput(
            f"a {model.config['kind']} model has no attention", "method", code="no-attention"
        )
    return model.dataset, model


def _read_segment(service: Service, dataset_pk: int) -> Segment:
    with service.database.read() as session:
        return Segment.of(
            journeys.stream(session, dataset_pk), datasets.read_spend(session, dataset_pk)
        )


def _learned(service: Service, row: ModelRow, segment: Segment) -> ReportModel:
    model = service.load_model(row.id)
    if change := unreadable_input(model.manifest.encoder, segment.table):
        raise Conflict(f"Since {row.id} was trained, {change}.", code="feature-changed")

    def shares(method: LearnedMethod, rows: Ints) -> Shares:
        key = (segment.token, row.id, method, rows.tobytes())
        return service.shares.get(key, lambda: learned_shares(model, segment.take(rows), method))

    pending = service.outlooks.get((segment.token, row.id), lambda: Pending.of(segment, model))
    return ReportModel(row.id, model, models.warnings_of(row), shares, pending)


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
