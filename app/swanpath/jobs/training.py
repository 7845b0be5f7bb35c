"""A training run: freeze one snapshot, train the networks in groups, then calibrate and measure."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.credit import overview
from swanpath.credit.checks import run_checks
from swanpath.domain.errors import Conflict
from swanpath.domain.journey import Journey
from swanpath.domain.training import TrainingConfig, chosen_loss
from swanpath.jobs import promotion, queue
from swanpath.jobs.running import RunningJob
from swanpath.learning import trial
from swanpath.learning.assembly import assemble, predict_held_out
from swanpath.learning.device import prepare_device
from swanpath.learning.fitting import train_member
from swanpath.learning.inheritance import inherited
from swanpath.learning.metrics import measure
from swanpath.learning.model import Weights
from swanpath.learning.snapshot import Snapshot, training_table
from swanpath.storage import artifacts, journeys, models, snapshots
from swanpath.storage.tables import JobRow, MemberRow, ModelRow

# Enough jobs to keep many workers busy, and few enough that each reads the snapshot for a reason.
_MOST_GROUPS = 32
_MOST_GROUPS_OF_AN_UPDATE = 4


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
        snapshot = trial.settled(snapshot, prepare_device(job.settings.device), job.checkpoint)
    else:
        snapshot = snapshot.continuing(parent.encoder, parent.config.as_of)
    with job.write() as session:
        snapshots.clear(session, row.pk)
    for chunk in snapshots.chunks(row.pk, snapshot.to_bytes()):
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
        snapshot = Snapshot.from_bytes(snapshots.read(session, row.pk))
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
        snapshot = Snapshot.from_bytes(snapshots.read(session, row.pk))
        weights = artifacts.load_weights(session, row, config.networks)
        histories = select(MemberRow.history).filter_by(model_pk=row.pk).order_by(MemberRow.number)
        dead = [history["dead"] for history in session.scalars(histories)]

    model = assemble(snapshot, config, weights, device)
    job.checkpoint()
    held_out = predict_held_out(snapshot, model)
    metrics = uncertainty = None
    if held_out is not None:
        uncertainty = overview.of_held_out(model, held_out, quickly=snapshot.is_update).model_dump()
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
        raise Conflict(f"{row.lineage['parent_id']} was deleted while it was being updated.")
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
