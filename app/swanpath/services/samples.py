"""A few values of each column of a file, to help someone say what the column means."""

import shutil
from typing import BinaryIO

from swanpath.domain.scratch import scratch_folder
from swanpath.ingest.columns.header import familiarity
from swanpath.ingest.columns.mapping import Mapping
from swanpath.ingest.files.opening import open_table

_VALUES = 3
_CHARACTERS = 60


def column_samples(file: BinaryIO, mapping: Mapping) -> list[list[str]]:
    """In the order of the header."""
    file.seek(0)
    with scratch_folder() as folder:
        with (folder / "upload").open("wb") as copy:
            shutil.copyfileobj(file, copy)
        table = open_table(folder / "upload", folder, mapping, familiarity(mapping))
        rows = table.first_rows()
    columns = (rows[str(place)].str.head(_CHARACTERS) for place in range(len(table.header)))
    return [c.drop_nulls().unique(maintain_order=True).head(_VALUES).to_list() for c in columns]
