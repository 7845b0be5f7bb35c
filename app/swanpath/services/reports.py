"""Reports, computed in the background and remembered by the dataset's revision."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from swanpath.credit.learned import LearnedMethod, Shares, learned_shares
from swanpath.credit.report.build import Advisor, build_report
from swanpath.credit.report.document import Report
from swanpath.credit.report.ledger import Ledger
from swanpath.credit.report.outlook import Outlook
from swanpath.credit.report.query import LEARNED, Method, ReportQuery
from swanpath.domain.errors import Conflict, InvalidInput
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.domain.training import KINDS_WITH_ATTENTION
from swanpath.learning.arrays import Ints
from swanpath.learning.encoding import unreadable_input
from swanpath.services import models
from swanpath.services.service import Service
from swanpath.storage import datasets, journeys, spend
from swanpath.storage.tables import DatasetRow, ModelRow

WAIT_SECONDS = 4.0


def attribution_report(
    service: Service, dataset_name: str | None, model_id: str | None, query: ReportQuery
) -> Report | None:
    """None while it is being computed."""
    needs_model = any(method in LEARNED for method in query.method)
    with service.database.read() as session:
        dataset, model = subject(session, dataset_name, model_id, query.method)
    version, zone = (dataset.pk, dataset.revision), query.timezone or dataset.timezone

    def compute() -> Report:
        ledger = service.ledgers.get(version, lambda: _read_ledger(service, dataset.pk))
        advisor = _advisor(service, model, ledger) if model and needs_model else None
        return build_report(ledger, query, zone, advisor)

    key = (version, zone, model.id if model else None, query.model_dump_json())
    return service.reports.get_within(WAIT_SECONDS, key, compute)


def subject(
    session: Session, dataset_name: str | None, model_id: str | None, methods: Sequence[Method]
) -> tuple[DatasetRow, ModelRow | None]:
    """The dataset to credit, and the model if one is named or needed."""
    if model_id is None and not set(methods).intersection(LEARNED):
        return datasets.get(session, dataset_name or DEFAULT_DATASET), None
    model = models.ready_model(session, dataset_name, model_id)
    models.require_own_dataset(model, dataset_name)
    if "incremental" in methods and model.config["preset"] == "paper":
        raise InvalidInput(
            "a model of the paper preset cannot score a journey with no touch, so it has no "
            "incremental credit; use method=attention, or a tuned model",
            field="method",
        )
    if "attention" in methods and model.config["kind"] not in KINDS_WITH_ATTENTION:
        raise InvalidInput(
            f"a {model.config['kind']} model has no attention; use method=incremental", "method"
        )
    return model.dataset, model


def _read_ledger(service: Service, dataset_pk: int) -> Ledger:
    with service.database.read() as session:
        return Ledger.of(journeys.stream(session, dataset_pk), spend.read(session, dataset_pk))


def _advisor(service: Service, row: ModelRow, ledger: Ledger) -> Advisor:
    model = service.load_model(row.id)
    if change := unreadable_input(model.manifest.encoder, ledger.table):
        raise Conflict(f"Since {row.id} was trained, {change}. Train again with POST /models.")

    def shares(method: LearnedMethod, rows: Ints) -> Shares:
        key = (ledger.token, row.id, method, rows.tobytes())
        return service.shares.get(key, lambda: learned_shares(model, ledger.take(rows), method))

    outlook = service.outlooks.get((ledger.token, row.id), lambda: Outlook.of(ledger, model))
    return Advisor(row.id, model, models.warnings_of(row), shares, outlook)
