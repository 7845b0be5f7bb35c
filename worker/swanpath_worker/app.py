"""The Celery application: `swanpath worker`, or `celery -A swanpath_worker.app worker`."""

from functools import cache

from swanpath.domain.errors import BadSetup
from swanpath.domain.garbage import collect_less_often
from swanpath.domain.settings import load_settings
from swanpath.jobs.broker import TASK, Broker, celery_app
from swanpath.jobs.execute import execute
from swanpath.storage.database import Database

settings = load_settings()
if settings.broker_url is None:
    raise BadSetup(
        "A worker needs SWANPATH_BROKER_URL, such as redis://localhost:6379/0. "
        "Without a broker, `swanpath serve` trains by itself and needs no worker."
    )
app = celery_app(settings)


@cache
def _connect() -> tuple[Database, Broker]:
    """On first use, so that each forked process gets connections of its own."""
    collect_less_often()
    database = Database(settings)
    return database, Broker(database, settings)


def run_job(job_pk: int) -> None:
    # It loads PyTorch only now: that can hang in a process which was forked after it loaded.
    database, broker = _connect()
    execute(database, settings, job_pk)
    # The jobs that follow this one start at once, even while no server is running.
    broker.dispatch()


app.task(name=TASK)(run_job)
