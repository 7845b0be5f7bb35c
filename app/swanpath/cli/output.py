"""Prints a command's result, and never without its warnings."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from swanpath.cli.failures import Code, Failure
from swanpath.cli.terminal import note, say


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
        raise Failure("There are warnings, and --strict allows none.", Code.WARNINGS)
