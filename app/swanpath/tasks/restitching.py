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
from swanpath.storage import bulk, events, loads, segments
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
            listed, done = events.count_stale(session, dataset_pk), 0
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
                if events.count_stale(session, dataset_pk) <= _LAST_USERS:
                    users = events.take_stale(session, dataset_pk, _LAST_USERS)
                    view = loads.view(session, dataset_pk, self.change)
                    rows = events.stitched_journeys(session, view, users)
                    events.stage_journeys(session, dataset_pk, self.load_pk, users, rows)
                    yield session
                    loads.set_published(session, self.change.hide, False)
                    loads.set_published(session, [*self.change.show, self.load_pk], True)
                    session.get_one(DatasetRow, dataset_pk).revision += 1
                    segments.note_changes(session, dataset_pk, None)
                    tidy.enqueue(session, dataset_pk)
                    self.job.end(session)
                    return
            self._stage_some()

    def _list_users_of(self, load_pk: int) -> None:
        dataset_pk, after = self.job.claim.dataset_pk, 0
        while True:
            with self.job.database.read() as session:
                users, after = events.users_affected_by_load(session, dataset_pk, load_pk, after)
            if not users:
                return
            with self.job.write() as session:
                events.mark_stale(session, dataset_pk, users)

    def _stage_some(self) -> int:
        dataset_pk = self.job.claim.dataset_pk
        # Taken off the list before their events are read, so that a later change lists them again.
        with self.job.write() as session:
            users = events.take_stale(session, dataset_pk, USERS_AT_ONCE)
        with self.job.database.read() as session:
            view = loads.view(session, dataset_pk, self.change)
            rows = events.stitched_journeys(session, view, users)
        with self.job.write() as session:
            events.stage_journeys(session, dataset_pk, self.load_pk, users, rows)
        return len(users)


def _tidy_up(session: Session, job: JobRow, error: SwanpathError) -> None:
    tidy.enqueue(session, job.dataset_pk)


@task("restitch", Priority.IMPORT, line=BULK, on_failure=_tidy_up)
def restitch(job: RunningJob) -> None:
    """Everyone, after the lookback or the channel rules have changed."""
    with job.database.read() as session:
        shown = loads.view(session, job.claim.dataset_pk).shown
    with Restitching.of_users_in(job, shown, Change()).flipping():
        pass
