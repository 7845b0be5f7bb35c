"""Sets a process up for its work, and clears away the temporary folders of killed ones."""

import gc
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def scratch_folder() -> Iterator[Path]:
    remove_abandoned()
    with tempfile.TemporaryDirectory(prefix=f"{_prefix()}{os.getpid()}-") as folder:
        yield Path(folder)


@contextmanager
def scratch_copy(file: BinaryIO) -> Iterator[Path]:
    """Yields the path of a copy of the file, alone in a scratch folder."""
    with scratch_folder() as folder:
        file.seek(0)
        with (folder / "upload").open("wb") as copy:
            shutil.copyfileobj(file, copy)
        yield folder / "upload"


def remove_abandoned() -> None:
    # Elsewhere, asking whether a process lives would end it.
    if os.name != "posix":
        return
    for folder in Path(tempfile.gettempdir()).glob(f"{_prefix()}*"):
        try:
            os.kill(int(folder.name.removeprefix(_prefix()).split("-")[0]), 0)
        except ProcessLookupError:
            shutil.rmtree(folder, ignore_errors=True)
        except (PermissionError, ValueError, OverflowError):
            continue


def _prefix() -> str:
    return f"swanpath@{socket.gethostname()}@"


def collect_less_often() -> None:
    """By default, a batch's many small objects set off full collections, and each of those walks
    all that the libraries have loaded. That took half the time of POST /journeys."""
    gc.freeze()
    gc.set_threshold(100_000)


def dedicate_to_jobs() -> None:
    if hasattr(os, "nice"):
        # Requests come before jobs. A helper has inherited this from its parent.
        os.nice(max(10 - os.nice(0), 0))
    collect_less_often()
