"""What the client raises, and what it warns with."""

from typing import Any


class SwanpathWarning(UserWarning):
    """Something to know before relying on the numbers, such as a check that a model failed."""


class ClientError(Exception):
    """Any error of the client. `problem` is the server's RFC 9457 document, if it sent one."""

    def __init__(self, message: str, problem: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.problem = problem

    @property
    def failure(self) -> dict[str, Any] | None:
        """The error's `code`, `cause` and `parameters`, if the server sent them."""
        return self.problem if "code" in (self.problem or {}) else None

    @property
    def code(self) -> str | None:
        """The server's name for this kind of error."""
        return (self.failure or {}).get("code")


class InvalidRequest(ClientError):
    """A value was refused, by the server or before it was sent."""


class Unauthorized(ClientError):
    """The key is missing or wrong, or its scope does not allow this."""


class NotFound(ClientError):
    """There is no such dataset, journey, event, import or model."""


class Conflict(ClientError):
    """The request is valid, but not now: there is no active model, say."""


class Unavailable(ClientError):
    """No Swanpath server answered, its database did not, or its queue is full. Try again later."""


class JobFailed(ClientError):
    """A training or an import failed or was cancelled. `job` is the model or the import."""

    def __init__(self, message: str, job: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.job = job or {}

    @property
    def failure(self) -> dict[str, Any] | None:
        return self.job.get("failure")


_BY_STATUS: dict[int, type[ClientError]] = {
    400: InvalidRequest,
    401: Unauthorized,
    403: Unauthorized,
    404: NotFound,
    409: Conflict,
    413: InvalidRequest,
    415: InvalidRequest,
    422: InvalidRequest,
    429: Unavailable,
    503: Unavailable,
    507: Unavailable,
}


def error_of(status: int, problem: dict[str, Any]) -> ClientError:
    return _BY_STATUS.get(status, ClientError)(str(problem.get("detail")), problem)


def require_ready(job: dict[str, Any]) -> dict[str, Any]:
    """Returns the finished job, or raises JobFailed."""
    if job["status"] != "ready":
        raise JobFailed(job["error"] or f"{job['id']} was {job['status']}.", job)
    return job
