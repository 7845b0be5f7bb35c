"""Declares commands to Typer, so that a shared option is written once.

    @app.add("list", DATASET, jobs="report")
    def list_plans(cli: Invocation, dates: Dates) -> None: ...

This command takes `--json`, `--url`, `--key` and `--dataset`, which arrive in `cli`, and the
options of the class `Dates`, which arrive as one dict.
"""

import math
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_type_hints

from typer import Option, Typer

from swanpath.cli.invocation import Format, Invocation, Jobs
from swanpath.domain.errors import InvalidInput

Command = Callable[..., None]


class Options(dict[str, Any]):
    """A subclass declares options by its annotations. An instance holds those that have a value."""


def shared(name: str, annotation: Any, default: Any = Parameter.empty) -> Parameter:
    """Declares the option or argument that sets a field of `Invocation`."""
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _flag(field: str, *flags: str, help: str) -> Parameter:
    return shared(field, Annotated[bool, Option(*flags, help=help)], False)


def dataset(help: str, default: str | None = None) -> Parameter:
    return shared("dataset", Annotated[str, Option(help=help)], default)


DATASET = dataset("One for each brand or conversion goal.", "default")
IMPLIED_DATASET = dataset("That of the model, if one is named; else default.")
FORMAT = shared("format", Format, "table")
STRICT = _flag("strict", "--strict", help="Exit with 8 if there is a warning.")
YES = _flag("yes", "--yes", "-y", help="Do not ask first.")
JSON = _flag("as_json", "--json", help="Print the result as JSON.")
JSON_LINES = _flag("as_json", "--json", help="Print each result as a line of JSON.")
_SERVER = (
    shared("url", Annotated[str, Option(help="A server to use, not the local database.")], None),
    shared("key", Annotated[str, Option(envvar="SWANPATH_API_KEY", help="For that server.")], None),
)


def command(*common: Parameter, jobs: Jobs = None, local: bool = False) -> Callable[..., Command]:
    """Wraps a function whose first parameter is an `Invocation`. `local` leaves out --url."""
    of_invocation = {one.name: one for one in (*common, *(() if local else _SERVER))}
    of_invocation.setdefault(JSON.name, JSON)

    def wrap(function: Command) -> Command:
        @wraps(function)
        def run(**typed: Any) -> None:
            with Invocation(jobs=jobs, **{name: typed.pop(name) for name in of_invocation}) as cli:
                function(cli, **typed)

        _, *own = signature(function).parameters.values()
        return with_options(_taking([*own, *of_invocation.values()], run))

    return wrap


def with_options(function: Command) -> Command:
    """Replaces each parameter whose type is a class of `Options` by the options of that class."""
    own = signature(function).parameters.values()

    @wraps(function)
    def run(**typed: Any) -> None:
        _refuse_nan(typed)
        function(**{one.name: _value(one, typed) for one in own})

    return _taking([option for one in own for option in _expanded(one)], run)


class Group(Typer):
    def __init__(self, help: str) -> None:
        super().__init__(no_args_is_help=True, help=help)

    def add(self, name: str, *common: Parameter, **how: Any) -> Callable[[Command], Command]:
        """Adds a command. It takes what `command` does."""
        return lambda function: self.command(name)(command(*common, **how)(function))


def _taking(parameters: list[Parameter], function: Command) -> Command:
    """Sets the signature that Typer reads."""
    named = [one.replace(kind=Parameter.KEYWORD_ONLY) for one in parameters]
    vars(function)["__signature__"], function.__annotations__ = Signature(named), {}
    return function


def _is_options(parameter: Parameter) -> bool:
    return isinstance(parameter.annotation, type) and issubclass(parameter.annotation, Options)


def _expanded(parameter: Parameter) -> list[Parameter]:
    if not _is_options(parameter):
        return [parameter]
    hints = get_type_hints(options := parameter.annotation, include_extras=True)
    return [shared(name, hint, getattr(options, name, None)) for name, hint in hints.items()]


def _value(parameter: Parameter, typed: dict[str, Any]) -> Any:
    if not _is_options(parameter):
        return typed[parameter.name]
    names = (one.name for one in _expanded(parameter))
    return parameter.annotation({name: typed[name] for name in names if typed[name] is not None})


def _refuse_nan(typed: dict[str, Any]) -> None:
    """Refuses NaN, which the client would take for an option that was not given."""
    for name, value in typed.items():
        if isinstance(value, float) and math.isnan(value):
            raise InvalidInput("give a number", f"--{name.replace('_', '-')}")
