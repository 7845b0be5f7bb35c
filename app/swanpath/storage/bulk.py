"""Appends many rows in the quickest way that each database has."""

import io

import polars as pl
import psycopg
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from swanpath.storage.tables import EventRow, JourneyRow, LinkRow

Bulky = type[JourneyRow] | type[EventRow]

_ROWS_PER_STATEMENT = 80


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


def update_statistics(session: Session, table: Bulky | type[LinkRow]) -> None:
    """Postgres would plan for a dataset that it has not counted as if it held one row."""
    if session.connection().dialect.name == "postgresql":
        columns = f"pk, dataset_pk, source_pk, user_id, {'other_id' if table is LinkRow else 'id'}"
        session.connection().exec_driver_sql(
            f"ANALYZE (SKIP_LOCKED) {table.__tablename__} ({columns})"
        )


def _insert(connection: Connection, target: str, rows: pl.DataFrame, one_row: str) -> None:
    """Many rows to a statement, since each statement opens every index anew."""
    values: list[object] = [None] * (len(rows) * rows.width)
    for place, column in enumerate(rows):
        # The driver binds a bool by a slow path.
        plain = column.cast(pl.Int8) if column.dtype == pl.Boolean else column
        values[place :: rows.width] = plain.to_list()
    step = _ROWS_PER_STATEMENT * rows.width
    groups = [tuple(values[at : at + step]) for at in range(0, len(values), step)]
    for same_size in filter(None, (groups[:-1], groups[-1:])):
        many_rows = ", ".join([one_row] * (len(same_size[0]) // rows.width))
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES {many_rows}", same_size)


def _copy(connection: Connection, target: str, rows: pl.DataFrame) -> None:
    # No quote in JSON has to be doubled if the quote is a control character.
    data, statement = io.BytesIO(), f"COPY {target} FROM STDIN (FORMAT csv, QUOTE E'\\x01')"
    rows.write_csv(data, include_header=False, quote_char="\x01", quote_style="non_numeric")
    try:
        with connection.connection.cursor().copy(statement) as copy:
            copy.write(data.getbuffer())
    except psycopg.Error as error:
        raise DBAPIError.instance(statement, None, error, psycopg.Error) from error
