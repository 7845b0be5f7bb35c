"""The one way from a command to the product: over HTTP, to a server or to one of its own."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any, Literal

from swanpath.cli.terminal import CommandFailed, ExitCode
from swanpath.domain.errors import SwanpathError, remedy_of, worded
from swanpath.domain.keys import OF_A_COMMAND

if TYPE_CHECKING:
    from swanpath.client.connection import Connection
    from swanpath.client.errors import ClientError
    from swanpath.runtime.settings import Settings

# The longest kind of job that a command starts. With no server, it must run them itself.
Jobs = Literal["report", "import", "training"]

# The first byte of a large export comes late.
_TIMEOUT_SECONDS = 3600


@contextmanager
def connected(
    url: str | None,
    key: str | None,
    dataset: str | None = None,
    *,
    jobs: Jobs | None = None,
    settings: "Settings | None" = None,
) -> Iterator["Connection"]:
    """With no URL, to the database of the settings: the user's own by default."""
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
            address, key = stack.enter_context(_own_server(settings, jobs))
        try:
            yield stack.enter_context(closing(Connection(address, key, dataset, _TIMEOUT_SECONDS)))
        except errors.ClientError as error:
            code = codes.get(type(error), ExitCode.REFUSED)
            message = why_refused(error)
            if url is None and code is ExitCode.NOT_FOUND:
                message += " This is the local database; --url names a server."
            raise CommandFailed(message, code) from None


@contextmanager
def temporary_database() -> Iterator["Settings"]:
    """It leaves the user's own data alone, and is deleted afterwards."""
    from swanpath.runtime.process import scratch_folder
    from swanpath.runtime.settings import load_settings

    with scratch_folder() as home:
        yield load_settings(home=home, database_url=None, broker_url=None, api_keys=[], webhooks={})


@contextmanager
def one_exit_code() -> Iterator[None]:
    """Commands that read files exit with 1 whatever is refused, and scripts rely on that."""
    try:
        yield
    except CommandFailed as error:
        raise SwanpathError(str(error)) from None


def why_refused(error: "ClientError") -> str:
    return _for_commands(error.failure, str(error))


def why_it_failed(job: Mapping[str, Any]) -> str | None:
    """Of a model, an import or a preview."""
    return job["error"] and _for_commands(job.get("failure"), job["error"])


def require_dataset(api: "Connection") -> None:
    """A misspelt name would otherwise be taken for a dataset that lacks data or a model."""
    if api.dataset is not None:
        # Cheaper than the dataset's own route, which adds up its journeys.
        api.call("GET", "/models", params={"limit": 1})


def _for_commands(failure: Mapping[str, Any] | None, message: str) -> str:
    """`message` is the API's wording, which is all that an older server sends."""
    if failure and (remedy := remedy_of(failure)) and remedy.commands:
        return worded(failure, "commands")
    return message


@contextmanager
def _own_server(settings: "Settings | None", jobs: Jobs | None) -> Iterator[tuple[str, str]]:
    """Yields its URL, and the key that keeps the machine's other users out."""
    # These load the database's libraries, which talking to a server does not need.
    from swanpath.jobs.registry import Priority
    from swanpath.runtime.settings import load_settings
    from swanpath.server.serving import in_background, listen

    key = OF_A_COMMAND + secrets.token_hex(24)
    keyed = (settings or load_settings()).model_copy(update={"api_keys": [key]})
    lowest = None if jobs is None else Priority[jobs.upper()]
    with listen("127.0.0.1", 0, keyed) as listener, in_background(listener, keyed, lowest) as url:
        yield url, key
