"""Stitches many users again, out of sight, so that one flip can show the result.

The users to do are a list in the database. While a bulk job is under way, a request that changes a
user's events adds that user to the list, so nothing that arrives in the meantime is missed.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy.orm import Session

from swanpath.domain.errors import SwanpathError
from swanpath.jobs.registry import Priority, task
from swanpath.jobs.running import RunningJob
from swanpath.storage import bulk, datasets, events, links, loads, segments, stitching
from swanpath.storage.loads import Change
from swanpath.storage.tables import DatasetRow, JobRow, JourneyRow
from swanpath.tasks.cleaning import BULK, tidy

USERS_AT_ONCE = 2_000
# So few can be stitched while the lock is held.
_LAST_USERS = 200


@dataclass(frozen=True)
class Restitching:
    job: RunningJob
    change: Change
    load_pk: int

    @classmethod
    def of_users_in(
        cls,
        job: RunningJob,
        load_keys: Collection[int],
        change: Change,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> "Restitching":
        """Stages the journeys that the users in those loads will have after the change."""
        dataset_pk = job.claim.dataset_pk
        with job.write() as session:
            self = cls(job, change, loads.staged(session, dataset_pk, "stitched", job.claim.pk))
        for load_pk in load_keys:
            self._list_users_of(load_pk)
        with job.database.read() as session:
            listed, done = stitching.count_stale(session, dataset_pk), 0
        while done < listed and (count := self._stage_some()):
            done += count
            on_progress(min(done / listed, 1))
        if listed > USERS_AT_ONCE:
            with job.database.write() as session:
                bulk.update_statistics(session, JourneyRow)
        return self

    @contextmanager
    def flipping(self) -> Iterator[Session]:
        """The job's last transaction. The change is made after the block."""
        dataset_pk = self.job.claim.dataset_pk
        while True:
            with self.job.write() as session:
                if stitching.count_stale(session, dataset_pk) <= _LAST_USERS:
                    view = stitching.view_of_events(session, dataset_pk, self.change)
                    circles = stitching.take_stale(session, dataset_pk, view, _LAST_USERS)
                    rows = stitching.stitched_journeys(session, dataset_pk, view, circles)
                    stitching.stage_journeys(
                        session, dataset_pk, self.load_pk, circles.user_ids, rows
                    )
                    yield session
                    loads.set_published(session, self.change.hide, False)
                    loads.set_published(session, [*self.change.show, self.load_pk], True)
                    session.get_one(DatasetRow, dataset_pk).revision += 1
                    segments.note_changes(session, dataset_pk, None)
                    tidy.enqueue(session, dataset_pk)
                    for other in datasets.stitched_from(session, dataset_pk):
                        restitch.enqueue(session, other.pk)
                    self.job.end(session)
                    return
            self._stage_some()

    def _list_users_of(self, load_pk: int) -> None:
        dataset_pk = self.job.claim.dataset_pk
        for some_of in (events.users_affected_by_load, links.ids_in_load):
            after = 0
            while True:
                with self.job.database.read() as session:
                    owner_pk = session.get_one(DatasetRow, dataset_pk).events_pk or dataset_pk
                    users, after = some_of(session, owner_pk, load_pk, after)
                if not users:
                    break
                with self.job.write() as session:
                    stitching.mark_stale(session, dataset_pk, users)

    def _stage_some(self) -> int:
        dataset_pk = self.job.claim.dataset_pk
        # Taken off the list before their events are read, so that a later change lists them again.
        with self.job.write() as session:
            view = stitching.view_of_events(session, dataset_pk, self.change)
            circles = stitching.take_stale(session, dataset_pk, view, USERS_AT_ONCE)
        with self.job.database.read() as session:
            view = stitching.view_of_events(session, dataset_pk, self.change)
            rows = stitching.stitched_journeys(session, dataset_pk, view, circles)
        with self.job.write() as session:
            stitching.stage_journeys(session, dataset_pk, self.load_pk, circles.user_ids, rows)
        return len(circles.ids)


def _tidy_up(session: Session, job: JobRow, error: SwanpathError) -> None:
    tidy.enqueue(session, job.dataset_pk)


@task("restitch", Priority.IMPORT, line=BULK, on_failure=_tidy_up)
def restitch(job: RunningJob) -> None:
    """Everyone, after the way of cutting journeys has changed, or the other dataset whose events
    they are cut from."""
    with job.database.read() as session:
        own, source = (
            view(session, job.claim.dataset_pk) for view in (loads.view, stitching.view_of_events)
        )
    # Users may have left that other dataset, so nothing of the old journeys stays.
    change = Change(hide=own.shown if source.dataset_pk != own.dataset_pk else ())
    with Restitching.of_users_in(job, source.shown, change).flipping():
        pass
