"""A training run: freeze one snapshot, train the networks in groups, then calibrate and measure."""

import math
from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.credit import overview
from swanpath.credit.checks import run_checks
from swanpath.domain.journey import Journey
from swanpath.domain.training import TrainingConfig
from swanpath.jobs import promotion, queue
from swanpath.jobs.running import RunningJob
from swanpath.learning.assembly import assemble, predict_held_out
from swanpath.learning.device import prepare_device
from swanpath.learning.fitting import train_member
from swanpath.learning.metrics import measure
from swanpath.learning.snapshot import Snapshot
from swanpath.storage import artifacts, journeys, models, snapshots
from swanpath.storage.tables import JobRow, MemberRow, ModelRow

# Enough jobs to keep many workers busy, and few enough that each reads the snapshot for a reason.
_MOST_GROUPS = 32


def prepare(job: RunningJob) -> None:
    with job.database.read() as session:
        row, config = _model_of(job, session)
        data = Snapshot.freeze(_stored_journeys(job, session), config).to_bytes()
    with job.write() as session:
        snapshots.clear(session, row.pk)
    for chunk in snapshots.chunks(row.pk, data):
        with job.write() as session:
            session.add(chunk)
    size = math.ceil(config.networks / _MOST_GROUPS)
    with job.finish() as session:
        for first in range(0, config.networks, size):
            numbers = list(range(config.networks)[first : first + size])
            queue.enqueue(session, "train", row.dataset_pk, row.pk, numbers=numbers)


def train(job: RunningJob) -> None:
    device = prepare_device(job.settings.device)
    with job.database.read() as session:
        row, config = _model_of(job, session)
        snapshot = Snapshot.from_bytes(snapshots.read(session, row.pk))
        stored = set(session.scalars(select(MemberRow.number).filter_by(model_pk=row.pk)))
    for number in job.claim.arguments["numbers"]:
        if number not in stored:
            member = train_member(snapshot, config, number, device, job.checkpoint)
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
        uncertainty = overview.of_held_out(model, held_out).model_dump()
        if held_out.has_both_classes:
            labels = held_out.table.converted
            metrics = measure(held_out.logits, model.manifest.calibration, labels, held_out.counts)
    checks = run_checks(snapshot, model, dead, held_out, metrics)

    with promotion.finishing(job, promotion.Candidate(row, model, held_out, checks)) as session:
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


def _stored_journeys(job: RunningJob, session: Session) -> Iterator[Journey]:
    for journey in journeys.stream(session, job.claim.dataset_pk):
        job.checkpoint()
        yield journey
