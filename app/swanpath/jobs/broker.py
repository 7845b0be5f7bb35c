"""Wakes Celery workers through Redis."""

import logging
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode

from swanpath.jobs import queue
from swanpath.runtime import logs
from swanpath.runtime.settings import Settings
from swanpath.storage.database import Database

if TYPE_CHECKING:
    from celery import Celery

log = logging.getLogger(__name__)

TASK = "swanpath.execute"

_TIMEOUT_SECONDS = 2


def celery_app(settings: Settings) -> "Celery":
    from celery import Celery

    # Celery falls back from one URL to the next, if semicolons join several.
    urls = [_verifying(url, settings) for url in (settings.broker_url or "").split(";")]
    app = Celery("swanpath", broker=";".join(urls), set_as_current=False)
    app.conf.update(
        task_default_queue="swanpath",
        # The lease in SQL does the retrying. Late acks crash a worker when Redis restarts.
        task_acks_late=False,
        task_ignore_result=True,
        task_publish_retry=False,
        # Otherwise jobs wait behind a long one while other workers idle.
        worker_prefetch_multiplier=1,
        worker_disable_prefetch=True,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={
            "socket_timeout": _TIMEOUT_SECONDS,
            "socket_connect_timeout": _TIMEOUT_SECONDS,
        },
    )
    return app


def _verifying(url: str, settings: Settings) -> str:
    """Celery would accept any certificate. The options go in the URL, since one that is there
    already, such as a client's certificate, hides all that are given in another way."""
    if not url.startswith("rediss://"):
        return url
    address, _, query = url.partition("?")
    options = {"ssl_cert_reqs": "required"}
    if settings.broker_ca_file is not None:
        options["ssl_ca_certs"] = str(settings.broker_ca_file)
    return f"{address}?{urlencode(options | dict(parse_qsl(query)))}"


def _warn_of_certificate(error: BaseException) -> None:
    """Unlike an outage, it does not pass by itself."""
    if refusal := logs.refused_certificate(error):
        remedy = "For a private authority, set SWANPATH_BROKER_CA_FILE."
        log.warning("The broker is not used, since %s. %s", refusal, remedy)


class Broker:
    def __init__(self, database: Database, settings: Settings) -> None:
        # These and Celery are slow to load, and many servers have no broker.
        from kombu.exceptions import OperationalError
        from redis import RedisError

        self._outages = (OperationalError, RedisError)
        self._database = database
        self._republish_seconds = settings.lease_seconds
        self._app = celery_app(settings)

    def dispatch(self) -> None:
        """Announce the jobs that wait. If Redis is away, they stay due for the next call."""
        due = queue.due_for_publishing(self._database, self._republish_seconds)
        if not due:
            return
        try:
            with self._app.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
                for job_pk in due:
                    self._app.send_task(TASK, [job_pk], connection=connection)
                    queue.mark_published(self._database, job_pk)
        except self._outages as error:
            log.warning("Jobs are waiting, but the broker does not answer: %s", error)
            _warn_of_certificate(error)

    def is_reachable(self) -> bool:
        try:
            with self._app.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except self._outages as error:
            _warn_of_certificate(error)
            return False
        return True

    def close(self) -> None:
        self._app.close()
