"""An import, which is staged in short transactions and published in one."""

import itertools
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import polars as pl
from pydantic_core import to_json
from sqlalchemy.orm import Session

from swanpath.domain.errors import Conflict, InvalidInput, SwanpathError
from swanpath.domain.journey import Journey
from swanpath.domain.training import UNFINISHED, Status
from swanpath.ingest.columns import familiarity
from swanpath.ingest.diagnostics import Diagnostics
from swanpath.ingest.features import FeatureUse
from swanpath.ingest.files.opening import open_table
from swanpath.ingest.packing import linked_ids
from swanpath.ingest.reading import Reading, understanding_of
from swanpath.ingest.stitching import Stitched, stitch
from swanpath.jobs.registry import Priority, task
from swanpath.jobs.running import RunningJob
from swanpath.runtime.process import scratch_folder
from swanpath.schemas.imports import MOST_LISTED, Mapping, Outcome
from swanpath.schemas.values import whole_if_so
from swanpath.storage import (
    bulk,
    datasets,
    erasure,
    events,
    features,
    imports,
    journeys,
    links,
    loads,
    partitions,
    stitching,
)
from swanpath.storage.events import Overlap
from swanpath.storage.loads import LoadChange, View
from swanpath.storage.tables import EventRow, ImportRow, JobRow, JourneyRow, LinkRow, LoadRow
from swanpath.tasks.cleaning import BULK, bulk_jobs, tidy
from swanpath.tasks.restitching import Restitching

ROWS_PER_WRITE = 25_000

_SECONDS_BETWEEN_PROGRESS = 0.5


def mark_running(session: Session, job: JobRow) -> None:
    session.get_one(ImportRow, job.import_pk).status = "running"


def record_failure(session: Session, job: JobRow, error: SwanpathError) -> None:
    row = session.get_one(ImportRow, job.import_pk)
    # An import that could not be undone is still in effect.
    imports.end(session, row, "failed" if row.status in UNFINISHED else row.status, error)
    tidy.enqueue(session, job.dataset_pk)


@task("import", Priority.IMPORT, line=BULK, on_start=mark_running, on_failure=record_failure)
def run_import(job: RunningJob) -> None:
    Import(job).run()


