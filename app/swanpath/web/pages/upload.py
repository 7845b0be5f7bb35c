"""A file from the Start page: how it is understood, and its import.

The browser keeps the file and sends it with each check, so a check leaves nothing on the server.
"""

from collections.abc import AsyncIterator
from typing import Annotated, BinaryIO

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData, UploadFile

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.ingest.options import ImportOptions, Mode, OnError
from swanpath.ingest.outcome import Preview
from swanpath.ingest.values import DatasetName
from swanpath.services import browsing, imports, samples
from swanpath.web import column_form
from swanpath.web.rendering import redirect, render
from swanpath.web.visit import CurrentService
from swanpath.web.wording import first_fault

router = APIRouter()


class _Destination(BaseModel):
    dataset: DatasetName
    mode: Mode = "append"
    on_error: OnError = "fail"


async def _form(request: Request) -> AsyncIterator[FormData]:
    async with request.form(max_files=1, max_fields=3 * limits.COLUMNS + 50) as form:
        yield form


Form = Annotated[FormData, Depends(_form)]


@router.post("/imports/preview")
def check_file(request: Request, service: CurrentService, form: Form) -> Response:
    """A part of the Start page. A refusal is shown in it, beside the fields that can mend it."""
    columns, examples = column_form.columns_in(form), []
    try:
        dataset, file, options = _upload(form)
        preview = imports.preview(service, dataset, file, options)
        examples = samples.column_samples(file, options.mapping)
    except ValidationError as error:
        preview = Preview(error=first_fault(error))
    except InvalidInput as error:
        preview = Preview(error=str(error))
    if preview.understood is not None:
        columns = column_form.next_columns(preview.understood, columns)
    return render(
        request,
        "preview.html",
        preview=preview,
        columns=columns,
        examples=examples,
        form=form,
        dataset_exists=form.get("dataset") in browsing.active_models(service),
        column_form=column_form,
    )


@router.post("/imports")
def import_file(request: Request, service: CurrentService, form: Form) -> Response:
    info = imports.start(service, *_upload(form))
    service.dispatcher.wake()
    return redirect(request, "", "#progress", dataset=info.dataset)


def _upload(form: FormData) -> tuple[str, BinaryIO, ImportOptions]:
    file = form.get("file")
    if not isinstance(file, UploadFile):
        raise InvalidInput("Choose a file first.")
    to = _Destination.model_validate(dict(form))
    filename = "".join(filter(str.isprintable, file.filename or ""))[:255] or None
    options = ImportOptions(column_form.mapping_in(form), filename, to.mode, to.on_error)
    return to.dataset, file.file, options
