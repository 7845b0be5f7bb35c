"""A job's passes over the partitions, which keep the scores and the subtotals that they work
out."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from swanpath.columnar.partition import Partition
from swanpath.columnar.passes import CachedPartitions, Pass, Result
from swanpath.jobs.running import RunningJob
from swanpath.reports import totals
from swanpath.schemas.datasets import Lookback
from swanpath.storage import partitions as stored_partitions
from swanpath.storage.database import in_chunks
from swanpath.storage.partitions import Store, Stored
from swanpath.tasks import partitions

if TYPE_CHECKING:
    from swanpath.attribution.scoring import Scorer

_OF_A_PASS = "pass "
_KEPT_PASSES = 24
_PARTITIONS_PER_FETCH = 50


@dataclass(frozen=True)
class JobPartitions(CachedPartitions):
    """A store's partitions with some lookbacks, and with a scorer's ads and some of its scores."""

    job: RunningJob
    store: Store
    lookbacks: Sequence[Lookback]
    scorer: "Scorer | None"
    score_names: Sequence[str]
    # Called after slow work that has been kept, unless that was the last.
    between_steps: Callable[[], None]

    def __iter__(self) -> Iterator[Partition]:
        for stored in self.store.partitions:
            partition = partitions.read(self.job, self.store, stored, self.score_names)
            before = dict(partition.scores)
            yield self.viewed(partition)
            self._keep(stored, partition.scores_since(before), {})

    def each(
        self, one: Pass[Any, Result], context: str, scorer: "Scorer | None"
    ) -> Iterator[Result]:
        every, work = self.store.partitions, one.given(context, scorer)
        if len(every) == 1:
            # Any write would put its one result out of date.
            yield from map(work, self)
            return
        whose = scorer and (scorer.model_id, scorer.is_early)
        asked = [totals.FORMAT, one.name, context, whose, [x.model_dump() for x in self.lookbacks]]
        name = _OF_A_PASS + hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:32]
        is_new = False
        for some in in_chunks(every, _PARTITIONS_PER_FETCH):
            with self.job.database.read() as session:
                kept = stored_partitions.kept(session, self.store.dataset.pk, name, some)
            for stored in some:
                data = kept.get(stored.first_slot)
                is_new |= data is None
                yield one.result_type.from_bytes(data or self._work_out(stored, name, work))
        if is_new:
            with self.job.write() as session:
                stored_partitions.keep_newest(
                    session, self.store.dataset.pk, _OF_A_PASS, _KEPT_PASSES
                )

    def viewed(self, partition: Partition) -> Partition:
        partition = partition.with_lookbacks(self.lookbacks)
        return (
            replace(partition, ads=self.scorer.ads)
            if self.scorer and self.scorer.ads
            else partition
        )

    def _work_out(self, stored: Stored, name: str, work: Callable[[Partition], Result]) -> bytes:
        partition = partitions.read(self.job, self.store, stored, self.score_names)
        before = dict(partition.scores)
        data = work(self.viewed(partition)).to_bytes()
        self._keep(stored, partition.scores_since(before), {name: data})
        return data

    def _keep(self, stored: Stored, scores: dict[str, bytes], results: dict[str, bytes]) -> None:
        if not (scores or results):
            return
        claim = self.job.claim
        with self.job.write_in_turn() as session:
            stored_partitions.keep(session, claim.dataset_pk, stored, results)
            stored_partitions.keep(
                session, claim.dataset_pk, replace(stored, stamp=""), scores, claim.model_pk
            )
        if stored is not self.store.partitions[-1]:
            self.between_steps()