class Import:
    def __init__(self, job: RunningJob) -> None:
        with job.write() as session:
            self._job, self._row = job, session.get_one(ImportRow, job.claim.import_pk)
            self._load_pk = loads.staged(session, self._row.dataset_pk, "imported", job.claim.pk)
            self._cut = stitching.cut_of(self._row.dataset)
        self._replaces = self._row.mode == "replace"
        self._change = LoadChange(show=[self._load_pk], hide_all=self._replaces)
        self._restitching = Restitching(job, self._change)
        self._outcome, self._diagnostics = Outcome(), Diagnostics()
        self._overlaps: list[Overlap] = []
        self._erased: list[str] = []
        self._reported_at = time.monotonic()

    def run(self) -> None:
        with scratch_folder() as folder:
            try:
                self.publish(self.stage(folder))
            except (InvalidInput, Conflict) as error:
                self.refuse(error)

    def stage(self, scratch: Path) -> Reading:
        mapping = Mapping.model_validate(self._row.mapping)
        table = open_table(self._fetch(scratch / "upload"), scratch, mapping, familiarity(mapping))
        self._outcome.understood = understood = understanding_of(table)
        with self._job.database.read() as session:
            destination = imports.destination(session, self._row.dataset, self._replaces)
        reading = Reading(table, mapping, destination, self._diagnostics)
        reading.describe(understood)
        with self._job.write() as session:
            session.get_one(LoadRow, self._load_pk).touch_fields = reading.touch_fields

        of_events = reading.layout.shape == "events"
        target, end, stored = (EventRow, 0.8, 0) if of_events else (JourneyRow, 0.98, 0)
        read, written = self._progress(0.05, end / 3), self._progress(end / 3, end)
        has_given_ids = "event_id" in reading.layout.columns
        with (
            closing(reading.batches(table.values(), scratch, read)) as batches,
            ThreadPoolExecutor(1) as pool,
        ):
            # One batch is stitched while the next is written.
            stitched = pool.submit(Stitched)
            for batch, done in batches:
                batch = self._to_store(batch, of_events)
                if of_events:
                    of_new_users, orders = self._store_events(batch, has_given_ids)
                    self._store_stitched(stitched.result())
                    stitched = pool.submit(stitch, of_new_users, self._cut, orders)
                else:
                    self._store_journeys(batch)
                stored += len(batch)
                written(done)
            self._store_stitched(stitched.result())
        self._require_good_rows()
        if not stored:
            self._found_nothing()
        with self._job.database.write() as session:
            for table_row in {target, JourneyRow, LinkRow}:
                bulk.update_statistics(session, table_row)
        self._outcome.events = stored if of_events else 0
        return reading

    def publish(self, reading: Reading) -> None:
        restitching = self._restitching
        restitching.list_linked_in(self._load_pk)
        restitching.stage_listed(self._progress(0.8, 0.98))
        with self._job.database.read() as session:
            self._judge(session, reading.layout.shape)
        uses = {name: FeatureUse(kind, name) for name, kind in reading.kinds.items()}
        with restitching.flipping() as session:
            row = session.get_one(ImportRow, self._row.pk)
            datasets.adopt_currency(session, row.dataset, reading.currency)
            if self._replaces:
                if loads.displace_all(session, row.dataset_pk, by=self._load_pk):
                    row.displaced_kinds = features.kinds(session, row.dataset_pk)
                features.reset(session, row.dataset_pk, reading.kinds)
            else:
                features.register(session, row.dataset_pk, uses, replaced_ids=())
            partitions.note_written(session, row.dataset_pk, self._diagnostics.rows)
            row.load_pk, row.progress = self._load_pk, 1
            self._end(session, row, "ready")

    def refuse(self, error: SwanpathError) -> None:
        self._outcome.events = self._outcome.journeys = self._outcome.conversions = 0
        with self._job.write() as session:
            row = session.get_one(ImportRow, self._row.pk)
            self._end(session, row, "failed", error)
            tidy.enqueue(session, row.dataset_pk)

    def _fetch(self, file: Path) -> Path:
        with file.open("wb") as target:
            for number in itertools.count():
                with self._job.database.read() as session:
                    if (data := imports.chunk(session, self._row, number)) is None:
                        break
                target.write(data)
        if file.stat().st_size != self._row.size:
            raise InvalidInput("The server stopped while it stored the file. Send it again.")
        return file

    def _to_store(self, batch: pl.DataFrame, of_events: bool) -> pl.DataFrame:
        return batch

    def _found_nothing(self) -> NoReturn:
        told = ["The file has nothing to import.", *self._diagnostics.warnings]
        raise InvalidInput(" ".join(told))

    @contextmanager
    def _writing(self, rows: pl.DataFrame) -> Iterator[tuple[Session, pl.DataFrame]]:
        """Yields a transaction, and the rows without those of erased users."""
        self._require_good_rows()
        with self._job.write_in_turn() as session:
            self._erased = erased_users(session, self._job.claim.pk)
            yield session, _without(rows, self._erased)

    def _store_journeys(self, batch: pl.DataFrame) -> None:
        for some in batch.iter_slices(ROWS_PER_WRITE):
            with self._writing(some) as (session, rows):
                bulk.append(session, JourneyRow, rows, self._row.dataset_pk, self._load_pk)
        self._count(batch["count"].sum(), batch.filter("converted")["count"].sum())

    def _store_events(
        self, batch: pl.DataFrame, has_given_ids: bool
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Stores a batch that holds all rows of its users. Returns the rows of users who are new to
        the dataset, and the orders. The other users are listed, to be read back."""
        stale: set[str] = set()
        for some in batch.iter_slices(ROWS_PER_WRITE):
            with self._writing(some) as (session, rows):
                stale |= self._append_events(session, rows, has_given_ids)
        batch = _without(batch, self._erased).filter(pl.col("id").is_last_distinct())
        is_stale = pl.col("user_id").is_in(pl.Series(list(stale), dtype=pl.String).implode())
        return batch.remove(is_stale), batch.drop_nulls("order_id")

    def _store_stitched(self, stitched: Stitched) -> None:
        for some in stitched.journeys.iter_slices(ROWS_PER_WRITE):
            with self._writing(some) as (session, rows):
                self._restitching.add_journeys(session, rows)
        self._restitching.note_busy(stitched.busy)

    def _append_events(self, session: Session, rows: pl.DataFrame, has_given_ids: bool) -> set[str]:
        """Returns the users whom it has listed."""
        dataset_pk = self._row.dataset_pk
        view = loads.view(session, dataset_pk, self._change)
        overlap = events.overlap(session, view, self._load_pk, rows, has_given_ids)
        bulk.append(session, EventRow, rows, dataset_pk, self._load_pk)
        links.add(session, dataset_pk, self._load_pk, linked_ids(rows))
        users = rows["user_id"].unique(maintain_order=True).to_list()
        stale = overlap.users | links.linked_among(session, view, users)
        stitching.mark_stale(session, dataset_pk, stale)
        self._overlaps.append(replace(overlap, users=set()))
        return stale

    def _judge(self, session: Session, shape: str) -> None:
        if shape == "events":
            _tally(self._overlaps, self._diagnostics)
            totals = journeys.totals_of_load(session, self._restitching.load_pk)
            self._count(totals.journeys, totals.conversions)
            if not totals.conversions:
                self._diagnostics.warn(imports.NO_CONVERSIONS)
            untouched = journeys.totals_of_load(session, self._restitching.load_pk, touches=0)
            if untouched.conversions > totals.conversions / 2:
                self._diagnostics.warn(imports.FEW_TOUCHED)
        else:
            view = loads.view(session, self._row.dataset_pk, LoadChange(hide_all=self._replaces))
            _judge_journeys(session, view, self._load_pk, shape, self._diagnostics)

    def _count(self, people: Any, conversions: Any) -> None:
        self._outcome.journeys = whole_if_so(self._outcome.journeys + people)
        self._outcome.conversions = whole_if_so(self._outcome.conversions + conversions)

    def _require_good_rows(self, allowed: int = 0) -> None:
        count = self._diagnostics.rejected_rows
        if count > allowed and self._row.on_error == "fail":
            first = self._diagnostics.rejected[0]
            raise InvalidInput(
                f"{first.reason}.", f"line {first.line}", code="bad-rows", rows=count
            )

    def _progress(self, start: float, end: float) -> Callable[[float], None]:
        def report(share: float) -> None:
            self._job.checkpoint()
            # With a full list of bad rows, reading on would tell the user nothing more.
            self._require_good_rows(allowed=MOST_LISTED)
            if time.monotonic() - self._reported_at > _SECONDS_BETWEEN_PROGRESS:
                with self._job.write() as session:
                    row = session.get_one(ImportRow, self._row.pk)
                    row.progress = max(row.progress, start + share * (end - start))
                    row.result = {"rows": self._diagnostics.rows}
                self._reported_at = time.monotonic()

        return report

    def _end(
        self, session: Session, row: ImportRow, status: Status, error: SwanpathError | None = None
    ) -> None:
        erased = erased_users(session, self._job.claim.pk)
        self._diagnostics.copy_to(self._outcome)
        row.result = self._outcome.model_dump(mode="json")
        imports.end(session, row, status, error)
        erasure.blank_quotes(row, erased)


def _without(rows: pl.DataFrame, erased: list[str]) -> pl.DataFrame:
    """Returns the rows without the erased users' events, or any that carry one of their ids."""
    if not erased:
        return rows
    carried = pl.col("body").str.json_path_match("$.ids").fill_null("")
    quoted = [to_json(one).decode() for one in erased]
    return rows.remove(pl.col("user_id").is_in(erased) | carried.str.contains_any(quoted))


def _tally(overlaps: Sequence[Overlap], diagnostics: Diagnostics) -> None:
    diagnostics.tally(
        "Duplicate events, which were stored before and count once",
        sum(one.again for one in overlaps),
    )
    diagnostics.tally(
        "Updated events, which were stored before with another value or other details",
        sum(one.updated for one in overlaps),
    )
    diagnostics.tally(
        "Events that replace one with the same id but another user or time (if the ids are "
        "mere row numbers, undo this import and map `event_id` to null)",
        sum(one.changed for one in overlaps),
    )
    diagnostics.tally(
        "Conversions that repeat an order's id, so that their values were not added",
        sum(one.repeated_orders for one in overlaps),
    )


def _judge_journeys(
    session: Session, view: View, load_pk: int, shape: str, diagnostics: Diagnostics
) -> None:
    """Checks and counts the journeys that the import replaces in `view`."""
    covered, stitched_id = journeys.count_replaced(session, view, load_pk)
    if not covered:
        return
    if stitched_id is not None:
        raise journeys.only_through_events(stitched_id)
    if shape == "touches":
        _require_whole_journeys(journeys.replaced_pairs(session, view, load_pk))
    if shape == "paths" and journeys.replaces_half_a_path(session, view, load_pk):
        raise Conflict(
            "The dataset holds other counts for these paths, and the file would replace only "
            "some of them. Use mode=replace; or, to add up two periods, give the tables a date "
            "column or join them into one file.",
            code="partial-paths",
        )
    diagnostics.tally(
        "Journeys that replace a stored one with the same id or path, and are not added to it",
        covered,
    )


def _require_whole_journeys(pairs: Iterable[tuple[Journey, Journey]]) -> None:
    """Refuses journeys that are only a part of the stored ones, as in exports cut by date."""
    for old, new in pairs:
        before, now = (one.touches[0].time if one.touches else math.inf for one in (old, new))
        if before is not None and now is not None and before < now:
            raise Conflict(
                f"The file lacks the first touches of the stored journey {old.id!r}. "
                "Put all of a journey's rows in one file; or import both files as events, "
                "with `user_id` mapped to the journey's id and `journey_id` to null.",
                code="partial-journeys",
            )


def exclude_from_imports(session: Session, dataset_pk: int, ids: Collection[str]) -> list[str]:
    """Tells the waiting imports to skip those ids. The ids are kept with each job, and so for no
    longer than the file that may hold them."""
    jobs = [job for job in bulk_jobs(session, dataset_pk) if job.import_pk and job.kind != "undo"]
    for job in jobs:
        job.arguments = job.arguments | {"erased": [*erased_users(session, job.pk), *sorted(ids)]}
    return [session.get_one(ImportRow, job.import_pk).id for job in jobs]


def erased_users(session: Session, job_pk: int) -> list[str]:
    return list(session.get_one(JobRow, job_pk).arguments.get("erased", []))
