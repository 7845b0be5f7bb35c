"""HTTP for the client and the commands: keys, errors, paging, polling and downloads."""

import io
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, BinaryIO, cast
from urllib.parse import quote

import httpx

from swanpath.client.documents import Document
from swanpath.client.errors import InvalidRequest, Unavailable, error_of
from swanpath.domain import limits
from swanpath.domain.journey import DEFAULT_DATASET

Params = Mapping[str, Any] | None

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.25
# A job outlives a restart of its server, so waiting for one does too.
_OUTAGE_SECONDS = 60
_THIS_MACHINE = ("127.0.0.1", "::1", "localhost")
_WITH_ANY_ID = ("/journeys", "/events", "/users", "/orders")
# Loading them takes longer than most requests do, so connections share them. Plain HTTP to this
# machine, which follows no redirect and takes no proxy, needs none.
_certificates = cache(httpx.create_ssl_context)


class Connection:
    """Sends requests. A route has `{}` for each id, and parameters that are None are not sent."""

    def __init__(
        self, url: str, key: str | None = None, dataset: str | None = None, timeout: float = 600
    ) -> None:
        address = _address(url)
        self.named_dataset, is_remote = dataset, address.host not in _THIS_MACHINE
        self.dataset_name = DEFAULT_DATASET if dataset is None else dataset
        # Messages end up in logs, where a password for a proxy must not.
        self.address = str(address.copy_with(username=None, password=None))
        self._http = httpx.Client(
            base_url=address,
            headers=_authorization(key),
            timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
            verify=_certificates() if address.scheme == "https" or is_remote else False,
            # For a server on this machine, a proxy from the environment would be wrong.
            trust_env=is_remote,
        )

    def close(self) -> None:
        self._http.close()

    def call(
        self, method: str, route: str, *ids: str, params: Params = None, **body: Any
    ) -> Document:
        """Returns the JSON of the answer, which is empty if there is no content."""
        with self._answer(method, route, ids, params, **body) as response:
            return self._json(response)

    def items(self, route: str, *ids: str, **query: Any) -> Iterator[Document]:
        """Yields the items of every page of a list."""
        query["limit"] = limits.PAGE_SIZE
        while True:
            page = self.call("GET", route, *ids, params=query)
            yield from page["items"]
            if page["next_cursor"] is None:
                return
            query["cursor"] = page["next_cursor"]

    def computed(self, route: str, params: Params, *ids: str) -> Document:
        """Asks again for as long as the answer is 202. The server waits a while each time."""
        while True:
            with self._answer("GET", route, ids, params) as response:
                answer = self._json(response)
                if response.status_code != 202:
                    return answer
            params = {**(params or {}), "revision": answer["revision"]}
            time.sleep(_POLL_SECONDS)

    def poll(
        self, route: str, id: str, until: Callable[[Document], bool], timeout: float | None = None
    ) -> Document:
        started = answered = time.monotonic()
        while True:
            try:
                answer = self.call("GET", route, id)
            except Unavailable:
                # A server that never answered is more likely a wrong address than a restart.
                if answered == started or time.monotonic() - answered > _OUTAGE_SECONDS:
                    raise
            else:
                answered = time.monotonic()
                if until(answer):
                    return answer
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError(f"{id} is not done after {timeout:g} seconds. It carries on.")
            # Short work is asked about more often.
            time.sleep(min(_POLL_SECONDS, 0.01 + (time.monotonic() - started) / 8))

    def download(self, route: str, params: Params, file: BinaryIO, *ids: str) -> None:
        with self._answer("GET", route, ids, params) as response:
            if "attachment" not in response.headers.get("content-disposition", ""):
                raise self._not_swanpath(response)
            file.writelines(response.iter_bytes())

    @contextmanager
    def _answer(
        self, method: str, route: str, ids: tuple[str, ...], params: Params, **body: Any
    ) -> Iterator[httpx.Response]:
        # The server would take the rest for a route. Only these ids may hold any text.
        if "/" in "".join(map(str, ids)) and not route.startswith(_WITH_ANY_ID):
            raise InvalidRequest("A dataset's name, or a model's or import's id, has no slash.")
        given = {"dataset": self.named_dataset, **(params or {})}
        query = {name: value for name, value in given.items() if value is not None}
        try:
            path = route.format(*map(_quoted, ids)) if ids else route
            url = httpx.URL(path).copy_merge_params(query)
            with self._http.stream(method, url, **body) as response:
                if not response.is_success:
                    if "problem+json" not in response.headers.get("content-type", ""):
                        raise self._not_swanpath(response)
                    raise error_of(response.status_code, self._json(response))
                yield response
        except (httpx.InvalidURL, UnicodeEncodeError) as error:
            raise InvalidRequest(f"The request cannot be sent: {error}") from None
        except httpx.HTTPError as error:
            raise Unavailable(
                f"No answer from {self.address}: {error}. Check the URL, and that the server runs."
            ) from None

    def _json(self, response: httpx.Response) -> Document:
        if response.status_code == 204:
            return {}
        response.read()
        try:
            return cast(Document, response.json())
        except ValueError:
            raise self._not_swanpath(response) from None

    def _not_swanpath(self, response: httpx.Response) -> Unavailable:
        moved = f" It points to {response.headers['location']}." if response.is_redirect else ""
        return Unavailable(
            f"{self.address} answered {response.status_code}, and not as Swanpath does.{moved}"
        )


@dataclass(frozen=True)
class Download:
    """A file that is requested only when it is written or read."""

    connection: Connection
    route: str
    ids: tuple[str, ...] = ()
    query: Params = None
    # The file has no place for them.
    warnings: Sequence[str] = ()

    def write(self, file: BinaryIO, format: str | None = None) -> None:
        query = {**(self.query or {}), "format": format}
        self.connection.download(self.route, query, file, *self.ids)

    def read(self, format: str | None = None) -> bytes:
        self.write(file := io.BytesIO(), format)
        return file.getvalue()


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
        if address.scheme in ("http", "https") and address.host and (address.port or 0) < 2**16:
            return address
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise InvalidRequest("The URL cannot be used. Write it like http://127.0.0.1:8000.")


def _authorization(key: str | None) -> dict[str, str]:
    key = (key or "").strip()
    # httpx would refuse it too, and quote it in the message.
    if not (key.isascii() and key.isprintable()):
        raise InvalidRequest("The key cannot be used: it must be printable ASCII.")
    return {"Authorization": f"Bearer {key}"} if key else {}


def _quoted(id: str) -> str:
    if id == "":
        raise InvalidRequest("An id or a name cannot be empty.")
    # Left as they are, the ids `.` and `..` would be resolved like folders.
    return quote(str(id), safe="").replace(".", "%2E")
