"""An answer that is a file, sent as it is made."""

import itertools

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from swanpath.reports.exports import MEDIA_TYPES
from swanpath.schemas.reports import Format
from swanpath.services import exports


class Download(StreamingResponse):
    def __init__(self, name: str, kind: Format, pieces: exports.Pieces) -> None:
        # Taken now, so that a refusal is still an error and not a file that is cut short.
        first = next(pieces)
        headers = {"Content-Disposition": f'attachment; filename="{name}.{kind}"'}
        super().__init__(
            itertools.chain([first], pieces), headers=headers, media_type=MEDIA_TYPES[kind]
        )
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            # A client that leaves must not keep a transaction open.
            self._pieces.close()
