"""Connects a command to a server or to the local database, and gives its errors exit codes."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from swanpath.cli.terminal import CommandFailed, ExitCode

if TYPE_CHECKING:
    from swanpath.client.connection import Connection

# The first byte of a large export comes late.
_TIMEOUT_SECONDS = 3600

# The server's remedies name routes, which are no help to someone who types commands.
_COMMANDS = {
    r"POST /models/(\S+)/activate": r"`swanpath models activate \1`",
    r"DELETE /models/([\w-]+)": r"`swanpath models delete \1`",
    r"Ask GET /models/([\w-]+) until its status is ready": r"Run `swanpath models wait \1`",
    r"GET /(models|datasets|imports)(?![/\w])": r"`swanpath \1 list`",
    r"POST /models(?![/\w])": "`swanpath train`",
    r"POST /(journeys|imports)(?![/\w])": "`swanpath import`",
    r"GET /reports/attribution": "`swanpath report`",
    r"\?journey_id=": "--id",
    r"as 'Authorization: Bearer KEY'": "with --key or SWANPATH_API_KEY",
}


@contextmanager
def connected(
    url: str | None, key: str | None, dataset: str | None = None, *, jobs: bool = False
) -> Iterator["Connection"]:
    """`jobs` says that the command starts some, which with no server it must run itself."""
    from swanpath.client import errors
    from swanpath.client.connection import Connection

    codes = {
        errors.NotFound: ExitCode.NOT_FOUND,
        errors.Conflict: ExitCode.CONFLICT,
        errors.JobFailed: ExitCode.JOB_FAILED,
        errors.Unauthorized: ExitCode.UNAUTHORIZED,
        errors.Unavailable: ExitCode.UNAVAILABLE,
    }
    with ExitStack() as stack:
        address = url
        if address is None:
            # This loads PyTorch, which talking to a server does not need.
            from swanpath.cli.own_server import own_server

            address, key = stack.enter_context(own_server(jobs))
        try:
            yield stack.enter_context(closing(Connection(address, key, dataset, _TIMEOUT_SECONDS)))
        except errors.ClientError as error:
            message, code = str(error), codes.get(type(error), ExitCode.REFUSED)
            for route, command in _COMMANDS.items():
                message = re.sub(route, command, message)
            if url is None and code is ExitCode.NOT_FOUND:
                message += " This is the local database; --url names a server."
            raise CommandFailed(message, code) from None


def require_dataset(api: "Connection") -> None:
    """A misspelt name would otherwise be taken for a dataset that lacks data or a model."""
    if api.dataset is not None:
        # Cheaper than the dataset's own route, which adds up its journeys.
        api.call("GET", "/models", params={"limit": 1})
