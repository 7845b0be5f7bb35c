"""The fields of a form that were filled in, as the API would be sent them."""

from collections.abc import Mapping
from typing import Any

from swanpath.domain.errors import InvalidInput
from swanpath.schemas.values import whole_if_so


def filled(form: Mapping[str, Any], *names: str, prefix: str = "") -> dict[str, str]:
    texts = {name: str(form.get(prefix + name, "")).strip() for name in names}
    return {name: text for name, text in texts.items() if text}


def numbers(form: Mapping[str, Any], *names: str, prefix: str = "") -> dict[str, float]:
    """A browser sends a field of numbers with a point, whatever was typed."""
    found = {}
    for name, text in filled(form, *names, prefix=prefix).items():
        try:
            found[name] = whole_if_so(float(text))
        except (ValueError, OverflowError):
            raise InvalidInput(f"{text[:40]!r} is not a number", field=prefix + name) from None
    return found
