"""The estimators' artifacts in the database: JSON with a format and a checksum, each on its own.

The networks' weights are in `artifacts.py`, since they need PyTorch.
"""

import hashlib
import json
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel
from safetensors.numpy import load
from sqlalchemy import select
from sqlalchemy.orm import Session

from swanpath.domain.errors import UnreadableModel
from swanpath.domain.training import TrainingConfig
from swanpath.mix import model as mix
from swanpath.storage.database import any_row
from swanpath.storage.tables import JobRow, MemberRow, ModelRow
from swanpath.timelines import curves

Artifact = Literal["manifest", "timelines", "mix"]
_CALLED = {"manifest": "manifest", "timelines": "timelines", "mix": "mix model"}
# The jobs that incremental credit from timelines or from the mix model waits for.
_JOBS_OF_CREDIT = ("prepare", "fit-timelines", "gather", "fit-mix")


def store(row: ModelRow, artifact: Artifact, document: BaseModel | None) -> None:
    text = document and document.model_dump_json()
    setattr(row, artifact, text)
    setattr(row, f"{artifact}_sha256", text and digest(text.encode()))


def read(row: ModelRow, artifact: Artifact, newest_format: int) -> dict[str, Any]:
    text = getattr(row, artifact) or ""
    if digest(text.encode()) != getattr(row, f"{artifact}_sha256"):
        raise _damaged(row, _CALLED[artifact])
    document: dict[str, Any] = json.loads(text)
    if document["format"] > newest_format:
        raise UnreadableModel(
            f"Model {row.id} was trained by a newer Swanpath: upgrade to use it.",
            code="newer-model",
            model_id=row.id,
        )
    return document


def members(session: Session, row: ModelRow, count: int) -> list[bytes]:
    """Returns each network's safetensors, in order."""
    query = select(MemberRow.weights, MemberRow.sha256).where(MemberRow.model_pk == row.pk)
    stored = session.execute(query.order_by(MemberRow.number)).all()
    if len(stored) != count or any(digest(data) != sha256 for data, sha256 in stored):
        raise _damaged(row, "weights")
    return [data for data, _ in stored]


def load_mix(row: ModelRow) -> mix.Mix | None:
    return mix.Mix.model_validate(read(row, "mix", mix.FORMAT)) if row.mix_sha256 else None


def load_timelines(session: Session, row: ModelRow) -> curves.TimelineCurves | None:
    if row.timelines_sha256:
        return curves.TimelineCurves.model_validate(read(row, "timelines", curves.FORMAT))
    if row.config.get("controls") != "own-timeline" or row.status != "ready":
        return None
    # Model format 4 has the findings in its manifest, and the draws among its members' weights.
    config, findings = TrainingConfig(**row.config), read(row, "manifest", 4)["timelines"]
    weights = [load(data) for data in members(session, row, config.networks)[: config.members]]
    names = ("shapes", "sizes", "campaign_weights")
    draws = {name: np.concatenate([one[f"curves.{name}"] for one in weights]) for name in names}
    return curves.TimelineCurves.model_validate({"findings": findings, **draws})


def is_credit_ready(session: Session, row: ModelRow) -> bool:
    """Returns whether it can give incremental credit, perhaps before its networks are trained."""
    if row.status != "running":
        return row.status == "ready"
    needs_no_networks = row.timelines_sha256 or (row.mix_info or {}).get("is_visit_log")
    is_waited_for = (JobRow.model_pk == row.pk) & JobRow.kind.in_(_JOBS_OF_CREDIT)
    return bool(needs_no_networks) and not any_row(session, is_waited_for)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _damaged(row: ModelRow, part: str) -> UnreadableModel:
    return UnreadableModel(
        f"Model {row.id} is damaged: the checksum of its {part} does not match.",
        code="damaged-model",
        model_id=row.id,
    )
