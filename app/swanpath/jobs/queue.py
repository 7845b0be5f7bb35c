"""The queue of jobs. SQL is the record; a message or a poll only prompts a claim.

The job that has waited longest goes first, with two corrections that share the workers fairly. A
dataset's wait starts again whenever one of its jobs of that priority is claimed. And each step of
priority counts as some seconds of waiting, as each job that the dataset is running counts against.
"""

import logging
import os
import socket
from dataclasses import dataclass
from functools import lru_cache

from sqlalchemy import ColumnElement, Select, case, exists, func, or_, select, update
from sqlalchemy.orm import Session, aliased

from swanpath.domain.errors import JobCrashed, SwanpathError
from swanpath.jobs import shares
from swanpath.jobs.leases import WAITING, Claim, locked
from swanpath.jobs.registry import JOB_WAITS, TASKS, Priority
from swanpath.runtime import logs
from swanpath.storage.database import Database, Now, any_row, now
from swanpath.storage.tables import DatasetRow, JobRow

log = logging.getLogger(__name__)

MOST_FAILURES = 3
# The wait that makes up for a step of priority, or for a job that the dataset is running.
AGEING_SECONDS = 30

_IS_HELPER = JobRow.parent_pk.is_not(None)


@dataclass(frozen=True)
class Backlog:
    kind: str
    is_waiting: bool
    jobs: int
    oldest_age: float


def worker_name(process_id: int | None = None) -> str:
    return f"{socket.gethostname()}:{process_id or os.getpid()}"


def in_line(session: Session, dataset_pk: int, line: str) -> list[JobRow]:
    kinds = [kind for kind, task in TASKS.items() if task.line == line]
    query = select(JobRow).where(JobRow.dataset_pk == dataset_pk, JobRow.kind.in_(kinds))
    return list(session.scalars(query.order_by(JobRow.pk)))


def waiting(
    database: Database,
    most: int,
    lowest: Priority = Priority.TRAINING,
    for_seconds: float = 0,
    highest: Priority = Priority.REPORT,
) -> list[int]:
    """Returns the jobs that may start, the most urgent first."""
    query = _waiting_query(frozenset(TASKS), most, lowest, for_seconds, highest)
    with database.read() as session:
        return list(session.scalars(query))


# Idle workers poll ten times a second, and building the query takes longer than running it.
@lru_cache
def _waiting_query(
    kinds: frozenset[str], most: int, lowest: Priority, for_seconds: float, highest: Priority
) -> Select[int]:
    """Returns the query of `waiting`. It lists every task, so `kinds` keys the cache."""
    query = select(JobRow.pk).where(_may_start(), _priority().between(int(lowest), int(highest)))
    if for_seconds:
        # These get a process of their own, which a job's helpers are not worth.
        query = query.where(JobRow.created_at <= Now() - for_seconds, ~_IS_HELPER)
    return query.order_by(_rank(), JobRow.pk).limit(most)


def is_outranked(database: Database, helper: Claim) -> bool:
    """Returns whether another job would go first if this helper were queued anew."""
    with database.read() as session:
        # It would no longer count against its own dataset.
        own = session.scalar(select(Now() + _handicap() - AGEING_SECONDS).where(helper.is_held))
        is_other = JobRow.parent_pk.is_distinct_from(helper.parent_pk)
        return own is not None and any_row(session, _may_start(), is_other, _rank() <= own)


def send_to_the_back(session: Session, held: Claim) -> None:
    job = session.get_one(JobRow, held.pk)
    job.waits_since = Now()
    _requeue(session, job)


def others_wait(database: Database, priority: Priority) -> bool:
    """Returns whether any job of that priority waits, even in line behind another."""
    with database.read() as session:
        return any_row(session, WAITING, ~_IS_HELPER, _priority() == int(priority))


def backlog(database: Database) -> list[Backlog]:
    query = select(JobRow.kind, WAITING, func.count(), Now() - func.min(JobRow.created_at))
    with database.read() as session:
        return [Backlog(*row) for row in session.execute(query.group_by(JobRow.kind, WAITING))]


def due_for_publishing(database: Database, again_after: float) -> list[int]:
    """Returns the jobs to announce: new ones, and those whose message a broker may have lost."""
    due = or_(JobRow.published_at.is_(None), JobRow.published_at < Now() - again_after)
    query = select(JobRow.pk).where(_may_start(), due).order_by(JobRow.pk)
    with database.read() as session:
        return list(session.scalars(query))


def mark_published(database: Database, job_pk: int) -> None:
    with database.write() as session:
        session.execute(update(JobRow).where(JobRow.pk == job_pk).values(published_at=Now()))


def claim(database: Database, job_pk: int, lease_seconds: float) -> Claim | None:
    """Takes the job, unless it is gone or another worker has it."""
    with locked(database, job_pk, _may_start()) as (session, job):
        if job is None:
            return None
        if on_start := TASKS[job.kind].on_start:
            on_start(session, job)
        _use_up_the_turn(session, job)
        return hold(job, lease_seconds)


