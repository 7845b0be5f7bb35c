"""Refuses unknown query parameters, since a misspelt filter would give unfiltered numbers."""

from collections.abc import Iterator

from fastapi import Request
from fastapi.dependencies.models import Dependant
from pydantic import BaseModel

from swanpath.domain.errors import InvalidInput, did_you_mean

_LONGEST_NAME = 50


async def refuse_unknown_parameters(request: Request) -> None:
    if not request.query_params:
        return
    known = set(_query_names(request.scope["route"].dependant))
    # A client that is set to a dataset sends it with every request, even where an id implies it.
    if unknown := request.query_params.keys() - known - {"dataset"}:
        name = min(unknown)[:_LONGEST_NAME]
        takes = f"this route takes {', '.join(sorted(known)) or 'none'}"
        hint = did_you_mean(name, known) or takes
        raise InvalidInput(f"there is no such parameter; {hint}", name or "query")


def _query_names(dependant: Dependant) -> Iterator[str]:
    for one in dependant.query_params:
        model = one.field_info.annotation
        if isinstance(model, type) and issubclass(model, BaseModel):
            yield from (field.alias or name for name, field in model.model_fields.items())
        else:
            yield one.alias
    for inner in dependant.dependencies:
        yield from _query_names(inner)
