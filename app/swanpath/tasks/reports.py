"""Works out a report's sums or a comparison of models, and stores the answer for any server."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.domain.errors import Conflict, InvalidInput, SwanpathError, stored_form
from swanpath.domain.training import TrainingConfig
from swanpath.jobs import queue
from swanpath.jobs.registry import Priority, task
from swanpath.jobs.running import RunningJob
from swanpath.reports.segment import Segment
from swanpath.reports.sums import ReportData, sum_up
from swanpath.schemas.reports import ReportQuery
from swanpath.storage import journeys, models, reports
from swanpath.storage import segments as stored_segments
from swanpath.storage.database import now
from swanpath.storage.tables import DatasetRow, JobRow, JourneyRow, ModelRow, ReportRow
from swanpath.tasks import segments

if TYPE_CHECKING:
    from swanpath.reports.scoring import Scorer

_SCORING = "swanpath.reports.scoring"
_MODELS_WITH_SCORES = 4
_BYTES_PER_WRITE = 2**20


def _record_failure(session: Session, job: JobRow, error: SwanpathError) -> None:
    """With no revision, so that it is told once and then tried again."""
    row = session.get_one(ReportRow, job.arguments["report_pk"])
    row.error, row.finished_at = stored_form(error), now(session)
    row.revision = row.result = None


@task("report", Priority.REPORT, line=segments.SEGMENTS, on_failure=_record_failure)
def report(job: RunningJob) -> None:
    work = _Report(job)
    try:
        work.answer()
    except segments.TurnOver:
        work.keep_scores()
        claim, arguments = job.claim, job.claim.arguments | {"turn": work.turn.number + 1}
        with job.finish() as session:
            again = report.enqueue(session, claim.dataset_pk, claim.model_pk, **arguments)
            session.get_one(ReportRow, arguments["report_pk"]).job_pk = again.pk


@task("compare", Priority.REPORT, on_failure=_record_failure, preload=_SCORING)
def compare(job: RunningJob) -> None:
    from swanpath.model.ensemble import prepare_device
    from swanpath.reports.comparison import compare_on
    from swanpath.storage import artifacts
    from swanpath.training.snapshot import Snapshot

    dataset_pk, arguments = job.claim.dataset_pk, job.claim.arguments
    device = prepare_device(job.settings.device)
    answer: BaseModel | SwanpathError
    with job.database.read() as session:
        complete_to, dataset = now(session), session.get_one(DatasetRow, dataset_pk)
        rows = [models.get(session, model_id) for model_id in arguments["model_ids"]]
        loaded = {row.id: artifacts.load_model(session, row, device) for row in rows}
        config = TrainingConfig(as_of=journeys.latest_time(session, dataset_pk))
        try:
            stored = job.checkpointed(journeys.stream(session, dataset_pk))
            answer = compare_on(Snapshot.freeze(stored, config), loaded, arguments["seconds"])
        except (InvalidInput, Conflict) as refusal:
            answer = refusal
    with job.finish() as session:
        _store(session, job, answer, dataset.report_revision, complete_to)


@task("score", Priority.TRAINING)
def score(job: RunningJob) -> None:
    """One segment's incremental credit, before any report asks for it; then it queues the next.

    It starts from the last segment, since a report that is under way starts from the first.
    """
    claim, scorer = job.claim, _scorer(job)
    assert claim.model_pk is not None
    with job.database.read() as session:
        every = stored_segments.contents(session, claim.dataset_pk)
        left = [one for one in every if one.pk < claim.arguments.get("below", math.inf)]
        names = scorer.names(["incremental"])
        segment = stored_segments.read(session, left[-1], names) if left else None
    before = dict(segment.scores) if segment else {}
    if segment is not None and len(segment.converters):
        scorer.require_readable(segment)
        list(scorer.credit(segment, "incremental"))
    with job.finish() as session:
        if segment is not None and left[-1].pk in stored_segments.keys_of(
            session, claim.dataset_pk
        ):
            for name, data in segment.scores_since(before).items():
                stored_segments.keep_scores(session, left[-1].pk, claim.model_pk, name, data)
        is_active = session.get_one(DatasetRow, claim.dataset_pk).active_model_id == scorer.model_id
        if len(left) > 1 and is_active:
            score.enqueue(session, claim.dataset_pk, claim.model_pk, below=left[-1].pk)
        _drop_old_scores(session, claim.dataset_pk)


def score_ahead(session: Session, model: ModelRow) -> None:
    """For a model that has become active. In a small dataset, its first report is quick anyway."""
    is_large = len(stored_segments.keys_of(session, model.dataset_pk)) > 1
    config = TrainingConfig(**model.config)
    if is_large and config.recipe.scores_empty_journeys and config.controls != "own-timeline":
        score.enqueue(session, model.dataset_pk, model.pk)


def forget_user(session: Session, dataset_pk: int, names: set[str]) -> None:
    """`names` are the user's id and those of their journeys. A job may have read them already."""
    stored_segments.remove_holding(session, dataset_pk, names)
    reports.forget_answers(session, dataset_pk)
    kinds = [report.kind, compare.kind, segments.tabulate.kind]
    query = select(JobRow).where(JobRow.dataset_pk == dataset_pk, JobRow.kind.in_(kinds))
    for job in session.scalars(query).all():
        queue.take_back(session, job)


