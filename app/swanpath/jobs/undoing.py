"""Takes an import back, and brings back whatever it replaced."""

from sqlalchemy.orm import Session

from swanpath.domain.errors import Conflict
from swanpath.jobs.restitching import Restitching
from swanpath.jobs.running import RunningJob
from swanpath.storage import features, sources
from swanpath.storage.sources import Change
from swanpath.storage.tables import ImportRow


def undo(job: RunningJob) -> None:
    with job.database.read() as session:
        change = change_to_undo(session, session.get_one(ImportRow, job.claim.import_pk))
    with Restitching.of_users_in(job, [*change.show, *change.hide], change).flipping() as session:
        row = session.get_one(ImportRow, job.claim.import_pk)
        change_to_undo(session, row)
        if change.show:
            kinds = features.kinds(session, row.dataset_pk) | (row.displaced_kinds or {})
            features.reset(session, row.dataset_pk, kinds)
        session.delete(row)


def change_to_undo(session: Session, row: ImportRow) -> Change:
    """Refuses if the data that would come back does not go with what has arrived since."""
    assert row.source_pk is not None
    change = Change(show=sources.displaced_by(session, row.source_pk), hide=[row.source_pk])
    view = sources.view(session, row.dataset_pk)
    if row.displaced_kinds is not None and not change.show and row.source_pk in view.shown:
        raise Conflict(
            "What this import replaced is no longer kept, since a later one replaced the dataset "
            "again. Import the earlier file with mode=replace, or delete the dataset."
        )
    earlier = (row.displaced_kinds or {}) if change.show else {}
    now = features.kinds(session, row.dataset_pk)
    clashing = [name for name, kind in earlier.items() if now.get(name, kind) != kind]
    if clashing and view.overlaps:
        raise Conflict(
            f"Undoing it would bring back {clashing[0]} as a {earlier[clashing[0]]}, which data "
            "stored since may have in the other kind. Undo the later imports first, or import the "
            "earlier file with mode=replace."
        )
    return change
