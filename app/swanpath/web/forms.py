"""The fields of a form that were filled in, as the API would be sent them."""

from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import Depends, Request
from pydantic import ValidationError
from pydantic_core import from_json
from starlette.datastructures import FormData

from swanpath.domain.errors import Conflict, InvalidInput, SwanpathError
from swanpath.schemas.values import whole_if_so
from swanpath.web.rendering import first_fault

# What is shown beside the form, which keeps what was typed.
REFUSALS = (ValidationError, InvalidInput, Conflict)


async def _fields(request: Request) -> FormData:
    return await request.form(max_files=0)


Fields = Annotated[FormData, Depends(_fields)]


def why_refused(error: ValidationError | SwanpathError) -> str:
    return first_fault(error) if isinstance(error, ValidationError) else error.worded("pages")


def filled(form: Mapping[str, Any], *names: str, prefix: str = "") -> dict[str, str]:
    texts = {name: str(form.get(prefix + name, "")).strip() for name in names}
    return {name: text for name, text in texts.items() if text}


def numbers(form: Mapping[str, Any], *names: str, prefix: str = "") -> dict[str, float]:
    """A browser sends a field of numbers with a point, whatever was typed."""
    found = {}
    for name, text in filled(form, *names, prefix=prefix).items():
        try:
            found[name] = whole_if_so(float(text))
        except (ValueError, OverflowError):
            raise InvalidInput(f"{text[:40]!r} is not a number", field=prefix + name) from None
    return found


def parsed_json(form: Mapping[str, Any], name: str) -> dict[str, Any]:
    try:
        return {key: from_json(text) for key, text in filled(form, name).items()}
    except ValueError as error:
        raise InvalidInput(f"it is not JSON: {error}", field=name) from None
