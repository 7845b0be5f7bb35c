"""Storing, reading and deleting events. Their users' journeys follow in the same transaction."""

from collections.abc import Sequence

from swanpath.domain.errors import NotFound
from swanpath.domain.event import Event
from swanpath.ingest.features import feature_uses
from swanpath.ingest.packing import linked_ids, pack_events
from swanpath.schemas.events import StoredEvents
from swanpath.schemas.values import Page, page_of
from swanpath.services.service import Service
from swanpath.storage import change_log, datasets, events, features, links, loads, receipts
from swanpath.storage.receipts import Attempt
from swanpath.tasks.restitching import stitch_now


def store(
    service: Service,
    dataset_name: str,
    sent: Sequence[Event],
    attempt: Attempt | None = None,
    currencies: Sequence[str | None] = (),
) -> StoredEvents:
    """Stores all the events or none. Of those with one id, the last holds.

    `currencies` has the currency of each event.
    """
    currency = _convert(service, dataset_name, sent, currencies) if any(currencies) else None
    uses = feature_uses(sent, "events[{}].")
    latest = {event.id: event for event in sent}
    ids, rows = list(latest), pack_events(latest.values())
    with service.database.write() as session:
        dataset = datasets.for_writing(session, dataset_name)
        if (note := receipts.find(session, attempt)) is None:
            datasets.adopt_currency(session, dataset, currency)
            features.register(session, dataset.pk, uses, replaced_ids=latest)
            users = events.users_affected_by(session, dataset.pk, ids)
            view = loads.view(session, dataset.pk)
            note = {"updated": len(events.remove(session, view, ids)) if users else 0}
            events.add(session, dataset.pk, rows)
            users |= links.add_at_once(session, dataset.pk, linked_ids(rows))
            orders = rows["order_id"].drop_nulls().unique().to_list()
            users |= events.users_with_orders(session, dataset.pk, orders)
            stitch_now(session, dataset, users.union(rows["user_id"]))
            change_log.tally(session, dataset, "events.posted")
            receipts.add(session, attempt, dataset.pk, note)
    return StoredEvents([event.id for event in sent], len(ids) - note["updated"], note["updated"])


def get(service: Service, dataset_name: str, event_id: str) -> Event:
    with service.database.read() as session:
        view = loads.view(session, datasets.get(session, dataset_name).pk)
        if (event := events.by_id(session, view, event_id)) is None:
            raise _no_such_event(dataset_name, event_id)
        return event


def page(
    service: Service, dataset_name: str, user_id: str, cursor: int | None, size: int
) -> Page[Event]:
    with service.database.read() as session:
        view = loads.view(session, datasets.get(session, dataset_name).pk)
        return page_of(events.page(session, view, user_id, cursor or 0, size + 1), size)


def delete(service: Service, dataset_name: str, event_id: str) -> None:
    with service.database.write() as session:
        dataset = datasets.get(session, dataset_name, lock=True)
        users = events.users_affected_by(session, dataset.pk, [event_id])
        if not events.remove(session, loads.view(session, dataset.pk), [event_id]):
            raise _no_such_event(dataset_name, event_id)
        stitch_now(session, dataset, users)
        change_log.tally(session, dataset, "event.deleted")


def _convert(
    service: Service, dataset_name: str, sent: Sequence[Event], currencies: Sequence[str | None]
) -> str | None:
    """Brings their amounts into the dataset's currency, and returns that."""
    with service.database.read() as session:
        exchange = datasets.exchange(datasets.find(session, dataset_name))
    exchange = exchange.with_first_of(filter(None, currencies))
    for event, currency in zip(sent, currencies, strict=True):
        if event.value or event.cost or event.amounts:
            rate = exchange.rate(currency, event.time)
            event.amounts = {name: one * rate for name, one in event.amounts.items()}
            event.value, event.cost = (one and one * rate for one in (event.value, event.cost))
            if event.value and not event.goal and currency not in (None, exchange.currency):
                event.paid_in, event.rate = currency, rate
    return exchange.currency


def _no_such_event(dataset_name: str, event_id: str) -> NotFound:
    return NotFound(
        f"The dataset {dataset_name!r} has no event {event_id!r}.",
        code="no-event",
        event_id=event_id,
    )
