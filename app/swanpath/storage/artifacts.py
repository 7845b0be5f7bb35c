"""A model's networks in the database: their safetensors weights, and their manifest.

Nothing is pickled, so opening a model runs no code.
"""

from dataclasses import asdict

import torch
from safetensors.torch import load, save
from sqlalchemy.orm import Session

from swanpath.domain.training import no_networks
from swanpath.model.ensemble import FORMAT, Manifest, Model, Networks, Weights
from swanpath.storage import estimators
from swanpath.storage.tables import MemberRow, ModelRow
from swanpath.training.trainer import Member


def member_row(model_pk: int, number: int, member: Member, worker: str) -> MemberRow:
    data = save(member.weights)
    return MemberRow(
        model_pk=model_pk,
        number=number,
        worker=worker,
        history=asdict(member.history),
        weights=data,
        sha256=estimators.digest(data),
    )


def load_weights(session: Session, row: ModelRow, networks: int) -> list[Weights]:
    return [load(data) for data in estimators.members(session, row, networks)]


def load_manifest(row: ModelRow) -> Manifest:
    if not row.has_networks:
        raise no_networks(row.id)
    return Manifest.model_validate(estimators.read(row, "manifest", FORMAT))


def load_model(session: Session, row: ModelRow, device: torch.device) -> Model:
    manifest = load_manifest(row)
    weights = load_weights(session, row, manifest.config.networks)
    networks = Networks(manifest.config, manifest.encoder, weights, device)
    return Model(manifest, networks, estimators.load_timelines(session, row))
