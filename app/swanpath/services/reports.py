"""Answers from stored reports, and queues the jobs for those that are missing or out of date."""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput, NotFound, TooBusy, from_stored_form
from swanpath.domain.journey import DAY, DEFAULT_DATASET
from swanpath.domain.training import KINDS_WITH_ATTENTION, TrainingConfig
from swanpath.jobs.registry import Task
from swanpath.reports import sums
from swanpath.reports.building import ReportModel, build_report, what_to_sum
from swanpath.schemas.models import Check, Comparison
from swanpath.schemas.reports import LEARNED, Method, Report, ReportQuery, Running
from swanpath.services import models
from swanpath.services.service import Service
from swanpath.storage import datasets, reports
from swanpath.storage.database import now
from swanpath.storage.tables import DatasetRow, ModelRow, ReportRow
from swanpath.tasks import reports as tasks

WAIT_SECONDS = 4.0
LONGEST_WAIT_SECONDS = 30.0

_POLL_SECONDS = (0.01, 0.1)
# After this, no one is taken to be waiting for an answer any more.
_RECENT_SECONDS = 120
_KEPT_REPORTS = 100


@dataclass(frozen=True)
class _Question:
    task: Task
    dataset: DatasetRow
    model: ModelRow | None
    arguments: dict[str, Any]

    @property
    def digest(self) -> str:
        asked = [sums.FORMAT, self.task.kind, self.model and self.model.id, self.arguments]
        return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()


def attribution_report(
    service: Service,
    dataset_name: str | None,
    model_id: str | None,
    query: ReportQuery,
    revision: int | None = None,
) -> Report | Running:
    """It holds every write acknowledged so far, or every one up to `revision`."""
    with service.database.read() as session:
        dataset, row = subject(session, dataset_name, model_id, query.method)
    row = row if set(query.method).intersection(LEARNED) else None
    summed = what_to_sum(query, dataset.timezone)
    arguments = {"query": summed.model_dump(mode="json", by_alias=True, exclude_none=True)}
    answer = _answer(service, _Question(tasks.report, dataset, row, arguments), revision)
    if isinstance(answer, Running):
        return answer
    model = None
    if row is not None:
        checks = [Check(**check) for check in row.checks]
        model = ReportModel(row.id, TrainingConfig(**row.config), checks)
    zone, (result, complete_to) = query.timezone or dataset.timezone, answer
    return build_report(sums.Sums.model_validate_json(result), query, zone, model, complete_to)


def compare(
    service: Service, model_ids: Sequence[str], days: float | None, revision: int | None = None
) -> Comparison | Running:
    """On the same recent held-out journeys, as promotion does."""
    with service.database.read() as session:
        rows = [models.ready_model(session, None, model_id) for model_id in model_ids]
    dataset = rows[0].dataset
    if stranger := next((row for row in rows if row.dataset_pk != dataset.pk), None):
        raise InvalidInput(f"{stranger.id} and {rows[0].id} are of different datasets", "models")
    arguments = {"model_ids": list(model_ids), "seconds": (days or dataset.lookback_days) * DAY}
    answer = _answer(service, _Question(tasks.compare, dataset, None, arguments), revision)
    return answer if isinstance(answer, Running) else Comparison.model_validate_json(answer[0])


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


def _answer(
    service: Service, question: _Question, revision: int | None
) -> tuple[str, float] | Running:
    """The stored result, and the time up to which it is complete."""
    current, digest = question.dataset.report_revision, question.digest
    needed = current if revision is None else min(revision, current)
    started, patience = time.monotonic(), WAIT_SECONDS
    while True:
        with service.database.read() as session:
            row, is_pending = reports.find(session, question.dataset.pk, digest)
            if row is not None and row.revision is not None and row.revision >= needed:
                if row.error is not None:
                    raise from_stored_form(row.error)
                assert row.result is not None
                assert row.complete_to is not None
                return row.result, row.complete_to
            if revision is None and row is not None and _was_overtaken(session, row):
                patience = max(
                    patience, min(WAIT_SECONDS + 2 * (row.seconds or 0), LONGEST_WAIT_SECONDS)
                )
        if not is_pending:
            _ask(service, question, needed)
        if (waited := time.monotonic() - started) >= patience:
            return Running(revision=needed)
        time.sleep(min(max(waited / 20, _POLL_SECONDS[0]), _POLL_SECONDS[1]))


def _was_overtaken(session: Session, row: ReportRow) -> bool:
    """Whether a slow answer has just gone out of date. A caller who sends no revision asks anew
    each time, so while writes keep coming they get one only by waiting for the next."""
    is_slow = row.revision is not None and (row.seconds or 0) > WAIT_SECONDS / 2
    return is_slow and _is_recent(session, row)


def _is_recent(session: Session, row: ReportRow) -> bool:
    return now(session) - (row.finished_at or 0) < _RECENT_SECONDS


def _ask(service: Service, question: _Question, needed: int) -> None:
    """Queues the job, unless another request has. If the last one failed, it says why instead."""
    dataset_pk, model_pk = question.dataset.pk, question.model and question.model.pk
    with service.database.write() as session:
        dataset = datasets.lock(session, dataset_pk)
        if not (dataset and dataset.name) or (model_pk and not session.get(ModelRow, model_pk)):
            raise NotFound("The dataset or the model was just deleted.", code="deleted-meanwhile")
        row, is_pending = reports.find(session, dataset_pk, question.digest)
        if is_pending or (row and row.revision is not None and row.revision >= needed):
            return
        if not (row and row.revision is None and row.error and _is_recent(session, row)):
            _queue(session, question, row)
            return
        failure, row.error = row.error, None
    raise from_stored_form(failure)


def _queue(session: Session, question: _Question, row: ReportRow | None) -> None:
    dataset_pk, model_pk = question.dataset.pk, question.model.pk if question.model else None
    if reports.count_pending(session, dataset_pk) >= limits.PENDING_REPORTS:
        raise TooBusy(
            f"{limits.PENDING_REPORTS} reports of this dataset are being worked out, which is the "
            "limit. Try again when some are done."
        )
    if row is None:
        reports.keep_newest(session, dataset_pk, _KEPT_REPORTS - 1)
        row = ReportRow(dataset_pk=dataset_pk, model_pk=model_pk, digest=question.digest)
    row.asked_at = now(session)
    session.add(row)
    session.flush()
    job = question.task.enqueue(
        session, dataset_pk, model_pk, report_pk=row.pk, **question.arguments
    )
    row.job_pk = job.pk
