"""Stored keys for the tests."""

from swanpath.domain.keys import Scope
from swanpath.services import keys


def new_key(service, *scopes):
    """Its id and its secret."""
    info, secret = keys.create(service.database, "test", [Scope(scope) for scope in scopes])
    return info.id, secret


def bearing(secret):
    return {"Authorization": f"Bearer {secret}"}
