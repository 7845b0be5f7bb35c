"""Quick look-ups for someone who is finding their way. None of them counts a whole dataset."""

from sqlalchemy import select

from swanpath.domain.journey import Journey
from swanpath.services.service import Service
from swanpath.storage import datasets, journeys, sources
from swanpath.storage.tables import DatasetRow, JourneyRow

_TELLING_LENGTHS = (4, 12)


def active_models(service: Service) -> dict[str, str | None]:
    """Every dataset's name, the oldest first, with the id of its active model."""
    query = select(DatasetRow.name, DatasetRow.active_model_id).order_by(DatasetRow.pk)
    with service.database.read() as session:
        return {name: active for name, active in session.execute(query) if name is not None}


def example_journeys(service: Service, dataset_name: str, each: int) -> list[Journey]:
    """Some that converted, then some that did not. Those with several touches are preferred."""
    with service.database.read() as session:
        dataset_pk = datasets.get(session, dataset_name).pk
        shown = journeys.visible(sources.view(session, dataset_pk))
        touches = JourneyRow.eligible_touches
        ids: list[str] = []
        for converted in (True, False):
            query = select(JourneyRow.id).where(shown, JourneyRow.converted == converted)
            query = query.order_by(JourneyRow.pk).limit(each)
            telling = session.scalars(query.where(touches.between(*_TELLING_LENGTHS))).all()
            ids += telling or session.scalars(query.where(touches > 0)).all()
        found = journeys.by_id(session, dataset_pk, ids)
    return [found[journey_id] for journey_id in ids]


def time_zone(service: Service, dataset_name: str) -> str:
    with service.database.read() as session:
        return datasets.get(session, dataset_name).timezone
