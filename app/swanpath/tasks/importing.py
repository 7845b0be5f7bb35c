"""An import, which is staged in short transactions and published in one; and its undoing."""

import itertools
import math
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import closing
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
    segments,
)
from swanpath.storage.loads import Change, View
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
        self._replaces = self._row.mode == "replace"
        self._outcome, self._diagnostics = Outcome(), Diagnostics()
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
        target, end, stored = (EventRow, 0.6, 0) if of_events else (JourneyRow, 0.98, 0)
        read, written = self._progress(0.05, end / 2), self._progress(end / 2, end)
        with closing(reading.batches(table.chunks(), scratch, read)) as batches:
            for batch, done in batches:
                batch = self._to_store(batch, of_events)
                for rows in batch.iter_slices(ROWS_PER_WRITE):
                    self._require_good_rows()
                    with self._job.write_in_turn() as session:
                        erased = erased_users(session, self._job.claim.pk)
                        kept = _without(rows, erased) if erased else rows
                        bulk.append(session, target, kept, self._row.dataset_pk, self._load_pk)
                        if of_events:
                            links.add(
                                session, self._row.dataset_pk, self._load_pk, linked_ids(kept)
                            )
                stored += len(batch)
                if not of_events:
                    self._count(batch["count"].sum(), batch.filter("converted")["count"].sum())
                written(done)
        self._require_good_rows()
        if not stored:
            self._found_nothing()
        with self._job.database.write() as session:
            bulk.update_statistics(session, target)
            bulk.update_statistics(session, LinkRow)
        self._outcome.events = stored if of_events else 0
        return reading

    def publish(self, reading: Reading) -> None:
        change = Change(show=[self._load_pk], hide_all=self._replaces)
        restitching = Restitching.of_users_in(
            self._job, change.show, change, self._progress(0.6, 0.98)
        )
        with self._job.database.read() as session:
            self._judge(session, change, restitching.load_pk, reading.layout.shape)
        uses = {name: FeatureUse(kind, name) for name, kind in reading.kinds.items()}
        with restitching.flipping() as session:
            row = session.get_one(ImportRow, self._row.pk)
            datasets.adopt_currency(row.dataset, reading.currency)
            if self._replaces:
                if loads.displace_all(session, row.dataset_pk, by=self._load_pk):
                    row.displaced_kinds = features.kinds(session, row.dataset_pk)
                features.reset(session, row.dataset_pk, reading.kinds)
            else:
                features.register(session, row.dataset_pk, uses, replaced_ids=())
            segments.note_written(session, row.dataset_pk, self._diagnostics.rows)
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

    def _judge(self, session: Session, change: Change, stitched_pk: int, shape: str) -> None:
        if shape == "events":
            totals = journeys.totals_of_load(session, stitched_pk)
            self._count(totals.journeys, totals.conversions)
            view = loads.view(session, self._row.dataset_pk, change)
            _judge_events(session, view, self._load_pk, stitched_pk, self._diagnostics)
        else:
            view = loads.view(session, self._row.dataset_pk, Change(hide_all=self._replaces))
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
    """Nor the events that carry one of those ids beside another."""
    carried = pl.col("body").str.json_path_match("$.ids").fill_null("")
    quoted = [to_json(one).decode() for one in erased]
    return rows.remove(pl.col("user_id").is_in(erased) | carried.str.contains_any(quoted))


def _judge_events(
    session: Session, view: View, load_pk: int, stitched_pk: int, diagnostics: Diagnostics
) -> None:
    """`view` is the dataset with the import."""
    conversions = journeys.totals_of_load(session, stitched_pk).conversions
    overlap, tally = events.overlap(session, view, load_pk), diagnostics.tally
    tally("Duplicate events, which were stored before and count once", overlap.again)
    tally(
        "Events that replace one with the same id but another user or time (if the ids are "
        "mere row numbers, undo this import and map `event_id` to null)",
        overlap.changed,
    )
    tally(
        "Conversions that repeat an order's id, so that their values were not added",
        overlap.repeated_orders,
    )
    if not conversions:
        diagnostics.warn(imports.NO_CONVERSIONS)
    untouched = journeys.totals_of_load(session, stitched_pk, touches=0).conversions
    if untouched > conversions / 2:
        diagnostics.warn(imports.FEW_TOUCHED)


def _judge_journeys(
    session: Session, view: View, load_pk: int, shape: str, diagnostics: Diagnostics
) -> None:
    """`view` is what will remain of the dataset beside the import."""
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
    """Exports that are cut by date each hold only a part of a journey."""
    for old, new in pairs:
        before, now = (one.touches[0].time if one.touches else math.inf for one in (old, new))
        if before is not None and now is not None and before < now:
            raise Conflict(
                f"The file lacks the first touches of the stored journey {old.id!r}. "
                "Put all of a journey's rows in one file; or import both files as events, "
                "with `user_id` mapped to the journey's id and `journey_id` to null.",
                code="partial-journeys",
            )


@task("undo", Priority.IMPORT, line=BULK, on_failure=record_failure)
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
    assert row.load_pk is not None
    change = Change(show=loads.displaced_by(session, row.load_pk), hide=[row.load_pk])
    view = loads.view(session, row.dataset_pk)
    if row.displaced_kinds is not None and not change.show and row.load_pk in view.shown:
        raise Conflict(
            "What this import replaced is no longer kept, since a later one replaced the dataset "
            "again. Import the earlier file with mode=replace, or delete the dataset.",
            code="cannot-be-undone",
        )
    earlier = (row.displaced_kinds or {}) if change.show else {}
    now = features.kinds(session, row.dataset_pk)
    clashing = [name for name, kind in earlier.items() if now.get(name, kind) != kind]
    if clashing and view.overlaps:
        raise Conflict(
            f"Undoing it would bring back {clashing[0]} as a {earlier[clashing[0]]}, which data "
            "stored since may have in the other kind. Undo the later imports first, or import the "
            "earlier file with mode=replace.",
            code="cannot-be-undone",
        )
    return change


def exclude_from_imports(session: Session, dataset_pk: int, ids: Collection[str]) -> list[str]:
    """The ids are kept with each job, and so for no longer than the file that may hold them."""
    jobs = [
        job for job in bulk_jobs(session, dataset_pk) if job.import_pk and job.kind != undo.kind
    ]
    for job in jobs:
        job.arguments = job.arguments | {"erased": [*erased_users(session, job.pk), *sorted(ids)]}
    return [session.get_one(ImportRow, job.import_pk).id for job in jobs]


def erased_users(session: Session, job_pk: int) -> list[str]:
    return list(session.get_one(JobRow, job_pk).arguments.get("erased", []))
