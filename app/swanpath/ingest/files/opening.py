"""Tells a file's format by its content, since names and media types are often wrong."""

from dataclasses import replace
from pathlib import Path

from swanpath.domain.errors import InvalidInput
from swanpath.ingest.files.decoding import as_utf_8, head_of, unpacked
from swanpath.ingest.files.delimited import open_delimited
from swanpath.ingest.files.nested import with_nested_columns
from swanpath.ingest.files.parquet import open_parquet
from swanpath.ingest.files.records import STARTS_AS_JSON, open_records
from swanpath.ingest.files.table import Familiarity, Table
from swanpath.schemas.imports import Mapping

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook. Save it as xlsx or CSV",
    b"%PDF": "a PDF. Export the table as CSV or xlsx",
    b"\x1f\x8b": "gzipped twice. Unpack it once",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "packed with xz. Unpack it, or use gzip",
    b"BZh9": "packed with bzip2. Unpack it, or use gzip",
}


def open_table(
    file: Path, scratch: Path, mapping: Mapping, familiarity: Familiarity, pad_rows: bool = False
) -> Table:
    """Opens a file of any format. `scratch` must last as long as the table is read.

    With `pad_rows`, a row that lacks its last cells is not taken for broken.
    """
    return with_nested_columns(
        _table(unpacked(file, scratch), scratch, mapping, familiarity, pad_rows)
    )


def _table(
    file: Path, scratch: Path, mapping: Mapping, familiarity: Familiarity, pad_rows: bool
) -> Table:
    head = head_of(file, 8)
    for start, what in _UNREADABLE.items():
        if head.startswith(start):
            raise InvalidInput(f"The file is {what}.")
    if head.startswith(b"PAR1"):
        return open_parquet(file)
    if head.startswith(b"PK\x03\x04"):
        from swanpath.ingest.files.workbook import open_workbook  # Slow to load.

        return open_workbook(file, mapping.sheet, familiarity)

    file, encoding = as_utf_8(file, scratch, mapping.encoding)
    if STARTS_AS_JSON.match(head_of(file, 4096)):
        table = open_records(file, encoding)
    else:
        table = open_delimited(file, encoding, mapping.separator, familiarity, pad_rows)
    if mapping.encoding is None and not encoding.startswith("utf-"):
        guess = f"The file was read as {encoding.title()}. If accents look wrong, set `encoding`."
        return replace(table, warnings=[guess])
    return table
