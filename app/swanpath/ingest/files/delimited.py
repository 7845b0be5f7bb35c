"""CSV and its kin, with any separator."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.ingest.files import table
from swanpath.ingest.files.decoding import AS_NUL, BLOCK_BYTES, HOLDS_NUL, NOT_TEXT, too_long
from swanpath.ingest.files.table import Chunk, Familiarity, Row, Table
from swanpath.schemas.imports import Rejection

_SEPARATORS = ",;\t|"
# Bounds the search for a closing quote, which every bad line starts anew.
_LINES_IN_A_ROW = 200
_BAD_QUOTES = "a quote is not closed, or text follows the closing one; double a quote in a cell"

csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))


def open_delimited(
    file: Path, encoding: str, separator: str | None, familiarity: Familiarity, pad_rows: bool
) -> Table:
    candidates = []
    with file.open("rb") as opened:
        for mark in separator or _SEPARATORS:
            opened.seek(0)
            lines = _Lines(opened, mark, done=0)
            for _ in range(table.HEADER_WITHIN):
                if (text := next(lines, None)) is None:
                    break
                cells = [cell.strip() for cell in _loosely_split(text, mark)]
                known, filled = table.header_rank(cells, familiarity)
                candidates.append(((known, filled, -lines.number), cells, mark, opened.tell()))
    if not any(any(cells) for _, cells, _, _ in candidates):
        raise InvalidInput("The file is empty.")
    (*_, above), header, separator, start = max(candidates, key=lambda one: one[0])
    if any("\0" in name for name in header):
        raise InvalidInput(NOT_TEXT)
    while not header[-1]:
        header.pop()
    table.require_few_columns(len(header))
    return Table(
        "csv",
        header,
        lambda: _chunks(file, start, -above, header, separator, pad_rows),
        encoding,
        separator,
    )


def _loosely_split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _chunks(
    file: Path, start: int, line: int, header: list[str], separator: str, pad_rows: bool
) -> Iterator[Chunk]:
    size = file.stat().st_size
    with file.open("rb") as opened:
        opened.seek(start)
        while block := opened.read(BLOCK_BYTES) + opened.readline(limits.LINE_BYTES):
            end = opened.tell()
            cells = _plain_rows(block, len(header), separator)
            if cells is None:
                opened.seek(end - len(block))
                lines = _Lines(opened, separator, done=line)
                rows = _rows(lines, end, len(header), pad_rows)
                yield from table.in_chunks(rows, header, lambda: opened.tell() / size)
                line = lines.number
            else:
                numbers = pl.int_range(line + 1, line + 1 + len(cells), dtype=pl.Int64)
                line += len(cells)
                cells = cells.with_columns(numbers.alias(table.LINE))
                spaces = " \t\v\f".replace(separator, "").encode()
                if not block.isascii() or any(space in block for space in spaces):
                    cells = table.trimmed(cells)
                yield Chunk(table.without_filler(cells, header), [], end / size)


def _plain_rows(block: bytes, width: int, separator: str) -> pl.DataFrame | None:
    """Parses a block at once, or returns None if it has quotes or a line that is no row."""
    half = limits.LINE_BYTES // 2
    long_line = any(
        block.find(b"\n", at, at + half) < 0 for at in range(0, len(block) - half, half)
    )
    if long_line or b'"' in block or b"\0" in block:
        return None
    try:
        cells = pl.read_csv(
            block,
            has_header=False,
            separator=separator,
            quote_char=None,
            schema=table.text_columns(width),
        )
    except pl.exceptions.PolarsError:
        return None
    # A row with too many cells has raised, so with these counts none can have too few.
    codes = np.frombuffer(block, np.uint8)
    lines = np.count_nonzero(codes == ord("\n")) + (not block.endswith(b"\n"))
    whole = len(cells) == lines and np.count_nonzero(codes == ord(separator)) == lines * (width - 1)
    return cells if whole else None


class _Lines:
    """The lines of a file, of which those after a record's first can be put back."""

    def __init__(self, file: BinaryIO, separator: str, done: int) -> None:
        self.file, self.separator, self.number = file, separator, done
        self.taken: list[str] = []
        self.put_back: deque[str] = deque()
        self._spaces_after_quote = re.compile(f'(?<=") +(?=[{re.escape(separator)}\r\n]|$)')

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if len(self.taken) > _LINES_IN_A_ROW:
            raise StopIteration
        text = self.put_back.popleft() if self.put_back else self._read()
        self.number += 1
        self.taken.append(text)
        return text

    def resume_after_first(self) -> None:
        self.put_back.extendleft(reversed(self.taken[1:]))
        self.number -= len(self.taken) - 1

    def _read(self) -> str:
        data = self.file.readline(limits.LINE_BYTES + 1)
        if not data:
            raise StopIteration
        if len(data) > limits.LINE_BYTES:
            raise too_long(self.number + 1)
        text = data.decode(errors=AS_NUL).removeprefix("\ufeff")
        return self._spaces_after_quote.sub("", text) if '" ' in text else text


def _rows(lines: _Lines, end: int, width: int, pad_rows: bool) -> Iterator[Row | Rejection | None]:
    reader = csv.reader(lines, delimiter=lines.separator, skipinitialspace=True, strict=True)
    while lines.put_back or lines.file.tell() < end:
        first = lines.number + 1
        lines.taken.clear()
        try:
            cells = next(reader)
            row = table.fitted(first, cells + [""] * (width - len(cells)) * pad_rows, width)
        except csv.Error:
            row = None if lines.taken[0].startswith("# ") else Rejection(first, _BAD_QUOTES)
        if not isinstance(row, tuple):
            # A stray quote must not take the rows after it along.
            lines.resume_after_first()
        elif any("\0" in text for text in lines.taken):
            row = Rejection(first, HOLDS_NUL)
        yield row
