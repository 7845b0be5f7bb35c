"""Reports of credit, and comparisons of models."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from swanpath.domain.errors import InvalidInput
from swanpath.domain.journey import DAY, DEFAULT_DATASET
from swanpath.domain.training import KINDS_WITH_ATTENTION, TrainingConfig
from swanpath.jobs.registry import Task
from swanpath.reports import sums
from swanpath.reports.building import ReportModel, build_report, what_to_sum
from swanpath.schemas.models import Check, Comparison
from swanpath.schemas.reports import LEARNED, Method, Report, ReportQuery, Running
from swanpath.services import answers, models
from swanpath.services.answers import Question
from swanpath.services.service import Service
from swanpath.storage import busy_users, datasets, imports
from swanpath.storage.tables import DatasetRow, ModelRow
from swanpath.tasks import reports as tasks


def attribution_report(
    service: Service,
    dataset_name: str | None,
    model_id: str | None,
    query: ReportQuery,
    revision: int | None = None,
) -> Report | Running:
    """It holds every write acknowledged so far, or every one up to `revision`."""
    with service.database.read() as session:
        dataset, row = subject(session, dataset_name, model_id, query.method)
        warnings = imports.lasting_warnings(session, dataset)
        warnings += busy_users.warnings(session, dataset)
    row = row if set(query.method).intersection(LEARNED) else None
    answer = answers.answer(service, question_of(tasks.report, dataset, row, query), revision)
    if isinstance(answer, Running):
        return answer
    model = None if row is None else model_of(row)
    zone, (result, complete_to) = query.timezone or dataset.timezone, answer
    report = build_report(sums.Sums.model_validate_json(result), query, zone, model, complete_to)
    report.currency = dataset.currency
    report.warnings += warnings
    return report


def question_of(
    task: Task, dataset: DatasetRow, row: ModelRow | None, query: ReportQuery
) -> Question:
    summed = what_to_sum(query, dataset.timezone)
    asked = summed.model_dump(mode="json", by_alias=True, exclude_none=True)
    return Question(task, dataset, row, {"query": asked, "zone": dataset.timezone})


def model_of(row: ModelRow) -> ReportModel:
    return ReportModel(row.id, TrainingConfig(**row.config), [Check(**one) for one in row.checks])


def compare(
    service: Service, model_ids: Sequence[str], days: float | None, revision: int | None = None
) -> Comparison | Running:
    """On the same recent held-out journeys, as promotion does."""
    with service.database.read() as session:
        rows = [models.ready_model(session, None, model_id) for model_id in model_ids]
    dataset = rows[0].dataset
    if stranger := next((row for row in rows if row.dataset_pk != dataset.pk), None):
        raise InvalidInput(f"{stranger.id} and {rows[0].id} are of different datasets", "models")
    arguments = {"model_ids": list(model_ids), "seconds": (days or dataset.lookback_days) * DAY}
    answer = answers.answer(service, Question(tasks.compare, dataset, None, arguments), revision)
    return answer if isinstance(answer, Running) else Comparison.model_validate_json(answer[0])


def subject(
    session: Session, dataset_name: str | None, model_id: str | None, methods: Sequence[Method]
) -> tuple[DatasetRow, ModelRow | None]:
    """The dataset to credit, and the model if one is named or needed."""
    if model_id is None and not set(methods).intersection(LEARNED):
        return datasets.get(session, dataset_name or DEFAULT_DATASET), None
    model = models.ready_model(session, dataset_name, model_id)
    models.require_own_dataset(model, dataset_name)
    if "incremental" in methods and not TrainingConfig(**model.config).recipe.scores_empty_journeys:
        raise InvalidInput(
            f"a model of the {model.config['preset']} preset cannot score a journey with no touch, "
            "so it has no incremental credit",
            code="no-incremental-credit",
            field="method",
        )
    if "attention" in methods and model.config["kind"] not in KINDS_WITH_ATTENTION:
        raise InvalidInput(
            f"a {model.config['kind']} model has no attention", "method", code="no-attention"
        )
    return model.dataset, model
