"""Recognises a full disk, in an error or before a write meets it."""

import errno
import shutil
import sqlite3
import tempfile
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from swanpath.domain.errors import DiskFull

DATABASE, TEMPORARY = "the database", "the temporary folder"
# With less, one piece of an upload and its journal do not fit.
_LEAST_FREE_BYTES = 16 * 2**20
_POSTGRES_DISK_FULL = "53100"


def full(what: str) -> DiskFull:
    return DiskFull(f"The disk of {what} is full. Free some space there, and try again.")


def cause_of(error: BaseException) -> DiskFull | None:
    """Returns the error that a user should see, if a full disk caused this one."""
    driver = error.orig if isinstance(error, DBAPIError) else error
    is_of_sqlite = getattr(driver, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
    if is_of_sqlite or getattr(driver, "sqlstate", None) == _POSTGRES_DISK_FULL:
        return full(DATABASE)
    # Polars gives the number only in the text.
    numbers = (errno.ENOSPC, errno.EDQUOT)
    if isinstance(error, OSError) and (
        error.errno in numbers or any(f"(os error {n})" in str(error) for n in numbers)
    ):
        return full(TEMPORARY)
    return None


def nearly_full(sqlite_file: str | None) -> DiskFull | None:
    """Returns the error for the first of this machine's disks that has next to no room."""
    folders = {DATABASE: Path(sqlite_file).parent} if sqlite_file else {}
    for what, folder in (folders | {TEMPORARY: Path(tempfile.gettempdir())}).items():
        if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            return full(what)
    return None
