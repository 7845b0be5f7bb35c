from fastapi import APIRouter, HTTPException
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from swanpath import __version__
from swanpath.api.parameters import CurrentService

router = APIRouter(tags=["health"])


class Health(BaseModel):
    status: str = "ok"
    version: str = __version__


@router.get("/", include_in_schema=False)
async def start_page() -> RedirectResponse:
    return RedirectResponse("ui/")


@router.get("/health")
async def health() -> Health:
    """The process is alive."""
    return Health()


@router.get("/ready")
def ready(service: CurrentService) -> Health:
    """The database answers, and so does the broker if there is one. Otherwise 503."""
    if away := [part for part, answers in service.reachable().items() if not answers]:
        raise HTTPException(503, f"No answer from the {' or the '.join(away)}.")
    return Health()
