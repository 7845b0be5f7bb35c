"""Starts the updates that are due. Every server asks, and the dataset's lock lets one of them."""

import math
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from swanpath.attribution.uncertainty import overview_of_held_out
from swanpath.domain.errors import Conflict
from swanpath.domain.journey import Journey
from swanpath.domain.training import UNFINISHED, TrainingConfig, chosen_loss
from swanpath.jobs import queue
from swanpath.jobs.running import RunningJob
from swanpath.model.ensemble import Weights, prepare_device
from swanpath.reports.checks import run_checks
from swanpath.storage import artifacts, datasets, journeys, models
from swanpath.storage.database import Database, Now
from swanpath.storage.tables import DatasetRow, JobRow, MemberRow, ModelRow
from swanpath.tasks import promotion
from swanpath.training import assembly
from swanpath.training.assembly import assemble, predict_held_out
from swanpath.training.members import train_member
from swanpath.training.metrics import measure
from swanpath.training.snapshot import Snapshot, training_table
from swanpath.training.warm_start import inherited

_DUE = select(DatasetRow.pk).where(DatasetRow.name.is_not(None), DatasetRow.next_update_at <= Now())

# Enough jobs to keep many workers busy, and few enough that each reads the snapshot for a reason.
_MOST_GROUPS = 32
_MOST_GROUPS_OF_AN_UPDATE = 4


def start_training(
    session: Session,
    dataset: DatasetRow,
    config: TrainingConfig,
    *,
    parent: ModelRow | None = None,
    auto_loss: bool = False,
    latest: bool = True,
) -> ModelRow:
    """With `auto_loss` and `latest`, the job settles the loss and `as_of` by its snapshot."""
    dataset.last_model_version += 1
    row = ModelRow(
        id=f"m-{secrets.token_hex(6)}",
        dataset=dataset,
        version=dataset.last_model_version,
        status="queued",
        config=asdict(config),
        lineage=None if parent is None else _lineage_from(parent),
    )
    session.add(row)
    session.flush()
    queue.enqueue(session, "prepare", dataset.pk, row.pk, auto_loss=auto_loss, latest=latest)
    if latest:
        dataset.trained_revision = dataset.revision
    return row


def _lineage_from(parent: ModelRow) -> dict[str, object]:
    earlier = parent.lineage or {"root_id": parent.id, "updates": 0}
    return {
        "parent_id": parent.id,
        "root_id": earlier["root_id"],
        "updates": earlier["updates"] + 1,
        "since": parent.config.get("as_of"),
    }


def start_due_updates(database: Database) -> None:
    with database.read() as session:
        due = session.scalars(_DUE).all()
    for dataset_pk in due:
        with database.write() as session:
            dataset = datasets.lock(session, dataset_pk)
            if dataset is not None and session.scalar(_DUE.where(DatasetRow.pk == dataset_pk)):
                plan_next_update(session, dataset)
                _start_update(session, dataset)


def plan_next_update(session: Session, dataset: DatasetRow) -> None:
    """From now, so that a server which was down does not catch up on every turn that it missed."""
    hours = dataset.update_every_hours
    now = session.execute(select(Now())).scalar_one()
    dataset.next_update_at = None if hours is None else now + 3600 * hours


def _start_update(session: Session, dataset: DatasetRow) -> None:
    if dataset.trained_revision == dataset.revision or models.newest(
        session, dataset.pk, UNFINISHED
    ):
        return
    active = (
        None if dataset.active_model_id is None else models.get(session, dataset.active_model_id)
    )
    if active is None or not TrainingConfig(**active.config).recipe.can_be_updated:
        start_training(session, dataset, TrainingConfig(), auto_loss=True)
    else:
        start_training(session, dataset, TrainingConfig(**active.config), parent=active)


def restart_trainings(session: Session, dataset_pk: int) -> list[str]:
    """All that have begun, since a snapshot may hold journeys that the dataset no longer has."""
    query = select(ModelRow).filter_by(dataset_pk=dataset_pk, status="running")
    running = session.scalars(query.order_by(ModelRow.pk)).all()
    for model in running:
        # Once that job has ended, the model's config holds what it settled.
        preparing = select(JobRow.arguments).filter_by(model_pk=model.pk, kind="prepare")
        arguments = session.scalar(preparing) or {}
        for table in (JobRow, MemberRow):
            session.execute(delete(table).filter_by(model_pk=model.pk))
        models.clear_snapshot(session, model.pk)
        model.status = "queued"
        queue.enqueue(session, "prepare", dataset_pk, model.pk, **arguments)
    return [model.id for model in running]


