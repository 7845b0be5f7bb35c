"""Appends many rows in the quickest way that each database has."""

import io

import polars as pl
import psycopg
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from swanpath.storage.tables import EventRow, JourneyRow

Bulky = type[JourneyRow] | type[EventRow]


def append(
    session: Session, table: Bulky, rows: pl.DataFrame, dataset_pk: int, source_pk: int
) -> None:
    if rows.is_empty():
        return
    connection = session.connection()
    # A null costs as much to send as a value.
    rows = rows.select(column.name for column in rows if column.null_count() < len(rows))
    target = f"{table.__tablename__} ({', '.join(rows.columns)}, dataset_pk, source_pk)"
    if connection.dialect.name == "sqlite":
        values = "?, " * rows.width + f"{dataset_pk:d}, {source_pk:d}"
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({values})", rows.rows())
        return
    data = io.BytesIO()
    rows = rows.with_columns(dataset_pk=dataset_pk, source_pk=source_pk)
    rows.write_csv(data, include_header=False, quote_style="non_numeric")
    statement = f"COPY {target} FROM STDIN (FORMAT csv)"
    try:
        with connection.connection.cursor().copy(statement) as copy:
            copy.write(data.getbuffer())
    except psycopg.Error as error:
        raise DBAPIError.instance(statement, None, error, psycopg.Error) from error


def update_statistics(session: Session, table: Bulky) -> None:
    """Postgres would plan for a dataset that it has not counted as if it held one row."""
    if session.connection().dialect.name == "postgresql":
        columns = "pk, dataset_pk, source_pk, id, user_id"
        session.connection().exec_driver_sql(
            f"ANALYZE (SKIP_LOCKED) {table.__tablename__} ({columns})"
        )
