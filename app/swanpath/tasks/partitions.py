"""Keeps a dataset's partitions in step with its journeys, at a cost that follows what has changed.

A partition's columns never change. A journey that changes or goes loses its bit in `live`, and what
it has become joins a new partition. Any step may be done twice, so a job may stop anywhere.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from sqlalchemy import exists, or_, select, update
from sqlalchemy.orm import Session

from swanpath.columnar.arrays import Bools, Ints
from swanpath.columnar.partition import Partition
from swanpath.domain.errors import SwanpathError
from swanpath.domain.journey import DAY
from swanpath.ingest.packing import TouchFields
from swanpath.jobs import leases, queue
from swanpath.jobs.registry import Priority, sweep, task
from swanpath.jobs.running import RunningJob
from swanpath.schemas.datasets import ChannelRole, Lookback, OrderRule, Spend
from swanpath.schemas.series import Series
from swanpath.schemas.tracking import Note
from swanpath.storage import busy_users, datasets, journeys, notes, partitions
from swanpath.storage.database import Database, Now, now
from swanpath.storage.partitions import Stored
from swanpath.storage.tables import BusyUserRow, ChangeRow, DatasetRow, JobRow
from swanpath.tasks.restitching import stitch_busy_users

# The line of the jobs that read or write partitions.
PARTITIONS = "segments"

MOST_JOURNEYS = 20_000
MOST_TOUCHES = 100_000
# Past so many writes, or rows, the partitions catch up unasked, and a report has little to do.
MOST_BEHIND = 500
MOST_UNREAD = 50_000
_MOST_SMALL_PARTITIONS = 8
# A job that has slow work left lets waiting reports pass after so long. Each of its turns is a
# little longer than the last, so that it ends however much arrives.
TURN_SECONDS = 2.0
_TURN_GROWTH = 0.25

# By load.
Fields = dict[int, TouchFields | None]


class TurnOver(Exception):
    pass


class Turn:
    def __init__(self, job: RunningJob) -> None:
        self._database, self.number = job.database, job.claim.arguments.get("turn", 0)
        self._ends = time.monotonic() + TURN_SECONDS * (1 + _TURN_GROWTH * self.number)

    def let_others_pass(self) -> None:
        if time.monotonic() > self._ends and queue.others_wait(self._database, Priority.REPORT):
            raise TurnOver


@dataclass(frozen=True)
class CaughtUp:
    """The dataset at one moment."""

    stored: list[Stored]
    spend: list[Spend]
    lookbacks: list[Lookback]
    order_rules: list[OrderRule]
    outages: list[Note]
    series: Series | None
    channel_roles: dict[str, ChannelRole]
    timezone: str
    report_revision: int
    complete_to: float


def catch_up(job: RunningJob, between_steps: Callable[[], None]) -> CaughtUp:
    dataset_pk = job.claim.dataset_pk
    with job.database.read() as session:
        complete_to, dataset = now(session), session.get_one(DatasetRow, dataset_pk)
    if dataset.segments_revision is None:
        # Writers note their changes from here on, which is before the journeys are read.
        with job.write() as session:
            dataset = session.get_one(DatasetRow, dataset_pk)
            dataset.segments_revision = dataset.revision
    revision = dataset.report_revision
    stitch_busy_users(job)
    with job.database.read() as reading:
        dataset = reading.get_one(DatasetRow, dataset_pk)
        # What has been put off since is not in the journeys.
        if not busy_users.waiting(reading, dataset_pk):
            revision = dataset.report_revision
        changes = partitions.changes(reading, dataset_pk)
        stored, missing = _without_changed(job, reading, changes)
        for partition in _cut(journeys.by_key(reading, missing)):
            with job.write_in_turn() as session:
                stored.append(partitions.add(session, dataset_pk, partition))
            between_steps()
        spend = datasets.spend_in_force(reading, dataset)
        lookbacks, order_rules = datasets.lookbacks(dataset), datasets.order_rules(dataset)
        outages, series = (
            notes.outages(reading, dataset),
            datasets.series_in_force(reading, dataset),
        )
    if changes.last_pk or dataset.unread_rows or dataset.segments_revision != dataset.revision:
        with job.write() as session:
            partitions.clear_changes(session, dataset_pk, changes.last_pk)
            session.get_one(DatasetRow, dataset_pk).segments_revision = dataset.revision
            partitions.note_written(session, dataset_pk, -dataset.unread_rows)
    settings = (datasets.channel_roles(dataset), dataset.timezone)
    return CaughtUp(
        stored, spend, lookbacks, order_rules, outages, series, *settings, revision, complete_to
    )


def read(job: RunningJob, stored: Stored, names: Collection[str] | None) -> Partition:
    job.checkpoint()
    with job.database.read() as session:
        partition = partitions.read(session, stored, names)
    if partition is None:
        # Only an erasure or the dataset's end removes it, and both take the job away.
        raise leases.LeaseLost
    return partition


def compact(job: RunningJob, stored: list[Stored]) -> None:
    """Joins small partitions, and writes anew those that are mostly dead."""
    groups: list[list[Stored]] = [[]]
    for one in sorted((one for one in stored if _fullness(one) < 0.5), key=_fullness):
        if sum(map(_fullness, [*groups[-1], one])) > 1:
            groups.append([])
        groups[-1].append(one)
    for group in groups:
        if len(group) >= _MOST_SMALL_PARTITIONS or any(one.live.mean() <= 0.5 for one in group):
            whole = Partition.joined([read(job, one, names=None) for one in group])
            with job.write_in_turn() as session:
                owners = partitions.owners(session, job.claim.dataset_pk)
                partitions.remove(session, [one.pk for one in group])
                pk = partitions.add(session, job.claim.dataset_pk, whole).pk
                for name in whole.scores.keys() & owners.keys():
                    data = whole.scores[name].to_bytes()
                    partitions.keep_scores(session, pk, owners[name], name, data)


def _start_afresh(session: Session, job: JobRow, error: SwanpathError) -> None:
    """Drops the partitions after a failure, or the sweep would queue the same job for ever."""
    partitions.remove(session, partitions.keys_of(session, job.dataset_pk))
    partitions.clear_changes(
        session, job.dataset_pk, partitions.changes(session, job.dataset_pk).last_pk
    )
    dataset = session.get_one(DatasetRow, job.dataset_pk)
    dataset.segments_revision, dataset.unread_rows = None, 0
    waiting = BusyUserRow.dataset_pk == job.dataset_pk, BusyUserRow.due_at.is_not(None)
    session.execute(update(BusyUserRow).where(*waiting).values(due_at=Now() + DAY))


@task("tabulate", Priority.REPORT, line=PARTITIONS, on_failure=_start_afresh)
def tabulate(job: RunningJob) -> None:
    turn = Turn(job)
    try:
        compact(job, catch_up(job, turn.let_others_pass).stored)
    except TurnOver:
        with job.finish() as session:
            tabulate.enqueue(session, job.claim.dataset_pk, turn=turn.number + 1)
    else:
        with job.finish():
            pass


@sweep
def catch_up_when_far_behind(database: Database) -> None:
    is_wholesale = exists().where(
        ChangeRow.dataset_pk == DatasetRow.pk, ChangeRow.journey_keys.is_(None)
    )
    is_far = DatasetRow.revision - DatasetRow.segments_revision >= MOST_BEHIND
    has_waited = exists().where(
        BusyUserRow.dataset_pk == DatasetRow.pk, BusyUserRow.due_at <= Now()
    )
    is_due = or_(is_far, is_wholesale, has_waited, DatasetRow.unread_rows >= MOST_UNREAD)
    query = select(DatasetRow.pk).where(DatasetRow.name.is_not(None), is_due)
    with database.read() as session:
        due = [
            pk for pk in session.scalars(query).all() if not queue.in_line(session, pk, PARTITIONS)
        ]
    for dataset_pk in due:
        with database.write() as session:
            dataset = datasets.lock(session, dataset_pk)
            if dataset and dataset.name and not queue.in_line(session, dataset_pk, PARTITIONS):
                tabulate.enqueue(session, dataset_pk)


def _without_changed(
    job: RunningJob, reading: Session, changes: partitions.Changes
) -> tuple[list[Stored], Ints]:
    """Returns the partitions without the journeys that are out of date, and the keys that they
    lack."""
    dataset_pk = job.claim.dataset_pk
    dataset_keys = partitions.keys_of(reading, dataset_pk)
    wanted: Ints = np.empty(0, np.int64)
    if changes.is_wholesale:
        wanted = _sorted(journeys.visible_keys(reading, dataset_pk, 0))
    is_lacking, newest = np.ones(len(wanted), np.bool_), 0
    after, worn = [], []
    for one in job.checkpointed(partitions.contents(reading, dataset_keys)):
        live, newest = one.live & ~_are_among(one.keys, changes.keys), max(newest, one.keys.max())
        if changes.is_wholesale:
            live &= _are_among(one.keys, wanted)
            is_lacking[np.searchsorted(wanted, one.keys[live])] = False
        after.append(replace(one, live=live).summary())
        if (live != one.live).any():
            worn.append(after[-1])
    if worn:
        with job.write() as session:
            for stored in worn:
                partitions.set_live(session, stored)
    if changes.is_wholesale:
        missing = wanted[is_lacking]
    else:
        changed = changes.keys[changes.keys <= newest].tolist()
        missing = _sorted(journeys.visible_keys(reading, dataset_pk, int(newest), changed))
    return [one for one in after if one.live.any()], missing


def _sorted(keys: Iterable[int]) -> Ints:
    listed = np.fromiter(keys, np.int64)
    listed.sort()
    return listed


def _are_among(keys: Ints, ordered: Ints) -> Bools:
    return np.asarray(ordered.searchsorted(keys) != ordered.searchsorted(keys, side="right"))


def _cut(frames: Iterable[tuple[pl.DataFrame, Fields]]) -> Iterator[Partition]:
    """Cuts the rows into partitions, and keeps each user's stitched journeys together."""
    waiting, fields = None, Fields()
    user = pl.when(pl.col("lookback").is_not_null()).then("user_id")
    touches = pl.col("eligible_touches").cum_sum().shift(fill_value=0)
    is_past = (pl.int_range(pl.len()) >= MOST_JOURNEYS) | (touches >= MOST_TOUCHES)
    starts_next = is_past & (user != user.shift()).fill_null(True)
    for rows, more in frames:
        waiting, fields = rows if waiting is None else pl.concat([waiting, rows]), fields | more
        while (cut := waiting.select(starts_next.arg_true().first()).item()) is not None:
            yield _partition_of(waiting[:cut], fields)
            waiting = waiting[cut:]
    if waiting is not None:
        yield _partition_of(waiting, fields)


def _partition_of(rows: pl.DataFrame, fields: Fields) -> Partition:
    """Returns the rows as one partition. Each load may have its own form of touches."""
    form = pl.when(pl.col("load_pk").is_in([pk for pk, own in fields.items() if own])).then(
        "load_pk"
    )
    forms = rows.with_columns(form=form).partition_by("form")
    parts = [Partition.of_rows(some, fields[some["load_pk"][0]]) for some in forms]
    return parts[0] if len(parts) == 1 else Partition.joined(parts)


def _fullness(stored: Stored) -> float:
    return max(stored.span.journeys / MOST_JOURNEYS, stored.touches / MOST_TOUCHES)
