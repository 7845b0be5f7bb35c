"""The Python client of a Swanpath server. Only the names below are public: see docs/python.md."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from swanpath.client.documents import typed_dict
from swanpath.client.errors import (
    ClientError,
    Conflict,
    InvalidRequest,
    JobFailed,
    NotFound,
    SwanpathWarning,
    Unauthorized,
    Unavailable,
)

_CLASSES = {"Client": "swanpath.client.client:Client", "Mix": "swanpath.client.frames:Mix"}
_SCHEMAS = {
    "Dataset": "datasets:Dataset",
    "Design": "experiments:Design",
    "Erased": "datasets:Erased",
    "Experiment": "experiments:Experiment",
    "Import": "imports:ImportInfo",
    "Model": "models:ModelInfo",
    "Plan": "plans:Plan",
    "Preview": "imports:Preview",
    "SeriesSummary": "series:SeriesSummary",
    "Stored": "journeys:Stored",
    "Uncertainty": "attribution:Overview",
}

if TYPE_CHECKING:
    from swanpath.client.client import Client
    from swanpath.client.frames import Mix

    # A type checker cannot follow `typed_dict`.
    Dataset = dict[str, Any]
    Design = dict[str, Any]
    Erased = dict[str, Any]
    Experiment = dict[str, Any]
    Import = dict[str, Any]
    Model = dict[str, Any]
    Plan = dict[str, Any]
    Preview = dict[str, Any]
    SeriesSummary = dict[str, Any]
    Stored = dict[str, Any]
    Uncertainty = dict[str, Any]
else:

    def __getattr__(name: str) -> Any:
        """Loads a name on first use, so that importing the errors loads no library."""
        if name in _CLASSES:
            return resolve_name(_CLASSES[name])
        if name in _SCHEMAS:
            return typed_dict(name, _SCHEMAS[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Client",
    "ClientError",
    "Conflict",
    "Dataset",
    "Design",
    "Erased",
    "Experiment",
    "Import",
    "InvalidRequest",
    "JobFailed",
    "Mix",
    "Model",
    "NotFound",
    "Plan",
    "Preview",
    "SeriesSummary",
    "Stored",
    "SwanpathWarning",
    "Unauthorized",
    "Unavailable",
    "Uncertainty",
]
