"""Replacing and reading a dataset's spend table."""

from collections.abc import Sequence

from swanpath.domain.spend import Spend
from swanpath.services.service import Service
from swanpath.storage import datasets, spend


def replace(service: Service, dataset_name: str, entries: Sequence[Spend]) -> None:
    with service.database.write() as session:
        dataset = datasets.create_and_lock(session, dataset_name)
        spend.replace(session, dataset.pk, entries)
        dataset.revision += 1


def get(service: Service, dataset_name: str) -> list[Spend]:
    with service.database.read() as session:
        return spend.read(session, datasets.get(session, dataset_name).pk)
