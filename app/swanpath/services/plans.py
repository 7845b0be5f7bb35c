"""Response curves, and making, keeping and reading budget plans.

A job sums the dataset, and the plan itself takes a moment. So it is finished by the first request
that finds those sums ready.
"""

from collections.abc import Mapping

from sqlalchemy.orm import Session

from swanpath.domain import limits
from swanpath.domain.errors import Conflict, SwanpathError, TooBusy, worded
from swanpath.exports.handout import Grounds
from swanpath.planning import budgets
from swanpath.planning.response import Margins, Prospects, prospects, query_of
from swanpath.schemas.plans import Curves, Period, Plan, PlanRequest, ResponseRequest
from swanpath.schemas.values import Page
from swanpath.services import answers, reports
from swanpath.services.service import Service
from swanpath.storage import change_log, datasets, receipts, records
from swanpath.storage.receipts import Attempt
from swanpath.storage.tables import DatasetRow, Document, ModelRow, PlanRow
from swanpath.tasks import plans as tasks


def response(service: Service, asked: ResponseRequest) -> Curves:
    with service.database.read() as session:
        dataset, model = _subject(session, asked.dataset, asked.model_id)
    found = _prospects(service, dataset, model, asked, asked.price_elasticity, asked.revision)
    return found.response()


def make(
    service: Service, dataset_name: str | None, asked: PlanRequest, attempt: Attempt | None = None
) -> Plan:
    """Makes and stores a plan. One that is refused within the first wait is not stored."""
    with service.database.read() as session:
        if note := receipts.find(session, attempt):
            return _describe(records.get(session, PlanRow, note["id"]))
        dataset, model = _subject(session, dataset_name, asked.model_id)
    made = _made(service, dataset, model, asked, dataset.report_revision)
    with service.database.write() as session:
        locked = datasets.get(session, str(dataset.name), lock=True)
        if note := receipts.find(session, attempt):
            return _describe(records.get(session, PlanRow, note["id"]))
        records.require_room(session, PlanRow, locked.pk, limits.PLANS, "plans")
        request = asked.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        own = {"model_id": model.id, "request": request, "revision": dataset.report_revision}
        row = records.add(session, PlanRow, "p", dataset=locked, **own, **made or {})
        change_log.record(session, locked, "plan.made", row.id)
        receipts.add(session, attempt, locked.pk, {"id": row.id})
        return _describe(row)


def get(service: Service, plan_id: str) -> Plan:
    with service.database.read() as session:
        row = records.get(session, PlanRow, plan_id)
    return _describe(_finished(service, row))


def page(service: Service, dataset_name: str, cursor: int | None, size: int) -> Page[Plan]:
    with service.database.read() as session:
        rows = records.page(session, PlanRow, dataset_name, cursor, size)
    described, is_waiting = [], False
    for row in rows.items:
        # One wait is enough, since a dataset's sums are worked out one at a time.
        described.append(_describe(row if is_waiting else _finished(service, row)))
        is_waiting = is_waiting or described[-1].status == "running"
    return Page(described, rows.next_cursor)


def with_grounds(service: Service, plan_id: str) -> tuple[Plan, Grounds]:
    plan = get(service, plan_id)
    if plan.status != "ready":
        raise Conflict(
            f"Plan {plan.id} is {plan.status}. {plan.error or ''}".strip(), code="plan-not-ready"
        )
    with service.database.read() as session:
        return plan, Grounds.model_validate(records.get(session, PlanRow, plan_id).grounds)


def delete(service: Service, plan_id: str) -> str:
    """Deletes the plan, and returns its dataset's name."""
    with service.database.write() as session:
        row = records.get(session, PlanRow, plan_id, lock=True)
        change_log.record(session, row.dataset, "plan.deleted", row.id)
        session.delete(row)
        return str(row.dataset.name)


def _subject(
    session: Session, dataset_name: str | None, model_id: str | None
) -> tuple[DatasetRow, ModelRow]:
    dataset, model = reports.subject(session, dataset_name, model_id, ["incremental"], early=True)
    assert model is not None
    return dataset, model


def _prospects(
    service: Service,
    dataset: DatasetRow,
    model: ModelRow,
    period: Period,
    price: float | Mapping[str, float] | None,
    revision: int | None,
) -> Prospects:
    query = query_of(period)
    question = reports.question_of(tasks.respond, dataset, model, query)
    stored, complete_to = answers.answer(service, question, revision)
    margins = Margins.model_validate_json(stored)
    found = prospects(margins, query, dataset.timezone, reports.model_of(model), complete_to, price)
    reports.described(found.report, dataset)
    with service.database.read() as session:
        found.warnings.extend(reports.lasting_warnings(session, dataset))
    return found


def _made(
    service: Service, dataset: DatasetRow, model: ModelRow, asked: PlanRequest, revision: int
) -> Document | None:
    """Returns the columns of a finished plan, or None if its sums are not ready."""
    try:
        found = _prospects(service, dataset, model, asked, asked.price_elasticity, revision)
    except answers.StillRunning:
        return None
    outcome = budgets.plan(found.choices, asked)
    outcome.warnings += found.warnings
    grounds = Grounds.of(found.report, found.choices.responses.curves())
    return {
        "outcome": outcome.model_dump(mode="json"),
        "grounds": grounds.model_dump(mode="json"),
        "complete_to": found.report.complete_to,
    }


def _finished(service: Service, row: PlanRow) -> PlanRow:
    if row.outcome is not None or row.failure is not None:
        return row
    try:
        with service.database.read() as session:
            dataset, model = _subject(session, None, row.model_id)
        made = _made(service, dataset, model, PlanRequest.model_validate(row.request), row.revision)
    except TooBusy:
        return row
    except SwanpathError as error:
        if error.failure["parameters"].get("remedy") == "wait-for-model":
            # An erasure has restarted its training.
            return row
        made = {"failure": error.failure}
    if made is None:
        return row
    with service.database.write() as session:
        row = records.get(session, PlanRow, row.id, lock=True)
        if row.outcome is None and row.failure is None:
            for column, value in made.items():
                setattr(row, column, value)
        return row


def _describe(row: PlanRow) -> Plan:
    asked = PlanRequest.model_validate(row.request)
    own = asked.model_dump(include={"name", "by", "start", "end"}) | (row.outcome or {})
    status = "ready" if row.outcome else "failed" if row.failure else "running"
    error = row.failure and worded(row.failure, "api")
    return records.described(Plan, row, **own, status=status, error=error)
