"""Undoing an import, which brings back what it replaced."""

from sqlalchemy.orm import Session

from swanpath.domain.errors import Conflict
from swanpath.jobs.registry import Priority, task
from swanpath.jobs.running import RunningJob
from swanpath.storage import datasets, features, loads, models
from swanpath.storage.loads import LoadChange
from swanpath.storage.tables import ImportRow
from swanpath.tasks.cleaning import BULK, tidy
from swanpath.tasks.importing import record_failure


@task("undo", Priority.IMPORT, line=BULK, on_failure=record_failure)
def undo(job: RunningJob) -> None:
    with job.finish() as session:
        row = session.get_one(ImportRow, job.claim.import_pk)
        change = change_to_undo(session, row)
        if change.show:
            kinds = features.kinds(session, row.dataset_pk) | (row.displaced_kinds or {})
            features.reset(session, row.dataset_pk, kinds)
        if row.load_pk in loads.view(session, row.dataset_pk).shown:
            sharers = [one.pk for one in datasets.stitched_from(session, row.dataset_pk)]
            models.note_undone(session, [row.dataset_pk, *sharers], row)
        loads.set_published(session, change.hide, False)
        loads.set_published(session, change.show, True)
        datasets.note_new_events(session, row.dataset)
        tidy.enqueue(session, row.dataset_pk)
        session.delete(row)


def change_to_undo(session: Session, row: ImportRow) -> LoadChange:
    """Returns the change that undoes an import, or refuses if it clashes with later data."""
    assert row.load_pk is not None
    change = LoadChange(show=loads.displaced_by(session, row.load_pk), hide=[row.load_pk])
    view = loads.view(session, row.dataset_pk)
    if row.reclaimed_rows and row.load_pk in view.shown:
        raise Conflict(
            f"The {row.reclaimed_rows:,} rows that this import replaced are no longer kept, since "
            "the dataset's `undo_days` have passed. Import the right file with mode=replace.",
            code="cannot-be-undone",
        )
    if row.displaced_kinds is not None and not change.show and row.load_pk in view.shown:
        raise Conflict(
            "What this import replaced is no longer kept, since a later one replaced the dataset "
            "again. Import the earlier file with mode=replace, or delete the dataset.",
            code="cannot-be-undone",
        )
    earlier = (row.displaced_kinds or {}) if change.show else {}
    now = features.kinds(session, row.dataset_pk)
    clashing = [name for name, kind in earlier.items() if now.get(name, kind) != kind]
    if clashing and len(view.shown) > 1:
        raise Conflict(
            f"Undoing it would bring back {clashing[0]} as a {earlier[clashing[0]]}, which data "
            "stored since may have in the other kind. Undo the later imports first, or import the "
            "earlier file with mode=replace.",
            code="cannot-be-undone",
        )
    return change
