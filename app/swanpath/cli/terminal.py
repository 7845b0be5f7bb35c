"""Prints text and progress. Users' text stays text: no markup, no escape codes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from swanpath.domain.errors import SwanpathError


class ExitCode(IntEnum):
    REFUSED = 1
    USAGE = 2
    NOT_FOUND = 3
    CONFLICT = 4
    JOB_FAILED = 5
    UNAUTHORIZED = 6
    UNAVAILABLE = 7
    WARNINGS = 8


class CommandFailed(SwanpathError):
    def __init__(self, message: str, code: ExitCode = ExitCode.USAGE) -> None:
        super().__init__(message)
        self.exit_code = code


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str = "") -> None:
    print(printable(text))


def note(text: str) -> None:
    """Prints to standard error, which takes all but the result, so that the result can be piped."""
    print(printable(text), file=sys.stderr)


def print_data(text: str) -> None:
    """Prints CSV or JSON: exactly to a pipe or a file, and escaped to a terminal."""
    if sys.stdout.isatty():
        for line in text.removeprefix("\ufeff").splitlines():
            say(line)
    else:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. A log gets one line and no bar."""
    if not sys.stderr.isatty():
        note(description)
        yield lambda _: None
        return
    words = TextColumn("{task.description}", markup=False)
    columns = (words, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:
        bar = bars.add_task(printable(description), total=None)
        yield lambda done: bars.update(bar, total=1, completed=done)
        if not bars.tasks[0].total:
            bars.update(bar, total=1, completed=1)
