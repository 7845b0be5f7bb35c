"""What requests do about jobs: refuse more while too many wait, and do small ones themselves."""

import time
from collections.abc import Collection

from sqlalchemy import distinct, func, select
from sqlalchemy.orm import Session

from swanpath.domain import limits
from swanpath.domain.errors import TooBusy
from swanpath.jobs import queue
from swanpath.jobs.running import execute
from swanpath.services.service import Service
from swanpath.storage import datasets, events, loads, receipts
from swanpath.storage.database import Database
from swanpath.storage.tables import JobRow

EVENTS_IN_A_REQUEST = 50_000

_WAIT_SECONDS = 5
_POLL_SECONDS = 0.05


def require_room(session: Session) -> None:
    # A training counts once, however many jobs it is split into.
    trainings = func.count(distinct(JobRow.model_pk))
    others = func.count().filter(JobRow.kind.in_(("import", "restitch")))
    if session.execute(select(trainings + others)).scalar_one() >= limits.QUEUED_JOBS:
        raise TooBusy(
            f"{limits.QUEUED_JOBS} trainings and imports are queued or running, which is the "
            "limit. Try again when some have ended, or cancel some."
        )


def require_room_unless_repeated(database: Database, receipt_key: str | None) -> None:
    with database.read() as session:
        if receipt_key is None or not receipts.exists(session, receipt_key):
            require_room(session)


def is_quick(session: Session, dataset_pk: int, changed_loads: Collection[int]) -> bool:
    """Whether a job on those loads, about to be queued, is small and has none before it."""
    if queue.bulk_jobs(session, dataset_pk):
        return False
    # A few events can belong to users who have a great many.
    involved = [*changed_loads, *loads.view(session, dataset_pk).shown]
    has_events = events.count_up_to(session, list(changed_loads), 1)
    return (
        not has_events
        or events.count_up_to(session, involved, EVENTS_IN_A_REQUEST) < EVENTS_IN_A_REQUEST
    )


def start(service: Service, job_pk: int, quick: bool) -> None:
    if quick:
        execute(service.database, service.settings, job_pk)
        # A worker may have been quicker to claim it.
        deadline = time.monotonic() + _WAIT_SECONDS
        while _is_pending(service, job_pk) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    service.dispatcher.wake()


def work_off(service: Service, dataset_name: str) -> None:
    """Do the dataset's bulk jobs here and tidy up, or wait for whoever has claimed them."""
    while True:
        queue.take_back_expired(service.database)
        with service.database.read() as session:
            dataset_pk = datasets.get(session, dataset_name).pk
            due = [job.pk for job in queue.bulk_jobs(session, dataset_pk)]
            tidying = select(JobRow.pk).filter_by(dataset_pk=dataset_pk, kind="tidy")
            keys = due[:1] or session.scalars(tidying).all()
        for job_pk in keys:
            execute(service.database, service.settings, job_pk)
        if not due:
            return
        time.sleep(_POLL_SECONDS)


def _is_pending(service: Service, job_pk: int) -> bool:
    with service.database.read() as session:
        return session.get(JobRow, job_pk) is not None
