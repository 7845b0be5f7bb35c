"""JSON and JSON Lines. Nested objects become columns with dotted names, and lists stay JSON."""

import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.ingest.files import table
from swanpath.ingest.files.decoding import head_of, too_long
from swanpath.ingest.files.table import Chunk, Row, Table
from swanpath.schemas.imports import Rejection

_BEFORE_THE_DATA = re.compile(rb"(\xef\xbb\xbf)?\s*((#|//)[^\n]*\n\s*)*")
STARTS_AS_JSON = re.compile(_BEFORE_THE_DATA.pattern + rb'(\{\s*["}]|\[\s*[\[{\]])')

_WRAPPERS = ("journeys", "events", "batch", "items", "rows", "data")
_BOM = b"\xef\xbb\xbf"
_TOO_DEEP = f"it is nested deeper than the limit of {limits.NESTING} levels"
_THREE_DECIMALS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")

# Each with its line and how far through the file it is.
_Records = Iterator[tuple[int, Any, float]]


def open_records(file: Path, encoding: str) -> Table:
    if _has_a_record_a_line(file):
        return _table("jsonl", lambda: _lines(file), encoding)
    records = _document(file)
    return _table(
        "json", lambda: ((n, one, n / len(records)) for n, one in enumerate(records, 1)), encoding
    )


def number_text(number: float) -> str:
    """A typed number as text that cannot be taken for thousands, or gain a point as an id."""
    text = repr(number).removesuffix(".0")
    return f"{text}0" if _THREE_DECIMALS.fullmatch(text) else text


def flattened(record: dict[str, Any], prefix: str = "", depth: int = 1) -> dict[str, str | None]:
    cells: dict[str, str | None] = {}
    for name, value in record.items():
        # A whole journey's context stays JSON, which tells its numbers from its categories.
        if isinstance(value, dict) and not (name == "context" and "touchpoints" in record):
            _require_shallow(depth + 1)
            cells |= flattened(value, f"{prefix}{name}.", depth + 1)
        elif value is None or isinstance(value, str):
            cells[prefix + name] = value
        elif isinstance(value, float):
            cells[prefix + name] = number_text(value)
        else:
            text = to_json(value).decode()
            if text.count("[") + text.count("{") + depth > limits.NESTING:
                _require_shallow(depth + _depth(value))
            cells[prefix + name] = text
    return cells


def _table(kind: str, records: Callable[[], _Records], encoding: str) -> Table:
    # A name may turn up late, as `value` does with the first conversion.
    names: dict[str, object] = {}
    for line, record, _ in records():
        is_flat = isinstance(record, dict) and dict not in map(type, record.values())
        if is_flat and record.keys() <= names.keys():
            continue
        if isinstance(cells := _cells(line, record), dict):
            names |= cells
            table.require_few_columns(len(names))
    if not names:
        first = next(records(), None)
        fault = first and _cells(*first[:2])
        if isinstance(fault, Rejection):
            raise InvalidInput(fault.reason, field=f"line {fault.line}")
        raise InvalidInput("The file has no rows.")
    header = list(names)

    def chunks(most: int | None = None) -> Iterator[Chunk]:
        progress = 0.0

        def rows() -> Iterator[Row | Rejection]:
            nonlocal progress
            for line, record, done in records():
                cells, progress = _cells(line, record), done
                yield (line, [cells.get(n) for n in header]) if isinstance(cells, dict) else cells

        return table.in_chunks(itertools.islice(rows(), most), header, lambda: progress)

    return Table(kind, header, chunks, encoding, head=chunks)


def _cells(line: int, record: Any) -> dict[str, str | None] | Rejection:
    if isinstance(record, ValueError):
        return Rejection(line, _json_fault(record).replace("at line 1 column", "at column"))
    if not isinstance(record, dict):
        return Rejection(line, "it is not a JSON object")
    try:
        return flattened(record)
    except ValueError as error:
        return Rejection(line, str(error))


def _has_a_record_a_line(file: Path) -> bool:
    head = _BEFORE_THE_DATA.sub(b"", head_of(file, 2 * limits.LINE_BYTES), count=1)
    lines = head.split(b"\n", 2)
    if not lines[0].startswith(b"{"):
        return False
    first = _parsed(lines[0])
    if isinstance(first, dict):
        return _wrapped(first) is None or any(line.strip() for line in lines[1:])
    return len(lines) > 1 and lines[1].startswith(b"{") and not lines[0].rstrip().endswith(b"[")


def _lines(file: Path) -> _Records:
    size = file.stat().st_size
    with file.open("rb") as opened:
        for number in itertools.count(1):
            if not (line := opened.readline(limits.LINE_BYTES + 1)):
                return
            if len(line) > limits.LINE_BYTES:
                raise too_long(number)
            if (line := line.removeprefix(_BOM).strip()) and not line.startswith((b"#", b"//")):
                yield number, _parsed(line), opened.tell() / size


def _document(file: Path) -> list[Any]:
    if file.stat().st_size > limits.JSON_DOCUMENT_BYTES:
        raise InvalidInput(
            f"A JSON document can have {limits.JSON_DOCUMENT_BYTES // 2**20} MiB. "
            "Save a larger one as JSON Lines."
        )
    document = _parsed(_BEFORE_THE_DATA.sub(b"", file.read_bytes(), count=1))
    if isinstance(document, ValueError):
        raise InvalidInput(f"The file cannot be read: {_json_fault(document)}.")
    if isinstance(document, list):
        return document
    wrapped = _wrapped(document)
    return [document] if wrapped is None else wrapped


def _wrapped(document: dict[str, Any]) -> list[Any] | None:
    """The records of a request body or a page. An event may have `items` too, beside much else."""
    lists = [document[name] for name in _WRAPPERS if isinstance(document.get(name), list)]
    return lists[0] if len(lists) == 1 and len(document) <= 3 else None


def _parsed(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError as error:
        return error


def _json_fault(error: ValueError) -> str:
    return _TOO_DEEP if "recursion limit" in str(error) else f"it is not valid JSON: {error}"


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _require_shallow(depth: int) -> None:
    if depth > limits.NESTING:
        raise ValueError(_TOO_DEEP)
