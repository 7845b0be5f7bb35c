"""Stores a file's rows in a load that is not shown, however many they are.

A request places its rows by looking their ids up. For a file, that is done for all ids at once, in
the order of their keys. Requests go on meanwhile, and leave the keys that they touch to be checked.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl
from sqlalchemy.orm import Session

from swanpath.domain import limits
from swanpath.ingest import spill
from swanpath.ingest.frames import SLOT, filled
from swanpath.ingest.spill import Spill
from swanpath.jobs.running import RunningJob
from swanpath.storage import index, loads, pieces, placing
from swanpath.storage.index import ENTRIES, EVENT, OTHER, ROLE, TIE
from swanpath.storage.tables import DatasetRow
from swanpath.tasks.cleaning import fold_loose

# A load takes a block of serial numbers as it begins, so that what is posted meanwhile is newer.
_SERIALS = 2**33
_SAMPLED_ONE_IN = 100
_MOST_BUCKETS = 4_000
_VERSIONS_AT_ONCE = 20_000
# So few can be checked in the transaction that publishes the load.
_LAST_RECHECKS = 20


class Staging:
    def __init__(self, job: RunningJob) -> None:
        self._job, self._dataset_pk = job, job.claim.dataset_pk
        with job.write() as session:
            self.load_pk = loads.staged(session, self._dataset_pk, job.claim.pk)
            dataset = session.get_one(DatasetRow, self._dataset_pk)
            self._first_serial, dataset.serials = dataset.serials, dataset.serials + _SERIALS
        self.rows = self._size = self._entry_count = 0
        self._files: list[Path] = []
        self._sample: list[pl.DataFrame] = []
        self._hubs: list[str] = []
        # Whether each batch's slots follow those of the last.
        self._is_in_order = True

    def store(
        self, batches: Iterator[pl.DataFrame], scratch: Path, progress: Callable[[float], None]
    ) -> None:
        """Stores batches that each hold all rows of their users."""
        self._entries = Spill(scratch)
        for rows in filter(len, batches):
            self._set_aside(rows, scratch)
        if self.rows:
            moves = self._plan()
            self._write_rows(moves, scratch, progress)
            self._settle(self._write_index(moves))

    def catch_up(self, session: Session) -> bool:
        """Checks the keys of some requests that came meanwhile. Returns whether none is left."""
        keys, has_more = placing.take_rechecks(session, self._dataset_pk, _LAST_RECHECKS)
        view, entries = (
            loads.view(session, self._dataset_pk),
            index.find(session, self._dataset_pk, keys),
        )
        placing.move(session, view, placing.moves_for(entries), entries)
        placing.cover(session, view, entries.filter(ROLE == EVENT)["key"].to_numpy())
        return not has_more

    def _set_aside(self, rows: pl.DataFrame, scratch: Path) -> None:
        with self._job.write() as session:
            serial = self._first_serial + self.rows
            rows = placing.numbered(session, self._dataset_pk, filled(rows), self.load_pk, serial)
        with self._job.database.read() as session:
            self._is_in_order &= not index.runs(session, self._dataset_pk)
            rows = placing.in_known_slots(session, self._dataset_pk, rows)
        entries = placing.entries_of(rows)
        self._entries.add(entries, entries["key"].to_numpy())
        self._files.append(scratch / f"rows-{len(self._files)}")
        rows.write_ipc(self._files[-1], compression="lz4")
        self._sample.append(
            pl.DataFrame(
                {SLOT: rows[SLOT].to_numpy().repeat(pieces.sizes(rows))[::_SAMPLED_ONE_IN]}
            )
        )
        self.rows, self._size = self.rows + len(rows), self._size + int(pieces.sizes(rows).sum())
        self._entry_count += len(entries)

    def _plan(self) -> pl.DataFrame:
        """Returns where the new rows of some slots are to go instead, to be with all that they
        share a tie with."""
        found = []
        for own in self._own_entries(find_hubs=True):
            own = own.filter(ROLE == TIE)
            stored = self._find(own)
            found.append(placing.contested(pl.concat([own, stored])))
        with self._job.write() as session:
            loads.add_hubs(session, self.load_pk, self._hubs)
        return placing.moves_for(pl.concat(found))

    def _write_rows(
        self, moves: pl.DataFrame, scratch: Path, progress: Callable[[float], None]
    ) -> None:
        batches: Iterator[tuple[pl.DataFrame, float]] = (
            (placing.moved(_taken(file), moves), done / len(self._files))
            for done, file in enumerate(self._files, 1)
        )
        if len(self._files) > 1 and (len(moves) or not self._is_in_order):
            slots = placing.moved(pl.concat(self._sample), moves)[SLOT].sort()
            step = max(spill.ROWS_PER_BATCH // _SAMPLED_ONE_IN // 2, len(slots) // _MOST_BUCKETS, 1)
            by_slot = Spill(
                scratch, slots.gather_every(step).unique(maintain_order=True).to_numpy()
            )
            for rows, _ in self._job.checkpointed(batches):
                by_slot.add(rows, rows[SLOT].to_numpy())
            batches = by_slot.batches()
        for rows, done in batches:
            with self._job.write_in_turn() as session:
                view = loads.view(session, self._dataset_pk)
                (pieces.add_loose if self._size < pieces.LOOSE_SIZE else pieces.place)(
                    session, view, rows
                )
            progress(done)

    def _write_index(self, moves: pl.DataFrame) -> pl.DataFrame:
        """Returns the entries of the keys that are now in several slots."""
        run, found, waiting = None, [], ENTRIES.to_frame()
        if self._entry_count > index.SMALL_RUN:
            with self._job.write() as session:
                run = index.new_run(session, self._dataset_pk, self._entry_count)
        for own in self._own_entries():
            own = placing.moved(own, moves)
            stored = self._find(own.filter(ROLE != OTHER))
            found.append(placing.contested(pl.concat([own, stored])))
            waiting = pl.concat([waiting, own])
            if run is not None and len(waiting):
                # The next batch may have more of the last page.
                pages = run.pages_of(waiting["key"].to_numpy())
                with self._job.write_in_turn() as session:
                    index.write(session, run, waiting.filter(pages < pages.max()))
                waiting = waiting.filter(pages == pages.max())
        with self._job.write() as session:
            if run is None:
                index.add(session, self._dataset_pk, waiting)
            else:
                index.write(session, run, waiting)
        return pl.concat(found)

    def _settle(self, entries: pl.DataFrame) -> None:
        """Joins the stored people whom the file ties together, and covers the events that it
        moves."""
        moves, ties = placing.moves_for(entries), entries.filter(ROLE == TIE)
        while len(moves):
            with self._job.write_in_turn() as session:
                is_next = pieces.is_in(
                    SLOT, pieces.first_few(session, self._dataset_pk, moves[SLOT], 4)
                )
                placing.move(session, self._quiet_view(session), moves.filter(is_next), ties)
            moves = moves.remove(is_next)
            self._fold_if_due()
        for some in (
            entries.filter(ROLE == EVENT)
            .sort(SLOT)
            .unique("key", maintain_order=True)
            .iter_slices(_VERSIONS_AT_ONCE)
        ):
            with self._job.write_in_turn() as session:
                placing.cover(session, self._quiet_view(session), some["key"].to_numpy())
            self._fold_if_due()

    def _quiet_view(self, session: Session) -> loads.View:
        """Returns a view whose writes leave nothing to be checked again."""
        return replace(loads.view(session, self._dataset_pk), staged=[])

    def _fold_if_due(self) -> None:
        with self._job.database.read() as session:
            size = sum(piece.size for piece in pieces.loose(session, self._dataset_pk))
        if size >= 4 * pieces.LOOSE_SIZE:
            fold_loose(self._job)

    def _own_entries(self, find_hubs: bool = False) -> Iterator[pl.DataFrame]:
        for entries, _ in self._job.checkpointed(self._entries.batches(again=find_hubs)):
            if "other_id" in entries:
                if find_hubs:
                    crowds = entries["other_id"].drop_nulls().value_counts()
                    crowds = crowds.filter(pl.col("count") > limits.LINKS_PER_ID)
                    self._hubs.extend(crowds["other_id"])
                entries = entries.remove(pieces.is_in("other_id", self._hubs))
            yield entries.select(list(ENTRIES))

    def _find(self, entries: pl.DataFrame) -> pl.DataFrame:
        with self._job.database.read() as session:
            return index.find(session, self._dataset_pk, entries["key"].to_numpy())


def _taken(file: Path) -> pl.DataFrame:
    rows = pl.read_ipc(file.read_bytes())
    file.unlink()
    return rows
