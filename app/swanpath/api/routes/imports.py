from fastapi import APIRouter, Response

from swanpath.api import uploads
from swanpath.api.parameters import CurrentService, Cursor, DatasetQuery, ImportPath, PageSize
from swanpath.api.retries import UploadAttempt
from swanpath.api.uploads import CurrentUpload
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.ingest.outcome import ImportInfo, Preview
from swanpath.services import imports
from swanpath.services.service import Page

router = APIRouter(prefix="/imports", tags=["imports"])


@router.post("", status_code=202, openapi_extra=uploads.DESCRIPTION)
def start_import(
    service: CurrentService, attempt: UploadAttempt, upload: CurrentUpload
) -> ImportInfo:
    """Import CSV, TSV, JSON, JSON Lines, Parquet or xlsx, gzipped or not. Ask `GET /imports/{id}`
    until the status is `ready` or `failed`."""
    info = imports.start(service, upload.dataset, upload.file, upload.options, attempt)
    service.dispatcher.wake()
    return info


@router.post("/preview", openapi_extra=uploads.DESCRIPTION)
def preview_import(service: CurrentService, upload: CurrentUpload) -> Preview:
    """What an import would make of the file's first rows. Nothing is stored."""
    return imports.preview(service, upload.dataset, upload.file, upload.options)


@router.get("")
def list_imports(
    service: CurrentService,
    dataset: DatasetQuery = DEFAULT_DATASET,
    cursor: Cursor = None,
    limit: PageSize = 100,
) -> Page[ImportInfo]:
    """The newest first."""
    return imports.page(service, dataset, cursor, limit)


@router.get("/{id}")
def get_import(service: CurrentService, id: ImportPath) -> ImportInfo:
    return imports.get(service, id)


@router.delete(
    "/{id}",
    status_code=204,
    responses={
        202: {"model": ImportInfo, "description": "It is being undone, and will then be 404"}
    },
)
def undo_import(service: CurrentService, id: ImportPath) -> Response:
    """Stop it; or take back what it stored, and bring back what it replaced."""
    if (info := imports.delete(service, id)) is None:
        return Response(status_code=204)
    return Response(info.model_dump_json(), 202, media_type="application/json")
