"""Writes to the terminal. What came from a user's file stays text: no markup, no escape codes."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.text import Text


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def plain(text: str) -> Text:
    return Text(printable(text))


def notes() -> Console:
    """For all but the result, so that the result can be piped."""
    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress_bars() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=notes(),
    )
