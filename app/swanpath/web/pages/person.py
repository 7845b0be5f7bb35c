"""Person: all of one person's touches and orders, found by any id of theirs or of an order."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from swanpath.schemas.values import Text
from swanpath.services import journeys, people
from swanpath.web.forms import Cursor
from swanpath.web.rendering import CurrentView

router = APIRouter()

_JOURNEYS = 50


class Asked(BaseModel):
    id: Text
    model: Text | None = None
    cursor: Cursor = None


@router.get("/person")
def person_page(view: CurrentView, asked: Annotated[Asked, Query()]) -> Response:
    service, name = view.service, view.name
    each = (people.user_ids(service, name, one) for one in spellings(asked.id))
    found = next(filter(None, each), [])
    own = journeys.page(service, name, asked.cursor, _JOURNEYS, user_id=found[0]) if found else None
    return view.render("person.html", asked=asked, found=found, own=own)


def spellings(pasted: str) -> list[str]:
    """Returns the id as pasted, and without outer spaces, since an id may have its own."""
    return [one for one in dict.fromkeys([pasted, pasted.strip()]) if one]
