"""Writes and reads many rows in the quickest way that each database has."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
from pydantic_core import to_json
from sqlalchemy import Connection, Select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from swanpath.storage.tables import EventRow, JourneyRow, LinkRow, StaleUserRow

Bulky = type[JourneyRow] | type[EventRow]

_ROWS_PER_STATEMENT = 200
_ROWS_PER_FETCH = 20_000
_UNLESS_THERE = " ON CONFLICT DO NOTHING"


def append(
    session: Session, table: Bulky, rows: pl.DataFrame, dataset_pk: int, load_pk: int
) -> None:
    if rows.is_empty():
        return
    connection = session.connection()
    # A null costs as much to send as a value.
    rows = rows.select(column.name for column in rows if column.null_count() < len(rows))
    target = f"{table.__tablename__} ({', '.join(rows.columns)}, dataset_pk, source_pk)"
    if connection.dialect.name == "sqlite":
        _insert(connection, target, rows, f"({'?, ' * rows.width}{dataset_pk:d}, {load_pk:d})")
    else:
        _copy(connection, target, rows.with_columns(dataset_pk=dataset_pk, source_pk=load_pk))


def append_new(
    session: Session, table: type[LinkRow | StaleUserRow], texts: pl.DataFrame, **keys: int
) -> None:
    """Inserts the rows that the table lacks. `keys` are columns that they all share."""
    if texts.is_empty():
        return
    connection, same = session.connection(), ", ".join(f"{key:d}" for key in keys.values())
    target = f"{table.__tablename__} ({', '.join([*texts.columns, *keys])})"
    if connection.dialect.name == "sqlite":
        _insert(connection, target, texts, f"({'?, ' * texts.width}{same})", _UNLESS_THERE)
    else:
        each = "json_array_elements_text(%s::json), " * texts.width
        lists = tuple(to_json(column.to_list()).decode() for column in texts)
        connection.exec_driver_sql(
            f"INSERT INTO {target} SELECT {each}{same}{_UNLESS_THERE}", lists
        )


def frames(
    session: Session, query: Select[*tuple[Any, ...]], schema: pl.Schema
) -> Iterator[pl.DataFrame]:
    """Yields the query's rows, some thousands at a time."""
    streamed = query.execution_options(yield_per=_ROWS_PER_FETCH)
    for rows in session.connection().execute(streamed).partitions():
        yield as_frame(rows, schema)


def frame(session: Session, query: Select[*tuple[Any, ...]], schema: pl.Schema) -> pl.DataFrame:
    return as_frame(session.connection().execute(query).all(), schema)


def as_frame(rows: Sequence[Sequence[Any]], schema: pl.Schema) -> pl.DataFrame:
    if not rows:
        return schema.to_frame()
    columns = zip(schema.items(), zip(*rows, strict=True), strict=True)
    return pl.DataFrame(pl.Series(name, values, kind) for (name, kind), values in columns)


def update_statistics(session: Session, table: Bulky | type[LinkRow]) -> None:
    """Has Postgres analyse the table, or it would plan as if a new dataset held one row."""
    if session.connection().dialect.name == "postgresql":
        columns = f"pk, dataset_pk, source_pk, user_id, {'other_id' if table is LinkRow else 'id'}"
        session.connection().exec_driver_sql(
            f"ANALYZE (SKIP_LOCKED) {table.__tablename__} ({columns})"
        )


def _insert(
    connection: Connection, target: str, rows: pl.DataFrame, one_row: str, end: str = ""
) -> None:
    """Inserts many rows with each statement, since each statement opens every index anew."""
    values: list[object] = [None] * (len(rows) * rows.width)
    for place, column in enumerate(rows):
        # The driver binds a bool by a slow path.
        plain = column.cast(pl.Int8) if column.dtype == pl.Boolean else column
        values[place :: rows.width] = plain.to_list()
    step = _ROWS_PER_STATEMENT * rows.width
    groups = [tuple(values[at : at + step]) for at in range(0, len(values), step)]
    for same_size in filter(None, (groups[:-1], groups[-1:])):
        many_rows = ", ".join([one_row] * (len(same_size[0]) // rows.width))
        # An error ends the whole transaction, so no statement needs a journal of its own.
        statement = f"INSERT OR FAIL INTO {target} VALUES {many_rows}{end}"
        connection.exec_driver_sql(statement, same_size)


def _copy(connection: Connection, target: str, rows: pl.DataFrame) -> None:
    import psycopg  # Slow to load, and SQLite has no need of it.

    # No quote in JSON has to be doubled if the quote is a control character.
    data, statement = io.BytesIO(), f"COPY {target} FROM STDIN (FORMAT csv, QUOTE E'\\x01')"
    rows.write_csv(data, include_header=False, quote_char="\x01", quote_style="non_numeric")
    try:
        with connection.connection.cursor().copy(statement) as copy:
            copy.write(data.getbuffer())
    except psycopg.Error as error:
        raise DBAPIError.instance(statement, None, error, psycopg.Error) from error
