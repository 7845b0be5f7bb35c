"""Shows what an import would make of a file, from its first rows."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import Journey
from swanpath.ingest.channels import channel_finder
from swanpath.ingest.columns.header import familiarity
from swanpath.ingest.columns.mapping import Mapping
from swanpath.ingest.files.opening import open_table
from swanpath.ingest.files.table import LINE, Chunk, Table
from swanpath.ingest.findings import Findings
from swanpath.ingest.outcome import Preview, Understanding
from swanpath.ingest.packing import unpack_event, unpack_journey
from swanpath.ingest.reading import Destination, Reading
from swanpath.ingest.shown import JourneyOut
from swanpath.ingest.stitching import repeated_orders, stitch
from swanpath.ingest.values import whole_if_so

ROWS = 10_000

_EXAMPLES = 5


def preview(file: Path, scratch: Path, mapping: Mapping, destination: Destination) -> Preview:
    """A file that is no table is refused. Later errors come with what was understood until then."""
    table = open_table(file, scratch, mapping, familiarity(mapping))
    understood, findings = Understanding.of(table), Findings()
    result = Preview(understood=understood)
    try:
        reading = Reading(table, mapping, destination, findings)
        understood.take(reading.layout, reading.kinds)
        fields = reading.touch_fields
        batches = [rows for rows, _ in reading.batches(_first_rows(table), scratch, lambda _: None)]
    except InvalidInput as error:
        batches, fields, result.error = [], None, str(error)
    result.take(findings)
    if batches and understood.shape == "events":
        result.events = sum(map(len, batches))
        journeys = list(_stitched(pl.concat(batches), destination))
    else:
        journeys = [unpack_journey(row, fields) for rows in batches for row in rows.iter_rows()]
    result.journeys = whole_if_so(sum(one.count for one in journeys))
    result.conversions = whole_if_so(sum(one.count for one in journeys if one.converted))
    won, lost = ([one for one in journeys if one.converted == label] for label in (True, False))
    result.examples = list(map(JourneyOut.model_validate, won[:_EXAMPLES] + lost[:_EXAMPLES]))
    return result


def _first_rows(table: Table) -> Iterator[Chunk]:
    wanted = ROWS
    for chunk in table.chunks():
        if len(chunk.cells) + len(chunk.broken) >= wanted:
            last = sorted([*chunk.cells[LINE], *(row.line for row in chunk.broken)])[wanted - 1]
            broken = [row for row in chunk.broken if row.line <= last]
            yield replace(chunk, cells=chunk.cells.filter(pl.col(LINE) <= last), broken=broken)
            return
        wanted -= len(chunk.cells) + len(chunk.broken)
        yield chunk


def _stitched(rows: pl.DataFrame, destination: Destination) -> Iterator[Journey]:
    events = [unpack_event(row) for row in rows.unique("id", keep="last").sort("user_id").rows()]
    repeats = repeated_orders(event for event in events if event.order_id is not None)
    counted = (event for event in events if event.id not in repeats)
    channel_of = channel_finder(destination.rules)
    for _, own in itertools.groupby(counted, key=lambda event: event.user_id):
        yield from stitch(own, destination.lookback, channel_of)
