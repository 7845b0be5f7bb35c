"""Orders: from what was sent to the total, the orders behind a figure, and one order's touches."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from swanpath.schemas.orders import OrdersRequest, Part, ReconciliationRequest
from swanpath.schemas.reports import CreditQuery
from swanpath.schemas.values import Text
from swanpath.services import experiments, orders
from swanpath.web.filters import Contents, Filters, Subject
from swanpath.web.rendering import CurrentView

router = APIRouter()

_LISTED = 50


class Asked(Filters):
    """The page's query. With no `part`, the page shows the reconciliation."""

    part: Part | None = None
    key: Text | None = None
    cursor: int = 0


class OneOrder(Filters):
    id: Text


@router.get("/orders")
def orders_page(view: CurrentView, asked: Annotated[Asked, Query()]) -> Response:
    subject = Subject(view, asked, "orders", lacks=("markov",))
    if view.is_series:
        return subject.without_touches()
    answer = partial(_behind, subject, asked) if asked.part else partial(_reconciled, subject)
    return subject.respond(answer, LISTED=_LISTED)


@router.get("/order")
def order_page(view: CurrentView, asked: Annotated[OneOrder, Query()]) -> Response:
    subject = Subject(view, asked, "order", lacks=("markov",))

    def answer() -> Contents:
        if subject.model_id and subject.method == "incremental" and asked.calibrated:
            experiments.require_calibration(view.service, subject.model_id, asked.revision)
        given = {k: v for k, v in subject.request().items() if k in CreditQuery.model_fields}
        return {"order": orders.get(view.service, asked.id, CreditQuery.model_validate(given))}

    return subject.respond(answer, roles=view.visit_roles(subject.model))


def _behind(subject: Subject, asked: Asked) -> Contents:
    own = asked.model_dump(include={"part", "key", "cursor"})
    request = OrdersRequest.model_validate(subject.request(limit=_LISTED, **own))
    return {"found": orders.behind(subject.view.service, request)}


def _reconciled(subject: Subject) -> Contents:
    given = {
        k: v for k, v in subject.request().items() if k in ("dataset", "from", "to", "revision")
    }
    books = orders.reconcile(subject.view.service, ReconciliationRequest.model_validate(given))
    return {"books": books}
