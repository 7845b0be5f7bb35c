"""Asking a ready model about journeys. What loads PyTorch is imported only then."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from swanpath.attribution.uncertainty import overview_of_journey
from swanpath.columnar.table import tabulate
from swanpath.domain import limits
from swanpath.domain.errors import Conflict, InvalidInput
from swanpath.domain.journey import DEFAULT_DATASET, Journey
from swanpath.domain.training import no_networks
from swanpath.ingest.features import clashes, feature_uses, kind_clash
from swanpath.mix.sharing import credit_clicks
from swanpath.schemas.attribution import Movement, Overview, Part, require_few_touches
from swanpath.services import journeys, models
from swanpath.services.service import Service
from swanpath.storage import datasets
from swanpath.storage import models as stored
from swanpath.storage.journeys import count_touches, stitched_for

if TYPE_CHECKING:
    from swanpath.attribution.what_if import WhatIf
    from swanpath.model.ensemble import Model


def answer(
    service: Service,
    dataset_name: str | None,
    model_id: str | None,
    asked: Sequence[Journey] | None,
    asked_ids: Sequence[str],
    parts: Collection[Part],
    as_of: float | None = None,
    path: str | None = None,
) -> dict[str, Any]:
    """Returns the fields of an `Attribution`, for the journeys given or those with the ids.

    `path` formats a journey's index into the prefix of its fields in errors.
    """
    from swanpath.attribution.journeys import drafts_for

    if path is None:
        path = "journeys[{}]." if asked is not None else "journey_ids[{}]."
    stitched: defaultdict[str | None, list[Journey]] = defaultdict(list)
    ready_id = None
    # Journeys that come with the request need one glance at the database. It is never skipped,
    # since another process may have changed the active model.
    if asked is not None and not any(one.lookback for one in asked):
        ready_id = stored.ready_id(service.database, dataset_name or DEFAULT_DATASET, model_id)
    if ready_id is None or asked is None:
        with service.database.read() as session:
            row = models.ready_model(session, dataset_name, model_id)
            if asked is None:
                models.require_own_dataset(row, dataset_name)
                require_few_touches(count_touches(session, row.dataset_pk, asked_ids))
                asked = journeys.read_all(session, row.dataset, asked_ids)
            if "incremental" in parts and row.config.get("controls") == "own-timeline":
                users = sorted({one.user_id for one in asked if one.user_id and one.lookback})
                for one in stitched_for(session, row.dataset_pk, users):
                    stitched[one.user_id].append(one)
        ready_id = row.id
    model, verdicts = service.load_model(ready_id), service.verdicts(ready_id)
    _require_readable(model, asked, path)
    config = model.manifest.config
    most = limits.DISTRIBUTION_VALUES // (config.members + config.dropout_passes)
    if "distributions" in parts and len(asked) > most:
        raise InvalidInput(f"ask for distributions for at most {most} journeys", field="include")
    results = drafts_for(model, asked, parts, as_of, stitched)
    if verdicts.roles is not None and "incremental" in parts and model.scores_empty_journeys:
        with service.database.read() as session:
            overruled = datasets.channel_roles(stored.get(session, ready_id).dataset)
        credit_clicks(results, asked, verdicts.roles | overruled)
    elif verdicts.has_failed:
        for touch in (touch for result in results for touch in result["touchpoints"]):
            if touch.get("evidence"):
                touch["evidence"] = "doubtful"
    return {
        "model_id": ready_id,
        "threshold": model.threshold,
        "results": results,
        "warnings": verdicts.warnings,
    }


def what_if(service: Service, model_id: str, asked: "WhatIf") -> Movement:
    from swanpath.attribution.journeys import earlier_journeys
    from swanpath.attribution.what_if import movement

    journey = asked.whole
    with service.database.read() as session:
        row = models.ready_model(session, None, model_id)
        users = [journey.user_id] if journey.user_id and journey.lookback else []
        earlier = earlier_journeys(journey, stitched_for(session, row.dataset_pk, users))
    model = service.load_model(row.id)
    _require_readable(model, [asked.only(asked.is_stored), asked.only(asked.is_kept)], "")
    return movement(model, asked, earlier)


def uncertainty(service: Service, model_id: str, journey_id: str | None) -> Overview:
    with service.database.read() as session:
        row = models.ready_model(session, None, model_id)
        if not row.has_networks:
            raise no_networks(row.id)
        if journey_id is None:
            if row.uncertainty is None:
                raise Conflict(
                    "None of this model's users was held out, so there is nothing to describe.",
                    code="nobody-held-out",
                )
            return Overview.model_validate(row.uncertainty)
        asked = journeys.read_all(session, row.dataset, [journey_id])
    model = service.load_model(row.id)
    _require_readable(model, asked, "journey_id.")
    return overview_of_journey(model, tabulate(asked))


def _require_readable(model: "Model", asked: Sequence[Journey], path: str) -> None:
    from swanpath.model.encoder import input_kinds

    has_features = any(one.context for one in asked) or any(
        touch.features for one in asked for touch in one.touches
    )
    uses = feature_uses(asked, path) if has_features else {}
    for name in clashes(uses, input_kinds(model.manifest.encoder)):
        raise kind_clash(uses[name], "in the data that the model was trained on")
    preset = model.manifest.config.preset
    for index, journey in enumerate(asked):
        if not journey.touches and not model.scores_empty_journeys:
            raise InvalidInput(
                f"a model of the {preset} preset cannot score a journey with no touch",
                code="needs-a-touch",
                preset=preset,
                field=path.format(index) + "touchpoints",
            )
