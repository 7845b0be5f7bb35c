"""Works out a report of today's data by settings that the dataset no longer has."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from swanpath.columnar.partition import Partition, Span
from swanpath.columnar.spend import matched
from swanpath.reports.sums import sum_up
from swanpath.reports.totals import Sums
from swanpath.runtime.process import scratch_folder
from swanpath.schemas.datasets import Lookback
from swanpath.storage import events, links, stitching
from swanpath.storage.tables import DatasetRow, Document
from swanpath.tasks.answering import Work, question
from swanpath.tasks.experiments import calibrated

# Above every stored journey's.
_FIRST_KEY = 2**52


@question("recount")
def recount(work: Work) -> Sums:
    query, settings, scorer = work.query, work.arguments["settings"], calibrated(work)
    lookbacks = [Lookback.model_validate(one) for one in settings["lookbacks"] or ()]
    if scorer and (roles := settings.get("channel_roles", {})) != work.state.channel_roles:
        work.state = replace(work.state, channel_roles=roles)
        work.share()
        scorer = work.scorer and work.scorer.with_calibration(scorer.calibration)
    work.state = replace(work.state, lookbacks=lookbacks)
    data = work.data(query.method)
    with work.job.database.read() as session:
        cut = session.get_one(DatasetRow, work.job.claim.dataset_pk).cut
    if data.is_series or all(settings[name] == now for name, now in cut.items()):
        return sum_up(data, query, scorer, with_open=False)
    with scratch_folder() as folder:
        files, spans = list[Path](), []
        for partition in _cut_anew(work, settings):
            files.append(folder / str(len(files)))
            files[-1].write_bytes(partition.to_bytes())
            spans.append(partition.span)

        def partitions() -> Iterator[Partition]:
            for file in work.job.checkpointed(files):
                yield work.viewed(Partition.from_bytes(file.read_bytes(), {}))

        spend = matched(work.state.spend, partitions())
        data = replace(data, partitions=partitions, span=Span.joined(spans), spend=spend)
        return sum_up(data, query, scorer, with_open=False)


def _cut_anew(work: Work, cut: Document) -> Iterator[Partition]:
    """Yields the partitions with events stitched by `cut`. Ready-cut journeys stay as they are."""
    for partition in work.data([]).partitions():
        if len(given := np.flatnonzero(partition.stitched == 0)):
            yield partition.select(given)
    dataset_pk, key, done = work.job.claim.dataset_pk, _FIRST_KEY, set[str]()
    with work.job.database.read() as session:
        view = stitching.view_of_events(session, dataset_pk)
        for users in work.job.checkpointed(events.every_user(session, view)):
            components = links.components(session, view, set(users) - done)
            done.update(components.numbers)
            rows = stitching.stitched_journeys(session, dataset_pk, view, components, cut).journeys
            if len(rows):
                yield Partition.of_rows(rows.with_columns(pk=pl.int_range(key, key + len(rows))))
                key += len(rows)
