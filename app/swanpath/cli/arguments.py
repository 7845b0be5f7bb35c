"""Checks what was typed against the API's own schemas, so that an error names the flag.

The schemas are imported where they are used, since `--help` must load no pydantic.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from swanpath.domain.errors import InvalidInput

if TYPE_CHECKING:
    from pydantic import BaseModel

    from swanpath.schemas.imports import Mapping
    from swanpath.schemas.series import SeriesMapping

M = TypeVar("M", bound="BaseModel")
Logs = list[tuple[Path, "Mapping"]]
Tables = list[tuple[Path, "SeriesMapping"]]

# Fields whose flags have other names.
_FLAGS = {"start": "from", "end": "to", "channels": "channel", "campaigns": "campaign"}
_FLAGS |= {"lift": "conversions", "model_id": "model"}


def flag(field: str) -> str:
    return "--" + _FLAGS.get(field, field).replace("_", "-")


def checked(schema: type[M], given: dict[str, Any]) -> M:
    from pydantic import ValidationError

    from swanpath.schemas.values import code_of, explain

    try:
        return schema.model_validate(given, by_name=True)
    except ValidationError as error:
        fault = error.errors()[0]
        field, message = explain(fault["loc"], fault)
        name, dot, rest = field.removeprefix("lift.").partition(".")
        raise InvalidInput(
            message, field and flag(name) + dot + rest, code=code_of(fault)
        ) from None


def check_dataset_name(name: str | None) -> None:
    from swanpath.schemas.imports import ImportQuery

    checked(ImportQuery, {"dataset": name})


def parse_json(given: dict[str, Any], *fields: str) -> None:
    """Replaces the text of each of those options by the JSON that it holds or names a file of."""
    from pydantic_core import from_json

    for field in (field for field in fields if given.get(field) is not None):
        try:
            given[field] = from_json(json_or_file(given[field]))
        except ValueError as error:
            raise InvalidInput(f"it is not valid JSON: {error}", flag(field)) from None


def json_or_file(given: str) -> str:
    if given.lstrip().startswith(("{", "[")):
        return given
    try:
        return Path(given).read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise InvalidInput(
            f"{given!r} is neither JSON nor a readable file of it: {error}"
        ) from None


def with_mappings(files: list[Path], mappings: list[str] | None, locale: dict[str, Any]) -> Logs:
    from swanpath.schemas.imports import Locale, parse_mapping

    texts, said = _for_each(files, mappings), checked(Locale, locale)
    return [(file, parse_mapping(text, said)) for file, text in texts]


def logs_and_series(
    files: list[Path], series: Path | None, mappings: list[str] | None, locale: dict[str, Any]
) -> tuple[Logs, Tables]:
    """Returns the logs and the series apart, each file with its mapping.

    A file is a series if it is `series`, or if only a series can have its mapping. With no files,
    the mapping is that of `series`.
    """
    from swanpath.schemas.imports import Locale, parse_mapping
    from swanpath.schemas.series import parse_series_mapping

    said, logs, tables = checked(Locale, locale), [], []
    for file, text in _for_each(files, mappings) if files else ():
        try:
            logs.append((file, parse_mapping(text, said)))
        except InvalidInput as as_a_log:
            try:
                tables.append((file, parse_series_mapping(text, said.date_order, said.decimal)))
            except InvalidInput:
                raise as_a_log from None
    for file, text in _for_each([series], None if files else mappings) if series else ():
        tables.append((file, parse_series_mapping(text, said.date_order, said.decimal)))
    return logs, tables


def _for_each(files: Sequence[Path], mappings: Sequence[str] | None) -> list[tuple[Path, str]]:
    texts = list(mappings or ["{}"])
    if len(texts) not in (1, len(files)):
        raise InvalidInput("give it once, or once for each file", field="--mapping")
    return [(file, json_or_file(texts[number % len(texts)])) for number, file in enumerate(files)]
