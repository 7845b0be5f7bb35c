"""Works out a report's sums or a comparison of models, and scores a dataset ahead of them."""

from collections.abc import Iterable
from contextlib import closing

import polars as pl
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.domain.errors import Conflict, InvalidInput, SwanpathError
from swanpath.domain.training import TrainingConfig
from swanpath.jobs import queue
from swanpath.jobs.registry import Priority, task
from swanpath.jobs.running import RunningJob
from swanpath.mix.sharing import Sharing
from swanpath.reports.sums import sum_up
from swanpath.reports.totals import Sums
from swanpath.storage import journeys, loads, models, parts, pieces, reports
from swanpath.storage import partitions as stored_partitions
from swanpath.storage.database import now
from swanpath.storage.partitions import Store
from swanpath.storage.parts import Stored
from swanpath.storage.tables import DatasetRow, JobRow, ModelRow, ReportRow
from swanpath.tasks import partitions
from swanpath.tasks.answering import (
    Work,
    drop_old_scores,
    question,
    record_failure,
    store,
)
from swanpath.tasks.experiments import calibrated
from swanpath.tasks.passes import JobPartitions, load_scorer

_SCORING = "swanpath.attribution.scoring"


@question("report")
def report(work: Work) -> Sums:
    scorer = calibrated(work)
    return sum_up(work.data(work.query.method), work.query, scorer)


@question("share")
def share(work: Work) -> Sharing:
    """Returns the sharing, for exports, which the server works out."""
    assert work.scorer is not None
    # The dataset may have changed since the server looked, and need none now.
    return work.scorer.sharing or Sharing(is_visit_log=False, timezone="UTC", sources=[])


@task("compare", Priority.REPORT, on_failure=record_failure, preload=_SCORING)
def compare(job: RunningJob) -> None:
    from swanpath.diagnostics.comparison import compare_on
    from swanpath.model.ensemble import prepare_device
    from swanpath.storage import artifacts, samples
    from swanpath.training.snapshot import Snapshot

    dataset_pk, arguments = job.claim.dataset_pk, job.claim.arguments
    device = prepare_device(job.settings.device)
    answer: BaseModel | SwanpathError
    with job.database.read() as session:
        complete_to, dataset = now(session), session.get_one(DatasetRow, dataset_pk)
        rows = [models.get(session, model_id) for model_id in arguments["model_ids"]]
        loaded = {row.id: artifacts.load_model(session, row, device) for row in rows}
        as_of, seconds = journeys.summary(session, dataset_pk).latest, arguments["seconds"]
        config = TrainingConfig(as_of=as_of).asking_for("other-journeys")
        try:
            since = None if as_of is None else as_of - seconds
            data = samples.read(session, dataset_pk, config, since, job.checkpointed)
            answer = compare_on(Snapshot.of(data.table, config, data.sampled), loaded, seconds)
        except (InvalidInput, Conflict) as refusal:
            answer = refusal
    with job.finish() as session:
        row = session.get_one(ReportRow, arguments["report_pk"])
        store(session, row, answer, dataset.report_revision, complete_to)


@task("score", Priority.TRAINING)
def score(job: RunningJob) -> None:
    """Scores a dataset before any report asks for that.

    It starts from the last partition, since a report that is under way starts from the first.
    """
    with job.database.read() as session:
        store = Store(session, job.claim.dataset_pk)
        with closing(partitions.shared_out(job, help_score, store.partitions[::-1])) as own:
            _score(job, store, own)
    with job.finish() as session:
        drop_old_scores(session, job.claim.dataset_pk)


@task("help-score", Priority.TRAINING)
def help_score(job: RunningJob) -> None:
    with job.database.read() as session:
        store = Store(session, job.claim.dataset_pk)
        _score(job, store, partitions.shares_of(job, store))


def _score(job: RunningJob, store: Store, some: Iterable[Stored]) -> None:
    scorer = load_scorer(job)
    own = JobPartitions(job, store, (), scorer, scorer.names(["incremental"]), job.checkpoint)
    for partition in own.of(some):
        if len(partition.converters):
            scorer.require_readable(partition)
            list(scorer.credit(partition, "incremental"))


def score_ahead(session: Session, model: ModelRow) -> None:
    """Queues the scoring of a large dataset, for a model that has become active."""
    # No piece is read: the dataset may be in mid-upgrade, or its events another's and not locked.
    source_pk = loads.view_of_events(session, model.dataset_pk).dataset_pk
    is_large = (
        sum(piece.size for piece in pieces.listed(session, source_pk)) > pieces.PARTITION_SIZE
    )
    config = TrainingConfig(**model.config)
    is_visit_log = model.mix_info is not None and model.mix_info["is_visit_log"]
    by_networks = config.controls == "other-journeys" and not is_visit_log
    if is_large and config.recipe.scores_empty_journeys and by_networks:
        score.enqueue(session, model.dataset_pk, model.pk)


def forget_user(session: Session, dataset_pk: int, slots: pl.Series) -> None:
    """Drops the parts, answers and running jobs that may hold someone who has left those slots."""
    parts.drop_around(session, dataset_pk, slots)
    stored_partitions.drop_stale(session, dataset_pk)
    reports.forget_answers(session, dataset_pk)
    comparing = session.scalars(select(JobRow).filter_by(dataset_pk=dataset_pk, kind=compare.kind))
    scoring = session.scalars(select(JobRow).filter_by(dataset_pk=dataset_pk, kind=score.kind))
    for job in [*comparing, *scoring, *queue.in_line(session, dataset_pk, partitions.PARTITIONS)]:
        queue.take_back(session, job)
