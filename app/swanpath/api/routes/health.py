from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from pydantic import BaseModel

from swanpath import __version__
from swanpath.api.metrics import MEDIA_TYPE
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
async def ready(service: CurrentService) -> Health:
    """The database answers, and so does the broker if there is one. Otherwise 503."""
    condition = await service.monitor.condition()
    if away := [part for part, answers in condition.reachable.items() if not answers]:
        raise HTTPException(503, f"No answer from the {' or the '.join(away)}.")
    return Health()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request, service: CurrentService) -> Response:
    """Latency by route, the depth of the queue and the age of its oldest job, for Prometheus."""
    text = request.app.state.metrics.text(await service.monitor.condition())
    return Response(text, media_type=MEDIA_TYPE)