class _Report:
    def __init__(self, job: RunningJob) -> None:
        self._job = job
        self._query = ReportQuery.model_validate(job.claim.arguments["query"])
        self._scorer = None if job.claim.model_pk is None else _scorer(job)
        self._unkept: list[tuple[int, str, bytes]] = []
        self.turn = segments.Turn(job)

    def answer(self) -> None:
        job = self._job
        state = segments.catch_up(job, self.turn.let_others_pass)
        data = ReportData(
            segments=lambda: self._segments(state.stored),
            spend=state.spend,
            keys=np.concatenate([[], *(s.keys[s.live] for s in state.stored)]).astype(np.int64),
            moments=np.concatenate([[], *(s.moments[s.live] for s in state.stored)]),
            id_of=self._id_of,
        )
        answer: BaseModel | SwanpathError
        try:
            answer = sum_up(data, self._query, self._scorer)
        except (InvalidInput, Conflict) as refusal:
            answer = refusal
        with job.write() as session:
            _store(session, job, answer, state.report_revision, state.complete_to)
        self.keep_scores()
        segments.compact(job, state.stored)
        with job.finish() as session:
            _drop_old_scores(session, job.claim.dataset_pk)

    def keep_scores(self) -> None:
        if self._unkept:
            assert self._job.claim.model_pk is not None
            with self._job.write_in_turn() as session:
                for pk, name, data in self._unkept:
                    stored_segments.keep_scores(session, pk, self._job.claim.model_pk, name, data)
            self._unkept.clear()

    def _segments(self, stored: list[stored_segments.Contents]) -> Iterator[Segment]:
        """Keeps the scores that each gains while it is in use."""
        names = self._scorer.names(self._query.method) if self._scorer else []
        for one in stored:
            segment = segments.read(self._job, one, names)
            before = dict(segment.scores)
            yield segment
            gained = segment.scores_since(before)
            self._unkept += [(one.pk, name, data) for name, data in gained.items()]
            if sum(len(data) for _, _, data in self._unkept) > _BYTES_PER_WRITE:
                self.keep_scores()
            if gained and one is not stored[-1]:
                self.turn.let_others_pass()

    def _id_of(self, key: int) -> str:
        with self._job.database.read() as session:
            return session.scalar(select(JourneyRow.id).filter_by(pk=key)) or "a deleted one"


def _scorer(job: RunningJob) -> "Scorer":
    from swanpath.model.ensemble import prepare_device
    from swanpath.reports.scoring import Scorer
    from swanpath.storage import artifacts

    device = prepare_device(job.settings.device)
    with job.database.read() as session:
        row = session.get_one(ModelRow, job.claim.model_pk)
        return Scorer(row.id, artifacts.load_model(session, row, device))


def _store(
    session: Session,
    job: RunningJob,
    answer: BaseModel | SwanpathError,
    revision: int,
    complete_to: float,
) -> None:
    """A refusal is kept like a result, since the same data would bring it again."""
    row = session.get_one(ReportRow, job.claim.arguments["report_pk"])
    row.revision, row.complete_to, row.finished_at = revision, complete_to, now(session)
    row.seconds = row.finished_at - row.asked_at
    if isinstance(answer, SwanpathError):
        row.result, row.error = None, stored_form(answer)
    else:
        row.result, row.error = answer.model_dump_json(), None


def _drop_old_scores(session: Session, dataset_pk: int) -> None:
    """A schedule makes a new model every day, and its scores are far larger than its weights."""
    holders = set(stored_segments.owners(session, dataset_pk).values())
    if len(holders) > _MODELS_WITH_SCORES:
        asked = reports.last_asked(session, dataset_pk)
        stored_segments.drop_scores(
            session, min(holders - {max(holders)}, key=lambda pk: (asked.get(pk, 0), pk))
        )
