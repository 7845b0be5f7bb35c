"""Whether a newly trained model becomes its dataset's active one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy.orm import Session

from swanpath.domain.errors import UnreadableModel
from swanpath.domain.journey import DAY
from swanpath.domain.training import TrainingConfig
from swanpath.jobs.running import RunningJob
from swanpath.model.encoder import unreadable_input
from swanpath.model.ensemble import Model
from swanpath.schemas.models import Check
from swanpath.storage import artifacts, journeys, models
from swanpath.storage.tables import DatasetRow, ModelRow
from swanpath.training.assembly import HeldOut
from swanpath.training.metrics import loss_gap, rce, recent_rows
from swanpath.training.snapshot import Snapshot

# So that the transaction stays short when a long history is first pruned.
_MOST_PRUNED = 20


@dataclass(frozen=True)
class Candidate:
    row: ModelRow
    model: Model
    snapshot: Snapshot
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
                    models.activate(dataset, candidate.row.id)
                outcome = "Became the active model" if promoted else "Did not become active"
                session.get_one(ModelRow, candidate.row.pk).promotion = f"{outcome}: {reason}."
                yield session
                _prune(session, dataset, candidate.row.id)
                return


def _prune(session: Session, dataset: DatasetRow, new_id: str) -> None:
    if dataset.keep_models is not None:
        for row in models.surplus(session, dataset, dataset.keep_models)[:_MOST_PRUNED]:
            # Someone may be waiting for it, even if newer models have overtaken it.
            if row.id != new_id:
                session.delete(row)


def _decide(session: Session, dataset: DatasetRow, candidate: Candidate) -> tuple[bool, str]:
    if dataset.active_model_id is None:
        return True, "the dataset had none"
    active = models.get(session, dataset.active_model_id)
    config = candidate.model.manifest.config
    failed = [check.name for check in candidate.checks if check.status == "fail"]
    if dataset.pinned:
        return False, f"{active.id} is pinned"
    continues_active = (candidate.row.lineage or {}).get("parent_id") == active.id
    if not config.is_default_kind and not continues_active:
        return (
            False,
            "only the default kind and preset, or an update of the active model, do so unasked",
        )
    if active.version > candidate.row.version:
        return False, f"{active.id} is newer"
    if _looks_back(session, dataset, config, active):
        return False, f"its as_of leaves out data that {active.id} has seen"
    if failed or candidate.held_out is None:
        return False, f"it failed a check ({', '.join(failed)})"
    return _compare(session, active, candidate, candidate.held_out, dataset.lookback_days * DAY)


def _looks_back(
    session: Session, dataset: DatasetRow, config: TrainingConfig, active: ModelRow
) -> bool:
    if config.as_of is None or config.as_of >= (active.config.get("as_of") or active.created_at):
        return False
    return config.as_of < (journeys.latest_time(session, dataset.pk) or 0)


def _compare(
    session: Session, active: ModelRow, new: Candidate, held_out: HeldOut, recent: float
) -> tuple[bool, str]:
    try:
        current = artifacts.load_model(session, active, new.model.networks.device)
    except UnreadableModel:
        return True, f"{active.id} cannot be opened"
    rows = recent_rows(held_out.table, held_out.labels, new.snapshot.config.as_of, recent)
    table, labels = held_out.table.take(rows), held_out.labels.take(rows)
    if change := unreadable_input(current.manifest.encoder, table):
        return True, f"{active.id} cannot read the data, in which {change}"
    ours = new.model.manifest.calibration(held_out.logits[:, rows]).mean(0)
    theirs = current.member_probabilities(table).mean(0)
    figures = f"pooled RCE {rce(ours, labels):.2f} against {rce(theirs, labels):.2f}"
    if loss_gap(ours, theirs, table, labels).first_is_worse:
        return (
            False,
            f"it predicts recent held-out journeys measurably worse than {active.id} ({figures})",
        )
    return True, f"it is not measurably worse than {active.id} ({figures})"
