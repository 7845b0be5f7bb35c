"""Stitches users again: a few at once, or many out of sight, so that one flip shows the result.

The many are a list in the database. While a bulk job is under way, a request that changes a
user's events adds that user to the list, so nothing that arrives in the meantime is missed.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

import polars as pl
from sqlalchemy.orm import Session

from swanpath.domain.errors import SwanpathError
from swanpath.ingest.identity import NO_ACCOUNT
from swanpath.ingest.stitching import BusyUser
from swanpath.jobs.registry import Priority, task
from swanpath.jobs.running import RunningJob
from swanpath.storage import bulk, busy_users, datasets, events, links, loads, partitions, stitching
from swanpath.storage.loads import LoadChange
from swanpath.storage.tables import DatasetRow, JobRow, JourneyRow
from swanpath.tasks.cleaning import BULK, bulk_jobs, tidy

USERS_AT_ONCE = 10_000
# With more touches each, fewer users are taken.
_TOUCHES_AT_ONCE = 100_000
# So few can be stitched while the lock is held.
_LAST_USERS = 200


def stitch_now(
    session: Session, dataset: DatasetRow, users: Collection[str], busy_too: bool = False
) -> None:
    """Stitches the users whose events have changed in this transaction."""
    for one in (dataset, *datasets.stitched_from(session, dataset.pk)):
        stitching.restitch(session, one.pk, users, busy_too)
        _tell_bulk_jobs(session, one.pk, users)
        one.revision += 1


def stitch_busy_users(job: RunningJob) -> None:
    """Stitches the users whom requests have put off. No lock is held while their events are
    read."""
    dataset_pk = job.claim.dataset_pk
    with job.database.read() as session:
        waiting = busy_users.waiting(session, dataset_pk)
    for user, revision in job.checkpointed(waiting.items()):
        ids = {user, user.removesuffix(NO_ACCOUNT)}
        with job.database.read() as session:
            view = stitching.view_of_events(session, dataset_pk)
            components = links.components(session, view, ids)
            stitched = stitching.stitched_journeys(session, dataset_pk, view, components)
        with job.write() as session:
            latest = busy_users.waiting(session, dataset_pk).get(user)
            view = stitching.view_of_events(session, dataset_pk)
            if latest is None or links.components(session, view, ids).ids != components.ids:
                continue
            stitching.replace_journeys(session, dataset_pk, components, stitched)
            _tell_bulk_jobs(session, dataset_pk, components.ids)
            if latest != revision:
                stitching.restitch(session, dataset_pk, components.ids, busy_too=False)


def _tell_bulk_jobs(session: Session, dataset_pk: int, users: Collection[str]) -> None:
    if any(job.kind != "expire" for job in bulk_jobs(session, dataset_pk)):
        stitching.mark_stale(session, dataset_pk, users)


class Restitching:
    """The journeys that a dataset will have after a change, in a load that is not shown yet."""

    def __init__(self, job: RunningJob, change: LoadChange, of_everyone: bool = False) -> None:
        self.job, self.change, self._dataset_pk = job, change, job.claim.dataset_pk
        with job.write() as session:
            self.load_pk = loads.staged(session, self._dataset_pk, "stitched", job.claim.pk)
        self._users_at_once = min(USERS_AT_ONCE, _LAST_USERS)
        # Those who were busy and have been stitched again, and those who will be busy.
        self._was_busy: set[str] | None = None if of_everyone or change.hide_all else set()
        self._busy: dict[str, BusyUser] = {}

    def add_journeys(self, session: Session, rows: pl.DataFrame) -> None:
        """Stages the journeys of users who have none yet."""
        bulk.append(session, JourneyRow, rows, self._dataset_pk, self.load_pk)

    def note_busy(self, found: Iterable[BusyUser]) -> None:
        self._busy |= {one.user_id: one for one in found}

    def list_users_in(self, load_keys: Collection[int]) -> None:
        for load_pk in load_keys:
            self._list(events.users_affected_by_load, load_pk)
            self.list_linked_in(load_pk)

    def list_linked_in(self, load_pk: int) -> None:
        self._list(links.ids_in_load, load_pk)

    def stage_listed(self, on_progress: Callable[[float], None] = lambda _: None) -> None:
        with self.job.database.read() as session:
            listed, done = stitching.count_stale(session, self._dataset_pk), 0
        while done < listed and (count := self._stage_some()):
            done += count
            on_progress(min(done / listed, 1))
        if listed > USERS_AT_ONCE:
            with self.job.database.write() as session:
                bulk.update_statistics(session, JourneyRow)

    @contextmanager
    def flipping(self) -> Iterator[Session]:
        """Yields the job's last transaction, and publishes the change after the block."""
        dataset_pk = self._dataset_pk
        while True:
            with self.job.write() as session:
                if stitching.count_stale(session, dataset_pk) <= _LAST_USERS:
                    self._stage_the_last(session)
                    yield session
                    loads.set_published(session, self.change.hide, False)
                    loads.set_published(session, [*self.change.show, self.load_pk], True)
                    session.get_one(DatasetRow, dataset_pk).revision += 1
                    partitions.note_changes(session, dataset_pk, None)
                    tidy.enqueue(session, dataset_pk)
                    is_recut = self.job.claim.arguments.get("recut", False)
                    for other in datasets.stitched_from(session, dataset_pk):
                        restitch.enqueue(session, other.pk, recut=is_recut)
                    self.job.end(session)
                    return
            self._stage_some()

    def _list(
        self, some_of: Callable[[Session, int, int, int], tuple[set[str], int]], load_pk: int
    ) -> None:
        after = 0
        while True:
            with self.job.database.read() as session:
                dataset = session.get_one(DatasetRow, self._dataset_pk)
                users, after = some_of(session, dataset.events_pk or dataset.pk, load_pk, after)
            if not users:
                return
            with self.job.write_in_turn() as session:
                stitching.mark_stale(session, self._dataset_pk, users)

    def _stage_some(self) -> int:
        dataset_pk = self._dataset_pk
        # Taken off the list before their events are read, so that a later change lists them again.
        with self.job.write() as session:
            view = stitching.view_of_events(session, dataset_pk, self.change)
            components = stitching.take_stale(session, dataset_pk, view, self._users_at_once)
        user_ids = components.user_ids
        with self.job.database.read() as session:
            view = stitching.view_of_events(session, dataset_pk, self.change)
            stitched = stitching.stitched_journeys(session, dataset_pk, view, components)
            if self._was_busy is not None:
                self._was_busy.update(busy_users.among(session, dataset_pk, user_ids))
        with self.job.write() as session:
            stitching.stage_journeys(session, dataset_pk, self.load_pk, user_ids, stitched.journeys)
        for user in self._busy.keys() & user_ids:
            del self._busy[user]
        self.note_busy(stitched.busy)
        room = _TOUCHES_AT_ONCE / max(int(stitched.journeys["eligible_touches"].sum()), 1)
        self._users_at_once = min(USERS_AT_ONCE, int(self._users_at_once * min(room, 8)) + 1)
        return len(components.ids)

    def _stage_the_last(self, session: Session) -> None:
        dataset_pk = self._dataset_pk
        view = stitching.view_of_events(session, dataset_pk, self.change)
        components = stitching.take_stale(session, dataset_pk, view, _LAST_USERS)
        # Someone may have been erased since they were found to be busy.
        gone = set(self._busy) & set(components.user_ids)
        gone -= events.users_among(session, view, sorted(gone))
        found = [one for one in self._busy.values() if one.user_id not in gone]
        busy_users.replace(session, dataset_pk, self._was_busy, found)
        quick = stitching.without_busy(session, dataset_pk, components)
        stitched = stitching.stitched_journeys(session, dataset_pk, view, quick)
        stitching.stage_journeys(
            session, dataset_pk, self.load_pk, components.user_ids, stitched.journeys
        )
        busy_users.replace(session, dataset_pk, quick.user_ids, stitched.busy)


def _tidy_up(session: Session, job: JobRow, error: SwanpathError) -> None:
    tidy.enqueue(session, job.dataset_pk)


@task("restitch", Priority.IMPORT, line=BULK, on_failure=_tidy_up)
def restitch(job: RunningJob) -> None:
    """Stitches everyone again, after a change of the settings or of the dataset with the events."""
    with job.database.read() as session:
        own, source = (
            view(session, job.claim.dataset_pk) for view in (loads.view, stitching.view_of_events)
        )
    # Users may have left that other dataset, so nothing of the old journeys stays.
    change = LoadChange(hide=own.shown if source.dataset_pk != own.dataset_pk else ())
    restitching = Restitching(job, change, of_everyone=True)
    restitching.list_users_in(source.shown)
    restitching.stage_listed()
    with restitching.flipping() as session:
        is_recut = job.claim.arguments.get("recut", False)
        session.get_one(DatasetRow, job.claim.dataset_pk).recuts += is_recut
