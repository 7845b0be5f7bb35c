"""Whether a newly trained model becomes its dataset's active one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy.orm import Session

from swanpath.credit.checks import Check
from swanpath.credit.novelty import unreadable_input
from swanpath.domain.errors import UnreadableModel
from swanpath.domain.training import TrainingConfig
from swanpath.jobs.running import RunningJob
from swanpath.learning.assembly import HeldOut
from swanpath.learning.comparison import loss_gap
from swanpath.learning.model import Model
from swanpath.storage import artifacts, models
from swanpath.storage.tables import DatasetRow, ModelRow


@dataclass(frozen=True)
class Candidate:
    row: ModelRow
    model: Model
    held_out: HeldOut | None
    checks: list[Check]


@contextmanager
def finishing(job: RunningJob, candidate: Candidate) -> Iterator[Session]:
    """The transaction that makes the model ready, with the decision already in it.

    Comparing takes too long to do under the lock, so it is repeated if the dataset's active
    model changed in the meantime.
    """
    while True:
        job.checkpoint()
        with job.database.read() as session:
            dataset = session.get_one(DatasetRow, job.claim.dataset_pk)
            judged_against = (dataset.active_model_id, dataset.pinned)
            promoted, reason = _decide(session, dataset, candidate)
        with job.write() as session:
            dataset = session.get_one(DatasetRow, job.claim.dataset_pk)
            if (dataset.active_model_id, dataset.pinned) == judged_against:
                if promoted:
                    dataset.active_model_id = candidate.row.id
                outcome = "Became the active model" if promoted else "Did not become active"
                session.get_one(ModelRow, candidate.row.pk).promotion = f"{outcome}: {reason}."
                yield session
                return


def _decide(session: Session, dataset: DatasetRow, candidate: Candidate) -> tuple[bool, str]:
    if dataset.active_model_id is None:
        return True, "the dataset had none"
    active = models.get(session, dataset.active_model_id)
    config, default = candidate.model.manifest.config, TrainingConfig()
    failed = [check.name for check in candidate.checks if check.status == "fail"]
    if dataset.pinned:
        return False, f"{active.id} is pinned"
    if (config.kind, config.preset) != (default.kind, default.preset):
        return False, "only the default kind and preset do so unasked"
    if active.version > candidate.row.version:
        return False, f"{active.id} is newer"
    if failed or candidate.held_out is None:
        return False, f"it failed a check ({', '.join(failed)})"
    return _compare(session, active, candidate.model, candidate.held_out)


def _compare(session: Session, active: ModelRow, new: Model, held_out: HeldOut) -> tuple[bool, str]:
    try:
        current = artifacts.load_model(session, active, new.networks.device)
    except UnreadableModel:
        return True, f"{active.id} cannot be opened"
    table = held_out.table
    if change := unreadable_input(current.manifest.encoder, table):
        return True, f"{active.id} cannot read the data, in which {change}"
    predicted = new.manifest.calibration(held_out.logits).mean(0)
    gap = loss_gap(predicted, current.member_probabilities(table).mean(0), table, held_out.counts)
    if gap.first_is_worse:
        return False, f"it predicts the held-out journeys measurably worse than {active.id}"
    return True, f"it is not measurably worse than {active.id}"
