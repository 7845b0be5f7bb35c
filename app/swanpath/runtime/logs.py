"""Logs as lines of JSON on standard error.

An exception's message may quote a journey, a key or a row of the database, so none is ever written:
an error is its type, its code and its frames.
"""

import json
import logging
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from logging.handlers import WatchedFileHandler
from types import MappingProxyType
from typing import Any

log = logging.getLogger(__name__)

# What every line of the current request or job says.
context: ContextVar[Mapping[str, object]] = ContextVar("context", default=MappingProxyType({}))

_CODES = ("sqlstate", "sqlite_errorname", "errno")


def configure(level: str | int, file: str | None = None) -> None:
    """For a whole process. Libraries say only what is a warning or worse."""
    handler = WatchedFileHandler(file) if file else logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("swanpath").setLevel(level.upper() if isinstance(level, str) else level)
    # Its warnings quote the body of the request.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    # Each of these would print a message of its own, past the formatter.
    logging.raiseExceptions = False
    sys.excepthook = lambda kind, error, frames: _log_uncaught(error)
    sys.unraisablehook = lambda event: _log_uncaught(event.exc_value)
    threading.excepthook = lambda event: _log_uncaught(event.exc_value)
    warnings.showwarning = _log_warning


def fields(**values: object) -> dict[str, object]:
    """For a logger's `extra`."""
    return {"fields": values}


def refused_certificate(error: BaseException) -> str | None:
    """If that is its cause, OpenSSL's reason, which quotes nothing but the name of a host."""
    for cause in _causes(error):
        # httpx hides the original error, and keeps it as an argument.
        for one in (cause, *cause.args):
            if reason := getattr(one, "verify_message", None):
                return f"its certificate was refused ({reason})"
    return None


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": _message(record),
            **context.get(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[1] is not None:
            line["errors"] = [
                {"type": _name(error), "frames": _frames(error)}
                for error in _causes(record.exc_info[1])
            ]
        return json.dumps(line)


def _message(record: logging.LogRecord) -> str:
    text, values = str(_without_message(record.msg)), record.args
    if values and isinstance(values, tuple):
        text %= tuple(map(_without_message, values))
    elif values and isinstance(values, Mapping):
        # Celery passes an exception here as text.
        text %= {**values, "exc": "an error"}
    # On its further lines asyncio shows the objects that were involved.
    return text.strip().partition("\n")[0]


def _without_message(value: object) -> object:
    if isinstance(value, BaseException):
        return " from ".join(map(_name, _causes(value)))
    return value


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _name(error: BaseException) -> str:
    name = f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
    code = next(filter(None, (getattr(error, field, None) for field in _CODES)), None)
    return f"{name} ({code})" if code else name


def _frames(error: BaseException) -> list[str]:
    return [
        f"{frame.f_globals.get('__name__')}:{line} {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]


def _log_uncaught(error: BaseException | None) -> None:
    log.error("An error was not handled", exc_info=error)


def _log_warning(
    message: object, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any
) -> None:
    log.warning("%s at %s:%d", category.__name__, filename, lineno)
