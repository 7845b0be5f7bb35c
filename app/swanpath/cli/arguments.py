"""Checks what was typed against the same rules as the API's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from swanpath.domain.errors import InvalidInput
from swanpath.schemas.imports import Locale, Mapping, parse_mapping
from swanpath.schemas.values import DatasetName, code_of, explain

M = TypeVar("M", bound=BaseModel)

# Fields whose flags have other names.
_FLAGS = {"start": "from", "end": "to", "channels": "channel", "campaigns": "campaign"}
_FLAGS |= {"lift": "conversions"}


class _Named(BaseModel):
    dataset: DatasetName


def checked(model: type[M], **given: Any) -> M:
    """Options that were not given are None, and keep their defaults."""
    try:
        return model.model_validate({k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        field, message = explain(fault["loc"], fault)
        name, dot, rest = field.removeprefix("lift.").partition(".")
        name = _FLAGS.get(name, name)
        raise InvalidInput(
            message, field and f"--{name.replace('_', '-')}{dot}{rest}", code=code_of(fault)
        ) from None


def dataset_name(given: str) -> str:
    return checked(_Named, dataset=given).dataset


def parsed_json(given: str, option: str) -> Any:
    try:
        return from_json(json_or_file(given))
    except ValueError as error:
        raise InvalidInput(f"it is not valid JSON: {error}", field=option) from None


def json_or_file(given: str) -> str:
    if given.lstrip().startswith(("{", "[")):
        return given
    try:
        return Path(given).read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise InvalidInput(
            f"{given!r} is neither JSON nor a readable file of it: {error}"
        ) from None


def with_mappings(
    files: Sequence[Path], mappings: Sequence[str] | None, **locale: str | None
) -> list[tuple[Path, Mapping]]:
    texts = list(mappings or ["{}"])
    if len(texts) not in (1, len(files)):
        raise InvalidInput("give it once, or once for each file", field="--mapping")
    said = checked(Locale, **locale)
    return [
        (file, parse_mapping(json_or_file(texts[number % len(texts)]), said))
        for number, file in enumerate(files)
    ]
