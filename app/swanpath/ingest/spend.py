"""A spend table as a user sends it: JSON rows, or a file."""

import datetime

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.ingest.cells import Cells, Conventions
from swanpath.ingest.columns import Header, Layout, familiarity
from swanpath.ingest.diagnostics import Diagnostics
from swanpath.ingest.files.opening import open_table
from swanpath.ingest.files.table import Table
from swanpath.runtime.process import scratch_folder
from swanpath.schemas.datasets import Spend
from swanpath.schemas.imports import Mapping


def read_spend(data: bytes, mapping: Mapping) -> tuple[list[Spend], list[str]]:
    """The rows and the warnings. One bad row refuses the file."""
    with scratch_folder() as folder:
        file = folder / "spend"
        file.write_bytes(data)
        table = open_table(file, folder, mapping, familiarity(mapping), pad_rows=True)
        diagnostics = Diagnostics()
        entries = _entries(table, mapping, diagnostics)
    if not entries:
        raise InvalidInput('The file has no rows. To clear the table, send {"rows": []} as JSON.')
    return entries, table.warnings + diagnostics.warnings


def _entries(table: Table, mapping: Mapping, diagnostics: Diagnostics) -> list[Spend]:
    columns = Header(table.header, table.first_rows(), mapping).assign(
        ("date", "channel", "campaign", "cost")
    )
    if not columns.keys() >= {"date", "channel", "cost"}:
        raise InvalidInput(
            "No line names the columns date, channel and cost (campaign is optional)."
        )
    layout = Layout("touches", table.header, columns, features=[])
    conventions = Conventions(table, layout, mapping, diagnostics)
    entries: list[Spend] = []
    for chunk in table.chunks():
        diagnostics.reject(chunk.broken, len(chunk.broken))
        cells = Cells(chunk.cells, layout, conventions)
        days, channel, cost = cells.day("date"), cells.text("channel"), cells.amount("cost")
        cells.require(days, "date")
        cells.require(channel, "channel")
        cells.require(cost, "cost")
        rows = cells.good(
            diagnostics, day=days, channel=channel, campaign=cells.text("campaign"), cost=cost
        )
        for fault in diagnostics.rejected:
            raise InvalidInput(f"line {fault.line}, {fault.reason}")
        if len(entries) + len(rows) > limits.SPEND_ROWS:
            raise InvalidInput(f"A spend table can have {limits.SPEND_ROWS:,} rows.")
        entries += [
            Spend(datetime.date.fromordinal(int(day)), *rest) for day, *rest, _ in rows.iter_rows()
        ]
    return entries
