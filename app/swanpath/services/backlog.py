"""Refuses more work while too much is waiting."""

from sqlalchemy import distinct, func, select
from sqlalchemy.orm import Session

from swanpath.domain import limits
from swanpath.domain.errors import TooBusy
from swanpath.storage import receipts
from swanpath.storage.database import Database
from swanpath.storage.tables import JobRow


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
