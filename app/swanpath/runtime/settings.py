"""Settings, read from SWANPATH_* environment variables."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from swanpath.domain.errors import BadSetup

DeviceChoice = Literal["auto", "cpu"]

# A worker process uses one core; idle threads of the numeric libraries only get in the way.
SINGLE_THREADED = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def _default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Each worker holds its own copy of PyTorch and of the training data.
    return min(cores or 1, 8)


class Connection(BaseModel, extra="forbid"):
    """A database by its SQLAlchemy URL, or a folder by its fsspec one."""

    url: str | None = Field(default=None, repr=False)
    folder: str | None = Field(default=None, repr=False)
    # For the driver, or the file system.
    options: dict[str, Any] = Field(default={}, repr=False)
    writable: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, given: object) -> object:
        return {"url": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.url is None) == (self.folder is None):
            raise ValueError("give each connection either a url or a folder")
        return self


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SWANPATH_", env_ignore_empty=True)

    home: Path = Path("~/.swanpath")
    database_url: str | None = Field(default=None, repr=False)
    broker_url: str | None = Field(default=None, repr=False)
    api_keys: Annotated[list[str], NoDecode] = Field(default=[], repr=False)
    connections: Annotated[dict[str, Connection], NoDecode] = Field(default={}, repr=False)
    workers: int = Field(default_factory=_default_workers, ge=1)
    log_level: Literal["info", "warning", "error"] = "info"
    device: DeviceChoice = "auto"
    lease_seconds: float = Field(default=60.0, ge=1)

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_keys(cls, keys: object) -> object:
        if isinstance(keys, str):
            return [key.strip() for key in keys.split(",") if key.strip()]
        return keys

    @field_validator("connections", mode="before")
    @classmethod
    def _parse_connections(cls, given: object) -> object:
        return json.loads(given) if isinstance(given, str) else given

    @field_validator("broker_url")
    @classmethod
    def _require_redis(cls, url: str | None) -> str | None:
        if url is not None and not url.startswith(("redis://", "rediss://", "redis+socket://")):
            raise ValueError("give a Redis URL, such as redis://localhost:6379/0")
        return url


def load_settings(**overrides: Any) -> Settings:
    try:
        return Settings(**overrides)
    except ValidationError as error:
        faults = (f"SWANPATH_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise BadSetup("; ".join(faults)) from None
