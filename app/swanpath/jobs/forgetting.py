"""Makes the jobs that are under way let go of an erased user."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from swanpath.jobs import queue
from swanpath.storage import snapshots
from swanpath.storage.tables import ImportRow, JobRow, MemberRow, ModelRow


def restart_trainings(session: Session, dataset_pk: int) -> list[str]:
    """All that have begun, since a snapshot may hold journeys that the dataset no longer has."""
    query = select(ModelRow).filter_by(dataset_pk=dataset_pk, status="running")
    running = session.scalars(query.order_by(ModelRow.pk)).all()
    for model in running:
        # Once that job has ended, the model's config holds what it settled.
        preparing = select(JobRow.arguments).filter_by(model_pk=model.pk, kind="prepare")
        arguments = session.scalar(preparing) or {}
        for table in (JobRow, MemberRow):
            session.execute(delete(table).filter_by(model_pk=model.pk))
        snapshots.clear(session, model.pk)
        model.status = "queued"
        queue.enqueue(session, "prepare", dataset_pk, model.pk, **arguments)
    return [model.id for model in running]


def exclude_from_imports(session: Session, dataset_pk: int, user_id: str) -> list[str]:
    """The name is kept with each job, and so for no longer than the file that may hold it."""
    jobs = [job for job in queue.bulk_jobs(session, dataset_pk) if job.kind == "import"]
    for job in jobs:
        job.arguments = job.arguments | {"erased": [*erased_users(session, job.pk), user_id]}
    return [session.get_one(ImportRow, job.import_pk).id for job in jobs]


def erased_users(session: Session, job_pk: int) -> list[str]:
    return list(session.get_one(JobRow, job_pk).arguments.get("erased", []))
