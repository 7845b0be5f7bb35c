"""An import: read the file, stage what it holds in short transactions, and publish it in one."""

import itertools
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import polars as pl
from sqlalchemy.orm import Session

from swanpath.domain.errors import Conflict, InvalidInput
from swanpath.domain.scratch import scratch_folder
from swanpath.domain.training import Status
from swanpath.ingest.batches import FeatureUse
from swanpath.ingest.columns.header import familiarity
from swanpath.ingest.columns.mapping import Mapping
from swanpath.ingest.files.opening import open_table
from swanpath.ingest.findings import MOST_LISTED, Findings
from swanpath.ingest.outcome import Outcome, Understanding
from swanpath.ingest.reading import Reading
from swanpath.ingest.values import whole_if_so
from swanpath.jobs import forgetting, overlaps, queue
from swanpath.jobs.restitching import Restitching
from swanpath.jobs.running import RunningJob
from swanpath.storage import bulk, erasure, features, imports, journeys, sources
from swanpath.storage.sources import Change
from swanpath.storage.tables import EventRow, ImportRow, JourneyRow, SourceRow

ROWS_PER_WRITE = 25_000

_SECONDS_BETWEEN_PROGRESS = 0.5


def run_import(job: RunningJob) -> None:
    with job.write() as session:
        row = session.get_one(ImportRow, job.claim.import_pk)
        source_pk = sources.staged(session, row.dataset_pk, "imported", job.claim.pk)
    work = _Import(job, row, source_pk)
    with scratch_folder() as folder:
        try:
            work.publish(work.stage(folder))
        except (InvalidInput, Conflict) as error:
            work.refuse(str(error))


class _Import:
    def __init__(self, job: RunningJob, row: ImportRow, source_pk: int) -> None:
        self._job, self._row, self._source_pk = job, row, source_pk
        self._replaces = row.mode == "replace"
        self._outcome, self._findings = Outcome(), Findings()
        self._reported_at = time.monotonic()

    def stage(self, scratch: Path) -> Reading:
        mapping = Mapping.model_validate(self._row.mapping)
        table = open_table(
            self._download(scratch / "upload"), scratch, mapping, familiarity(mapping)
        )
        self._outcome.understood = understood = Understanding.of(table)
        with self._job.database.read() as session:
            destination = imports.destination(session, self._row.dataset, self._replaces)
        reading = Reading(table, mapping, destination, self._findings)
        understood.take(reading.layout, reading.kinds)
        with self._job.write() as session:
            session.get_one(SourceRow, self._source_pk).touch_fields = reading.touch_fields

        of_events = reading.layout.shape == "events"
        target, end, stored = (EventRow, 0.6, 0) if of_events else (JourneyRow, 0.98, 0)
        read, written = self._progress(0.05, end / 2), self._progress(end / 2, end)
        with closing(reading.batches(table.chunks(), scratch, read)) as batches:
            for batch, done in batches:
                for rows in batch.iter_slices(ROWS_PER_WRITE):
                    self._require_good_rows()
                    with self._job.write_in_turn() as session:
                        erased = forgetting.erased_users(session, self._job.claim.pk)
                        kept = rows.remove(pl.col("user_id").is_in(erased)) if erased else rows
                        bulk.append(session, target, kept, self._row.dataset_pk, self._source_pk)
                stored += len(batch)
                if not of_events:
                    self._count(batch["count"].sum(), batch.filter("converted")["count"].sum())
                written(done)
        self._require_good_rows()
        if not stored:
            raise InvalidInput(
                " ".join(["The file has nothing to import.", *self._findings.warnings])
            )
        with self._job.database.write() as session:
            bulk.update_statistics(session, target)
        self._outcome.events = stored if of_events else 0
        return reading

    def publish(self, reading: Reading) -> None:
        change = Change(show=[self._source_pk], hide_all=self._replaces)
        restitching = Restitching.of_users_in(
            self._job, change.show, change, self._progress(0.6, 0.98)
        )
        with self._job.database.read() as session:
            self._judge(session, change, restitching.source_pk, reading.layout.shape)
        uses = {name: FeatureUse(kind, name) for name, kind in reading.kinds.items()}
        with restitching.flipping() as session:
            row = session.get_one(ImportRow, self._row.pk)
            if self._replaces:
                if sources.displace_all(session, row.dataset_pk, by=self._source_pk):
                    row.displaced_kinds = features.kinds(session, row.dataset_pk)
                features.reset(session, row.dataset_pk, reading.kinds)
            else:
                features.register(session, row.dataset_pk, uses, replaced_ids=())
            row.source_pk, row.progress = self._source_pk, 1
            self._end(session, row, "ready")

    def refuse(self, error: str) -> None:
        self._outcome.events = self._outcome.journeys = self._outcome.conversions = 0
        with self._job.write() as session:
            row = session.get_one(ImportRow, self._row.pk)
            self._end(session, row, "failed", error)
            queue.enqueue(session, "tidy", row.dataset_pk)

    def _download(self, file: Path) -> Path:
        with file.open("wb") as target:
            for number in itertools.count():
                with self._job.database.read() as session:
                    if (data := imports.chunk(session, self._row, number)) is None:
                        break
                target.write(data)
        if file.stat().st_size != self._row.size:
            raise InvalidInput("The server stopped while it stored the file. Send it again.")
        return file

    def _judge(self, session: Session, change: Change, stitched_pk: int, shape: str) -> None:
        if shape == "events":
            totals = journeys.totals_of_source(session, stitched_pk)
            self._count(totals.journeys, totals.conversions)
            view = sources.view(session, self._row.dataset_pk, change)
            overlaps.judge_events(session, view, self._source_pk, stitched_pk, self._findings)
        else:
            view = sources.view(session, self._row.dataset_pk, Change(hide_all=self._replaces))
            overlaps.judge_journeys(session, view, self._source_pk, shape, self._findings)

    def _count(self, people: Any, conversions: Any) -> None:
        self._outcome.journeys = whole_if_so(self._outcome.journeys + people)
        self._outcome.conversions = whole_if_so(self._outcome.conversions + conversions)

    def _require_good_rows(self, allowed: int = 0) -> None:
        count = self._findings.rejected_rows
        if count > allowed and self._row.on_error == "fail":
            first = self._findings.rejected[0]
            raise InvalidInput(
                f"{first.reason}. Nothing was stored, and `rejected` lists the bad rows "
                f"({count:,} found). Correct them, or store the rest with on_error=skip.",
                field=f"line {first.line}",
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
                    row.result = {"rows": self._findings.rows}
                self._reported_at = time.monotonic()

        return report

    def _end(
        self, session: Session, row: ImportRow, status: Status, error: str | None = None
    ) -> None:
        erased = forgetting.erased_users(session, self._job.claim.pk)
        self._outcome.take(self._findings)
        row.result = self._outcome.model_dump(mode="json")
        imports.end(session, row, status, error)
        erasure.blank_quotes(row, erased)
