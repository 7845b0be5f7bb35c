"""How a command fails. docs/command-line.md lists the exit codes, and scripts rely on them."""

import sys
from enum import IntEnum

import typer

from swanpath.cli.terminal import printable
from swanpath.domain.errors import SwanpathError


class Code(IntEnum):
    REFUSED = 1
    USAGE = 2
    NOT_FOUND = 3
    CONFLICT = 4
    JOB_FAILED = 5
    UNAUTHORIZED = 6
    UNAVAILABLE = 7
    WARNINGS = 8


class Failure(SwanpathError):
    def __init__(self, message: str, code: Code) -> None:
        super().__init__(message)
        self.code = code


def confirm(action: str, yes: bool) -> None:
    """`action` completes "This would ..."."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise Failure(f"This would {action}. Add --yes to go ahead.", Code.USAGE)
    if not typer.confirm(printable(f"This would {action}. Go ahead?"), err=True):
        raise Failure("Nothing was changed.", Code.REFUSED)
