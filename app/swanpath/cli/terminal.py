"""Prints results and their warnings, and asks before deleting.

What came from a user's file stays text: no markup, no escape codes.
"""

import json
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from swanpath.domain.errors import SwanpathError

# So that a table which is piped, or wider than the terminal, is never cut.
_ENDLESS = 100_000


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
    def __init__(self, message: str, code: ExitCode) -> None:
        super().__init__(message)
        self.exit_code = code


def confirm(action: str, yes: bool) -> None:
    """`action` completes "This would ..."."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise CommandFailed(f"This would {action}. Add --yes to go ahead.", ExitCode.USAGE)
    if not typer.confirm(printable(f"This would {action}. Go ahead?"), err=True):
        raise CommandFailed("Nothing was changed.", ExitCode.REFUSED)


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def plain(text: str) -> Text:
    return Text(printable(text))


def figure(number: float | None, form: str = ",.2f") -> str:
    return "" if number is None else format(number, form)


def span(interval: Sequence[float] | None, form: str = ",.2f") -> str:
    return " to ".join(figure(end, form) for end in interval or ())


def say(text: str = "") -> None:
    print(printable(text))


def note(text: str) -> None:
    """For all but the result, so that the result can be piped."""
    print(printable(text), file=sys.stderr)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Container[int] = (0,)
) -> None:
    """`left` holds the places of the columns of words. Figures go to the right."""
    table = Table(box=None, pad_edge=False)
    for place, name in enumerate(header):
        table.add_column(plain(name), justify="left" if place in left else "right")
    for row in rows:
        table.add_row(*map(plain, row))
    Console(width=_ENDLESS, highlight=False).print(table)


def print_fields(fields: dict[str, object]) -> None:
    """Those that are None are left out."""
    width = max(map(len, fields))
    for name, value in fields.items():
        if value is not None:
            say(f"{name:{width}}  {value}")


def print_data(text: str) -> None:
    """CSV or JSON: exact for a pipe or a file, and harmless for a terminal."""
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


def show(result: Any, as_json: bool, view: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        view(result)


def done(result: Any, as_json: bool, sentence: str) -> None:
    show(result, as_json, lambda _: say(sentence))


def warn(texts: Iterable[str], *, apart: bool, strict: bool = False) -> None:
    """Under a table, so that they go where it goes; or `apart` from data, on standard error."""
    distinct = dict.fromkeys(texts)
    for text in distinct:
        (note if apart else say)(f"Warning: {text}")
    if strict and distinct:
        raise CommandFailed("There are warnings, and --strict allows none.", ExitCode.WARNINGS)


def count(number: float) -> str:
    """Counts may be fractional."""
    return f"{number:,.12g}"


def moment(time: str | None) -> str | None:
    return time and f"{time[:10]} {time[11:16]} UTC"
