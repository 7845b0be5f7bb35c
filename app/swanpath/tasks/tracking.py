"""Works out a dataset's daily series and their alarms, and tells webhooks of new ones."""

from sqlalchemy import and_, func
from sqlalchemy.orm import Session

from swanpath.jobs.registry import Priority, sweep, task
from swanpath.jobs.running import RunningJob
from swanpath.schemas.tracking import Alarm, Health
from swanpath.storage import datasets
from swanpath.storage.announcements import announce
from swanpath.storage.database import Database, Now, now
from swanpath.storage.tables import DatasetRow
from swanpath.tasks import partitions
from swanpath.tasks.answering import Work, question
from swanpath.tracking.alarms import health_of
from swanpath.tracking.daily import daily_of

WATCH_SECONDS = 6 * 3600

_ANNOUNCED = {"message", "series", "channel", "what", "first_day", "last_day"}
_IS_DUE = and_(
    func.coalesce(DatasetRow.watched_at, DatasetRow.created_at) < Now() - WATCH_SECONDS,
    func.coalesce(DatasetRow.watched_revision, 0) < DatasetRow.revision + DatasetRow.spend_revision,
)


def _examine(work: Work) -> Health:
    data = work.data([], with_series=False)
    health = health_of(daily_of(data, work.arguments["zone"]), data.outages)
    with work.job.write() as session:
        _tell_webhooks(session, session.get_one(DatasetRow, work.job.claim.dataset_pk), health)
    return health


track = question("track")(_examine)


@task("watch", Priority.REPORT, line=partitions.PARTITIONS)
def watch(job: RunningJob) -> None:
    """Looks for alarms unasked, so that a webhook hears of an outage before any report."""
    work = Work(job, gives_way=False)
    with work.caught_up():
        _examine(work)
    with job.finish():
        pass


@sweep
def watch_what_has_changed(database: Database) -> None:
    datasets.for_each_due(database, _IS_DUE, _start_watch)


def _start_watch(session: Session, dataset: DatasetRow) -> None:
    dataset.watched_at = now(session)
    dataset.watched_revision = dataset.revision + dataset.spend_revision
    watch.enqueue(session, dataset.pk, zone=dataset.timezone)


def _tell_webhooks(session: Session, dataset: DatasetRow, health: Health) -> None:
    """Announces the alarms that are new and that no note marks."""
    told = [Alarm.model_validate(one) for one in dataset.told_alarms or ()]
    for alarm in health.alarms:
        if alarm.note_id is None and not any(_is_same(alarm, one) for one in told):
            of_no_model = dict.fromkeys(("model_id", "version", "active"))
            about = alarm.model_dump(mode="json", include=_ANNOUNCED)
            announce(session, dataset, "check.failed", **of_no_model, check="tracking", **about)
    dataset.told_alarms = [one.model_dump(mode="json") for one in health.alarms]


def _is_same(alarm: Alarm, other: Alarm) -> bool:
    overlap = alarm.first_day <= other.last_day and other.first_day <= alarm.last_day
    return overlap and (alarm.series, alarm.channel) == (other.series, other.channel)