def prepare(job: RunningJob) -> None:
    with job.database.read() as session:
        row, config = _model_of(job, session)
        if job.claim.arguments.get("latest"):
            config = replace(config, as_of=journeys.latest_time(session, row.dataset_pk))
        parent = None if row.lineage is None else artifacts.load_manifest(_parent(session, row))
        table = training_table(_stored_journeys(job, session), config)
    asked = "auto" if job.claim.arguments.get("auto_loss") else config.loss
    config = replace(config, loss=chosen_loss(asked, table.has_delays))
    snapshot = Snapshot.of(table, config)
    if parent is None:
        snapshot = assembly.with_layer_decided(
            snapshot, prepare_device(job.settings.device), job.checkpoint
        )
    else:
        snapshot = snapshot.continuing(parent.encoder, parent.config.as_of)
    with job.write() as session:
        models.clear_snapshot(session, row.pk)
    for chunk in models.snapshot_chunks(row.pk, snapshot.to_bytes()):
        with job.write() as session:
            session.add(chunk)
    size = math.ceil(
        config.networks / (_MOST_GROUPS if parent is None else _MOST_GROUPS_OF_AN_UPDATE)
    )
    with job.finish() as session:
        session.get_one(ModelRow, row.pk).config = asdict(snapshot.config)
        for first in range(0, config.networks, size):
            numbers = list(range(config.networks)[first : first + size])
            queue.enqueue(session, "train", row.dataset_pk, row.pk, numbers=numbers)


def train(job: RunningJob) -> None:
    device = prepare_device(job.settings.device)
    with job.database.read() as session:
        row, config = _model_of(job, session)
        snapshot = Snapshot.from_bytes(models.read_snapshot(session, row.pk))
        stored = set(session.scalars(select(MemberRow.number).filter_by(model_pk=row.pk)))
        numbers = [number for number in job.claim.arguments["numbers"] if number not in stored]
        starts = _inherited_weights(session, row, snapshot, numbers)
    for number in numbers:
        member = train_member(snapshot, config, number, device, job.checkpoint, starts.get(number))
        with job.write() as session:
            session.add(artifacts.member_row(row.pk, number, member, job.claim.worker))
    with job.finish() as session:
        if session.scalar(select(JobRow.pk).filter_by(model_pk=row.pk).limit(1)) is None:
            queue.enqueue(session, "finish", row.dataset_pk, row.pk)


def finish(job: RunningJob) -> None:
    device = prepare_device(job.settings.device)
    with job.database.read() as session:
        row, config = _model_of(job, session)
        snapshot = Snapshot.from_bytes(models.read_snapshot(session, row.pk))
        weights = artifacts.load_weights(session, row, config.networks)
        histories = select(MemberRow.history).filter_by(model_pk=row.pk).order_by(MemberRow.number)
        dead = [history["dead"] for history in session.scalars(histories)]

    model = assemble(snapshot, config, weights, device)
    job.checkpoint()
    held_out = predict_held_out(snapshot, model)
    metrics = uncertainty = None
    if held_out is not None:
        uncertainty = overview_of_held_out(model, held_out, quickly=snapshot.is_update).model_dump()
        if held_out.has_both_classes:
            metrics = measure(held_out.logits, model.manifest.calibration, held_out.labels)
    checks = run_checks(snapshot, model, dead, held_out, metrics)

    candidate = promotion.Candidate(row, model, snapshot, held_out, checks)
    with promotion.finishing(job, candidate) as session:
        row = session.get_one(ModelRow, row.pk)
        artifacts.set_manifest(row, model.manifest)
        row.metrics = None if metrics is None else metrics.model_dump()
        row.uncertainty = uncertainty
        row.checks = [check.model_dump() for check in checks]
        models.end_training(session, row, "ready")


def _model_of(job: RunningJob, session: Session) -> tuple[ModelRow, TrainingConfig]:
    row = session.get(ModelRow, job.claim.model_pk)
    if row is None or row.status != "running":
        raise queue.LeaseLost
    return row, TrainingConfig(**row.config)


def _parent(session: Session, row: ModelRow) -> ModelRow:
    assert row.lineage is not None
    parent = session.scalar(select(ModelRow).filter_by(id=row.lineage["parent_id"]))
    if parent is None:
        raise Conflict(
            f"{row.lineage['parent_id']} was deleted while it was being updated.",
            code="deleted-meanwhile",
        )
    return parent


def _inherited_weights(
    session: Session, row: ModelRow, snapshot: Snapshot, numbers: Sequence[int]
) -> dict[int, Weights]:
    if row.lineage is None:
        return {}
    parent = _parent(session, row)
    manifest = artifacts.load_manifest(parent)
    weights = artifacts.load_weights(session, parent, manifest.config.networks)
    return {n: inherited(weights[n], manifest.encoder, snapshot.encoder) for n in numbers}


def _stored_journeys(job: RunningJob, session: Session) -> Iterator[Journey]:
    for journey in journeys.stream(session, job.claim.dataset_pk):
        job.checkpoint()
        yield journey
