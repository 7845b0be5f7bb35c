"""Loads PyTorch and the compiled networks before a request needs them."""

import logging
import threading
from contextlib import suppress

import numpy as np
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from swanpath.columnar.table import tabulate
from swanpath.domain.journey import Journey, Touch
from swanpath.domain.training import TrainingConfig
from swanpath.runtime.process import collect_less_often
from swanpath.storage.database import Database
from swanpath.storage.tables import ModelRow

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_STOP_SECONDS = 10.0


class Warming:
    """Warms up what answers need, in the background, once there is a model or a training."""

    def __init__(self, database: Database) -> None:
        self._database, self._stopping = database, threading.Event()
        self._thread = threading.Thread(target=self._run, name="Warming", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        while not self._has_a_model():
            if self._stopping.wait(_POLL_SECONDS):
                return
        for interactions in (False, True):
            if not self._stopping.is_set():
                _rehearse(interactions)
        collect_less_often()
        log.info("Ready for models")

    def _has_a_model(self) -> bool:
        with suppress(SQLAlchemyError), self._database.read() as session:
            return session.scalar(select(ModelRow.pk).limit(1)) is not None
        return False


def _rehearse(interactions: bool) -> None:
    """Runs an untrained network through every step that an answer can take."""
    import torch

    from swanpath.attribution.journeys import drafts_for
    from swanpath.attribution.shapley import EXACT_UP_TO
    from swanpath.model.encoder import Encoder
    from swanpath.model.ensemble import Manifest, Model, Networks
    from swanpath.model.scaling import PlattScaling

    journeys = [Journey([Touch("any")] * length) for length in (1, EXACT_UP_TO + 1)]
    config, scaling = TrainingConfig(members=1), PlattScaling(slope=1, intercept=0)
    encoder = Encoder.fit("tuned", tabulate(journeys), np.ones(len(journeys)))
    encoder.interactions = interactions
    weights = [encoder.new_network().state_dict()] * config.networks
    manifest = Manifest(
        config=config, encoder=encoder, calibration=scaling, dropout_calibration=scaling
    )
    model = Model(manifest, Networks(config, encoder, weights, torch.device("cpu")))
    drafts_for(model, journeys, ["incremental", "mc_dropout"])
