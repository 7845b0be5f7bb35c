"""What every page starts from: the dataset that is being looked at."""

from typing import Annotated, Any

from fastapi import Depends, Request, Response

from swanpath.domain.errors import NotFound
from swanpath.domain.journey import DEFAULT_DATASET
from swanpath.ingest.values import DatasetName
from swanpath.services import browsing, models
from swanpath.services.models import ModelInfo
from swanpath.services.service import Service
from swanpath.web import rendering

_VERSIONS = 30


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service)]


class Visit:
    def __init__(
        self, request: Request, service: CurrentService, dataset: DatasetName | None = None
    ) -> None:
        self.request, self.service = request, service
        self._active = browsing.active_models(service)
        self.names = list(self._active)
        if dataset is not None and dataset not in self._active:
            raise NotFound(f"There is no dataset {dataset!r}.")
        usual = DEFAULT_DATASET if DEFAULT_DATASET in self._active else next(iter(self.names), None)
        # None while the server has no data.
        self.dataset = dataset or usual

    def versions(self) -> list[ModelInfo]:
        """The newest first. The active one is among them, however old it is."""
        if self.dataset is None:
            return []
        newest = models.page(self.service, self.dataset, None, _VERSIONS).items
        active_id = self._active[self.dataset]
        if active_id is None or any(model.id == active_id for model in newest):
            return newest
        return [*newest, models.get(self.service, active_id)]

    def model(self, model_id: str | None) -> ModelInfo | None:
        """The one asked for, or else the active one."""
        model_id = model_id or self._active.get(self.dataset or "")
        if model_id is None:
            return None
        model = models.get(self.service, model_id)
        if model.dataset != self.dataset:
            raise NotFound(f"The dataset {self.dataset!r} has no model {model_id!r}.")
        return model

    def link(self, page: str, /, **query: object) -> str:
        return rendering.address(self.request, page, dataset=self.dataset, **query)

    def render(self, template: str, **context: Any) -> Response:
        return rendering.render(
            self.request,
            template,
            dataset=self.dataset,
            datasets=self.names,
            link=self.link,
            signed_in=self.service.keyring.required,
            **context,
        )


CurrentVisit = Annotated[Visit, Depends()]
