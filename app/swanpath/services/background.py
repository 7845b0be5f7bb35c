"""What requests do about jobs: refuse more while too many wait, and do small ones themselves."""

from sqlalchemy import distinct, func, select
from sqlalchemy.orm import Session

from swanpath.domain import limits
from swanpath.domain.errors import TooBusy
from swanpath.jobs import leases
from swanpath.jobs.execution import run
from swanpath.jobs.running import RunningJob
from swanpath.services.service import Service
from swanpath.storage import receipts
from swanpath.storage.database import Database
from swanpath.storage.tables import JobRow
from swanpath.tasks.importing import run_import
from swanpath.tasks.training import STEPS


def require_room(session: Session) -> None:
    # A training counts once, however many jobs it is split into.
    trainings = func.count(distinct(JobRow.model_pk)).filter(JobRow.kind.in_(STEPS))
    others = func.count().filter(JobRow.kind == run_import.kind)
    if session.execute(select(trainings + others)).scalar_one() >= limits.QUEUED_JOBS:
        raise TooBusy(
            f"{limits.QUEUED_JOBS} trainings and imports are queued or running, which is the "
            "limit. Try again when some have ended, or cancel some."
        )


def require_room_unless_repeated(database: Database, receipt_key: str | None) -> None:
    with database.read() as session:
        if receipt_key is None or not receipts.exists(session, receipt_key):
            require_room(session)


def run_held(service: Service, claim: leases.Claim | None) -> None:
    """Runs, within the request, a job that it claimed as it queued it."""
    if claim is not None:
        run(RunningJob(service.database, service.settings, claim))