def _use_up_the_turn(session: Session, job: JobRow) -> None:
    """Starts the wait of the dataset's other jobs of that priority again."""
    task, moment = TASKS[job.kind], now(session)
    alike = (JobRow.dataset_pk == job.dataset_pk, _priority() == int(task.priority), WAITING)
    # A backlog of reports is no more urgent than an import, which would otherwise wait for it all.
    is_report = task.priority is Priority.REPORT and task.line
    backlog = [kind for kind, one in TASKS.items() if is_report and one.line == task.line]
    since = case((JobRow.kind.in_(backlog), moment + AGEING_SECONDS), else_=moment)
    session.connection().execute(update(JobRow).where(*alike).values(waits_since=since))


def hold(job: JobRow, lease_seconds: float) -> Claim:
    job.attempt += 1
    job.worker = worker_name()
    job.lease_ends_at = Now() + lease_seconds
    owners = (job.dataset_pk, job.model_pk, job.import_pk)
    return Claim(job.pk, job.attempt, job.worker, job.kind, *owners, job.arguments, job.parent_pk)


def release(database: Database, held: Claim) -> None:
    """Lets any worker have the job."""
    _take_back_all(database, held.is_held, reason=None)


def fail(database: Database, held: Claim, why: SwanpathError | str) -> None:
    """Ends a job that was refused. One that crashed, whose reason is text, is queued again."""
    with locked(database, held.pk, held.is_held) as (session, job):
        if job is None:
            return
        if isinstance(why, str):
            take_back(session, job, why)
        else:
            _give_up(session, job, why)


def take_back_expired(database: Database) -> None:
    reason = "its worker stopped responding, perhaps for lack of memory"
    _take_back_all(database, JobRow.lease_ends_at < Now(), reason)


def take_back_from(database: Database, worker: str, reason: str | None) -> None:
    """Queues the jobs of a worker that has ended. With a reason, it counts as their failure."""
    _take_back_all(database, JobRow.worker == worker, reason)


def take_back(session: Session, job: JobRow, reason: str | None = None) -> None:
    """Revokes the job's lease. With a reason, it counts as a failure."""
    if job.parent_pk is not None:
        # A helper is not tried again, since its parent does the share that it leaves.
        session.delete(job)
        return
    shares.withdraw(session, job.pk)
    job.failures += reason is not None
    if job.failures < MOST_FAILURES:
        _requeue(session, job)
        return
    log.error("Job given up", extra=logs.fields(job=job.pk, kind=job.kind))
    _give_up(session, job, JobCrashed(f"The {job.kind} step failed {job.failures} times: {reason}"))


def _take_back_all(database: Database, condition: ColumnElement[bool], reason: str | None) -> None:
    with database.read() as session:
        keys = list(session.scalars(select(JobRow.pk).where(condition)))
    for job_pk in keys:
        with locked(database, job_pk, condition) as (session, job):
            if job is not None:
                if reason is not None:
                    log.warning("Job taken back: %s", reason, extra=logs.fields(job=job_pk))
                take_back(session, job, reason)


def _requeue(session: Session, job: JobRow) -> None:
    job.worker = job.lease_ends_at = job.published_at = None
    session.info[JOB_WAITS] = True


def _give_up(session: Session, job: JobRow, error: SwanpathError) -> None:
    session.delete(job)
    session.flush()
    if on_failure := TASKS[job.kind].on_failure:
        on_failure(session, job, error)


def _priority(job: type[JobRow] = JobRow) -> ColumnElement[int]:
    return case({kind: int(task.priority) for kind, task in TASKS.items()}, value=job.kind)


def _rank() -> ColumnElement[float]:
    """The lowest goes first."""
    return func.coalesce(JobRow.waits_since, JobRow.created_at) + _handicap()


def _handicap() -> ColumnElement[int]:
    # An alias fills in its columns on first use, so threads must not share one.
    other = aliased(JobRow)
    running = select(func.count()).where(
        other.dataset_pk == JobRow.dataset_pk,
        other.worker.is_not(None),
        _priority(other) == _priority(),
    )
    return (running.correlate(JobRow).scalar_subquery() - _priority()) * AGEING_SECONDS


def _may_start() -> ColumnElement[bool]:
    lines = {kind: task.line for kind, task in TASKS.items() if task.line}
    earlier = aliased(JobRow)
    is_behind_another = exists().where(
        earlier.dataset_pk == JobRow.dataset_pk,
        earlier.pk < JobRow.pk,
        case(lines, value=earlier.kind) == case(lines, value=JobRow.kind),
    )
    return WAITING & ~is_behind_another & ~_awaits_upgrade()


def _awaits_upgrade() -> ColumnElement[bool]:
    own, source = aliased(DatasetRow), aliased(DatasetRow)
    upgrading = select(own.pk).join(source, source.pk == func.coalesce(own.events_pk, own.pk))
    exempt = [kind for kind, task in TASKS.items() if task.runs_during_upgrade]
    return JobRow.dataset_pk.in_(upgrading.where(source.upgrade.is_not(None))) & JobRow.kind.not_in(
        exempt
    )
