"""From frames and dicts to JSON, and to files. pandas is never imported."""

import json
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import polars as pl

from swanpath.client.errors import InvalidRequest


class PandasFrame(Protocol):
    def reset_index(self) -> Any: ...


Rows = pl.DataFrame | pl.LazyFrame | PandasFrame | Iterable[Mapping[str, Any]]
Source = Rows | str | os.PathLike[str]


def records_of(rows: Rows) -> Iterator[Mapping[str, Any]]:
    if isinstance(rows, pl.DataFrame | pl.LazyFrame):
        yield from rows.lazy().collect().iter_rows(named=True)
    elif hasattr(rows, "reset_index") and hasattr(rows, "columns"):
        yield from _of_pandas(rows)
    elif isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise InvalidRequest(
            f"Give a data frame or a list of dicts, not a {type(rows).__name__}. "
            "For a file, use import_data."
        )
    else:
        for number, row in enumerate(rows):
            if not isinstance(row, Mapping):
                raise InvalidRequest(f"Row {number} is a {type(row).__name__}, not a dict.")
            yield row


def jsonable(value: Any, local_times: bool = False) -> Any:
    """NaN is a missing value. Only an import has a time zone for `local_times`."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(name): jsonable(one, local_times) for name, one in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(one, local_times) for one in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, float | Decimal):
        if math.isinf(value):
            raise InvalidRequest("A number is infinite. Leave it out if it is unknown.")
        return None if math.isnan(value) else float(value)
    if isinstance(value, datetime) and value.utcoffset() is None and not local_times:
        raise InvalidRequest(
            f"The time {value} has no time zone. Set one: dt.replace_time_zone in polars, "
            "dt.tz_localize in pandas."
        )
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return jsonable(_of_numpy(value), local_times)
    raise InvalidRequest(f"A value of type {type(value).__name__} cannot be sent. Make it text.")


@contextmanager
def as_file(source: Source) -> Iterator[tuple[BinaryIO, str | None]]:
    """The open file and its name. The server reads a frame by the same rules as a file."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        with path.open("rb") as file:
            yield file, "".join(filter(str.isprintable, path.name))
        return
    with tempfile.TemporaryFile() as file:
        if isinstance(source, pl.DataFrame | pl.LazyFrame):
            source.lazy().collect().write_parquet(file)
        else:
            for record in records_of(source):
                file.write(json.dumps(jsonable(record, local_times=True)).encode() + b"\n")
        if file.seek(0, os.SEEK_END) == 0:
            raise InvalidRequest("There are no rows.")
        file.seek(0)
        yield file, None


def _of_pandas(frame: Any) -> Iterator[dict[str, Any]]:
    # An index with a name is data, such as the ids.
    if named := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(named)
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise InvalidRequest("Two columns have the same name. Rename or drop one.")
    for row in frame.itertuples(index=False, name=None):
        yield dict(zip(names, row, strict=True))


def _of_numpy(value: Any) -> Any:
    # In nanoseconds, NumPy gives a time as a bare integer.
    unit = {"M": "datetime64[us]", "m": "timedelta64[us]"}.get(getattr(value.dtype, "kind", ""))
    return (value.astype(unit) if unit else value).tolist()
